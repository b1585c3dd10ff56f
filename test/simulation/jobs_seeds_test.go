package simulation

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/simulated"
	"sandbar.dev/sandbar/internal/guest"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/status"
)

const jobRoundSize = 60

// jobManifest is a Sandbox of the template base whose texts hold words. Without a job's word it has no job.
type jobManifest struct {
	job, revision, recipe, image, dependsOn string
	persistent, stopped                     bool
	timeout                                 v1alpha1.Duration
	lifetime                                v1alpha1.Lifetime
}

func (w *world) putJob(name string, m jobManifest) {
	spec := v1alpha1.SandboxSpec{TemplateRef: &v1alpha1.LocalRef{Name: "base"}, Revision: m.revision, Blueprint: v1alpha1.Blueprint{
		Updates: &v1alpha1.Updates{Replace: v1alpha1.ReplaceIfNeeded}, Lifetime: &m.lifetime,
		Recipe: &v1alpha1.Recipe{Steps: []v1alpha1.Step{{Name: "prepare", Run: "echo " + word("recipe", cmp.Or(m.recipe, "1"))}}},
	}}
	if m.job != "" {
		spec.Job = &v1alpha1.Job{Steps: []v1alpha1.Step{{Name: "test", Run: "echo " + word("job", m.job)}}, Timeout: m.timeout}
	}
	if m.image != "" || m.persistent {
		spec.Machine = &v1alpha1.Machine{Image: "image" + m.image}
	}
	if m.persistent {
		spec.Machine.Disk = &v1alpha1.Disk{Size: resource.MustParse("8Gi")}
	}
	if m.stopped {
		spec.PowerState = v1alpha1.PowerStopped
	}
	if m.dependsOn != "" {
		spec.DependsOn = []v1alpha1.LocalRef{{Name: m.dependsOn}}
	}
	w.put(&v1alpha1.Sandbox{ObjectMeta: named(name), Spec: spec})
}

func (w *world) putJobTemplate(spares int32) {
	w.put(&v1alpha1.SandboxTemplate{ObjectMeta: named("base"), Spec: v1alpha1.Blueprint{
		Machine: &v1alpha1.Machine{Image: "image"}, Readiness: &v1alpha1.Readiness{Timeout: "2m"},
	}})
	if spares > 0 {
		w.put(&v1alpha1.SandboxPool{ObjectMeta: named("spares"), Spec: v1alpha1.SandboxPoolSpec{TemplateRef: v1alpha1.LocalRef{Name: "base"}, Replicas: &spares}})
	}
}

// pipelines is one seeded run of jobs, and of Sandboxes that idle.
type pipelines struct {
	*jobAudit
	manifests [4]jobManifest
	// saved and savedManifests are from the last backup. backupIn counts the changes until the next.
	saved          *backup
	savedManifests [4]jobManifest
	backupIn       int
}

// pipeline is one of its Sandboxes, for one operation. Its manifest is applied afterwards.
type pipeline struct {
	*pipelines
	*jobManifest
	name, vm string
}

var jobOperations = []struct {
	name   string
	weight int
	do     func(pipeline)
}{
	{"retries", 12, func(p pipeline) { p.revision = fmt.Sprint(p.next()) }},
	{"job edits", 8, func(p pipeline) { p.job = p.version(3) }},
	{"job edits taken back", 4, pipeline.editAndUndo},
	{"jobs removed", 3, func(p pipeline) { p.job = "" }},
	{"recipe edits", 4, func(p pipeline) { p.recipe = p.version(4) }},
	{"image edits", 6, func(p pipeline) { p.image = fmt.Sprint(p.next()) }},
	{"stops and starts", 5, func(p pipeline) { p.stopped = !p.stopped }},
	{"lifetime edits", 5, func(p pipeline) { p.lifetime = p.anyLifetime() }},
	{"deletes", 8, func(p pipeline) { p.remove(&v1alpha1.Sandbox{ObjectMeta: named(p.name)}) }},
	{"crashes", 3, func(p pipeline) { p.virt.crash(p.vm) }},
	{"evictions", 3, func(p pipeline) { p.remove(&virtv1.VirtualMachineInstance{ObjectMeta: named(p.vm)}) }},
	{"VMs deleted", 1, func(p pipeline) { p.remove(&virtv1.VirtualMachine{ObjectMeta: named(p.vm)}) }},
	{"Secrets lost", 2, pipeline.loseSecret},
	{"migrations", 3, func(p pipeline) { p.inGuest(p.virt.schedule) }},
	{"guests rebooted or frozen", 6, func(p pipeline) { p.inGuest(func(g *guestModel) { g.silence(p.upTo(25*time.Second), p.oneIn(2)) }) }},
	{"sessions", 8, func(p pipeline) { p.inGuest(func(g *guestModel) { g.use(p.upTo(2 * time.Minute)) }) }},
	{"quota edits", 2, func(p pipeline) { p.virt.quota = 3 + p.random.IntN(6); p.virt.retryPods() }},
	{"long pauses", 3, func(p pipeline) { p.run(70 * time.Second) }},
}

func (p *pipelines) version(badOneIn int) string {
	if p.oneIn(badOneIn) {
		return fmt.Sprint("bad", p.next())
	}
	return fmt.Sprint(p.next())
}

func (p *pipelines) anyLifetime() (lifetime v1alpha1.Lifetime) {
	lifetime.TTLAfterFinished = []v1alpha1.Duration{"1s", "30s", "100h", "100h"}[p.random.IntN(4)]
	if p.oneIn(6) {
		lifetime.TTL = "20s"
	}
	if p.oneIn(2) {
		lifetime.IdleTimeout = "1m"
	}
	if p.oneIn(5) {
		lifetime.OnExpiry = v1alpha1.ExpiryDelete
	}
	return lifetime
}

func (p pipeline) remove(object client.Object) { _ = p.api.delete(object, "", "") }

func (p pipeline) inGuest(do func(*guestModel)) {
	if g := p.virt.guests[p.vm]; g != nil {
		do(g)
	}
}

func (p pipeline) editAndUndo() {
	edited := *p.jobManifest
	edited.job = p.version(3)
	p.putJob(p.name, edited)
	p.run(p.latency() * 4)
}

// loseSecret mostly deletes the VM too, so that the Sandbox gets a new one.
func (p pipeline) loseSecret() {
	p.disturbedAt[p.name] = p.now.Add(longestLag)
	if p.remove(&corev1.Secret{ObjectMeta: named(p.vm)}); !p.oneIn(4) {
		p.remove(&virtv1.VirtualMachine{ObjectMeta: named(p.vm)})
	}
}

func simulateJobs(seed uint64, prepare func(*world)) *world {
	p := &pipelines{jobAudit: newJobAudit(newWorld(seed))}
	defer p.stop()
	p.takes = func() time.Duration {
		return p.upTo([]time.Duration{time.Millisecond, time.Second, 20 * time.Second}[p.random.IntN(3)])
	}
	p.api.watchers, p.virt.shutdown = append(p.api.watchers, p.maybeBackUp), p.upTo(3*time.Second)
	if prepare != nil {
		prepare(p.world)
	}
	p.putJobTemplate(2)
	p.startManager()
	for range rounds {
		p.round()
		if p.run(6 * time.Minute); p.failure == nil {
			p.checkAtRest()
		}
	}
	return p.world
}

// maybeBackUp makes a backup right after any change at all.
func (p *pipelines) maybeBackUp(_, _ client.Object) {
	if p.backupIn--; p.backupIn == 0 {
		p.saved, p.savedManifests = p.takeBackup(), p.manifests
	}
}

func (p *pipelines) round() {
	p.faulty, p.backupIn, p.virt.quota = true, 20+p.random.IntN(300), 5
	for done := 0; done < jobRoundSize && p.failure == nil; done++ {
		name := p.operate(p.random.IntN(len(p.manifests)))
		p.tally[name]++
		p.tally["operations"]++
		p.pause(10 * time.Second)
		if p.saved != nil && p.oneIn(5) {
			p.goBackTo(p.saved)
			p.saved, p.manifests = nil, p.savedManifests
		}
	}
	// A pool never rests under a full quota: it keeps replacing the spares that time out.
	p.faulty, p.virt.quota = false, 0
	p.virt.retryPods()
}

func (p *pipelines) operate(n int) string {
	one := pipeline{pipelines: p, jobManifest: &p.manifests[n], name: fmt.Sprint("job-", n)}
	sandbox := get[v1alpha1.Sandbox](p.api.store, one.name)
	if sandbox == nil {
		*one.jobManifest = jobManifest{job: p.version(3), persistent: p.oneIn(4), lifetime: p.anyLifetime()}
		if n > 0 && p.oneIn(4) {
			one.dependsOn = fmt.Sprint("job-", p.random.IntN(n))
		}
		p.putJob(one.name, *one.jobManifest)
		return "creates"
	}
	one.vm, one.stopped = sandbox.Status.VirtualMachine, one.stopped && p.oneIn(2)
	total := 0
	for _, op := range jobOperations {
		total += op.weight
	}
	for lot, i := p.random.IntN(total), 0; ; i++ {
		if lot -= jobOperations[i].weight; lot < 0 {
			p.note("%s: %s", one.name, jobOperations[i].name)
			if jobOperations[i].do(one); p.api.exists[sandbox.UID] {
				p.putJob(one.name, *one.jobManifest)
			}
			return jobOperations[i].name
		}
	}
}

func TestSimulationOfJobs(t *testing.T) {
	t.Parallel()
	tally := runSeeds(t, 2, "jobs", simulateJobs)
	wanted := []string{
		"checks of JobComplete", "checks of JobFailed", "checks of JobInterrupted", "checks of an idle expiry", "checks of a job that waits",
		"verdicts after a warm start", "restores", "pods over the quota", "crashes at a write", "late writes", "second leaders",
	}
	for _, op := range jobOperations {
		wanted = append(wanted, op.name)
	}
	for _, name := range wanted {
		if tally[name] == 0 {
			t.Errorf("there were no %s", name)
		}
	}
}

// misheard is a poller that changes each target, and then its report.
type misheard struct {
	*poller
	target func(*guest.Target)
	report func(*status.Guest)
}

func (m misheard) Watch(target guest.Target) status.Guest {
	if m.target != nil {
		m.target(&target)
	}
	report := m.poller.Watch(target)
	if m.report != nil {
		m.report(&report)
	}
	return report
}

func mishearing(m misheard) func(*world) {
	return func(w *world) {
		w.configure = func(p *process) { m.poller = p.poller; p.manager.Poller = m }
	}
}

func forgingSandboxes(change func(*v1alpha1.SandboxStatus)) func(*world) {
	return func(w *world) {
		w.intercept = func(_ *process, r *request) error {
			if sandbox, is := r.object.(*v1alpha1.Sandbox); is && sandbox.Status.Job != nil {
				change(&sandbox.Status)
			}
			return nil
		}
	}
}

// oneJob takes a job that fails to its idle expiry and a stop, and returns what the audit finds.
func oneJob(prepare func(*world)) error {
	a, m := newJobAudit(newWorld(1)), jobManifest{job: "bad", lifetime: v1alpha1.Lifetime{IdleTimeout: "1m"}}
	defer a.stop()
	prepare(a.world)
	a.putJobTemplate(0)
	a.startManager()
	a.putJob("ci", m)
	a.run(2 * time.Minute)
	a.checkAtRest()
	m.stopped = true
	a.putJob("ci", m)
	a.run(moment)
	return a.failure
}

func TestDeliberateFaultsOfJobsAreCaught(t *testing.T) {
	t.Parallel()
	if err := oneJob(func(*world) {}); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		fault func(*world)
		want  string
	}{
		"a stop erases the outputs": {forgingSandboxes(func(s *v1alpha1.SandboxStatus) {
			if s.Phase == v1alpha1.PhaseStopped {
				s.Job.Outputs = nil
			}
		}), "changed verdict"},
		"an agent forgets that it has begun a job": {func(w *world) {
			begin := w.beginJob
			w.beginJob = func(g *guestModel, id int64, script []byte) (time.Duration, string) {
				g.Job = nil
				return begin(g, id, script)
			}
		}, "ran twice"},
		"a job that runs passes for done": {mishearing(misheard{report: func(r *status.Guest) {
			host := simulated.Host{Job: r.Status.Job}
			host.EndJob("")
			r.Status.Job = host.Job
		}}), "false Complete"},
		"a guest that runs a job seems to have rebooted": {mishearing(misheard{report: func(r *status.Guest) {
			if r.Status.Job != nil {
				r.Status.BootID = "another"
			}
		}}), "false JobInterrupted"},
		"every guest is idle":  {mishearing(misheard{report: func(r *status.Guest) { r.IdleFor = time.Hour }}), "not idle"},
		"no guest is idle":     {mishearing(misheard{report: func(r *status.Guest) { r.IdleFor = 0 }}), "it is idle"},
		"no job is ever given": {mishearing(misheard{target: func(t *guest.Target) { t.Job = nil }}), "its job says Running"},
		"a stop clears Stalled": {forgingSandboxes(func(s *v1alpha1.SandboxStatus) {
			if s.Phase == v1alpha1.PhaseStopped {
				meta.RemoveStatusCondition(&s.Conditions, v1alpha1.ConditionStalled)
			}
		}), "broken rule"},
	} {
		t.Run(name, func(t *testing.T) {
			if err := oneJob(test.fault); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}
