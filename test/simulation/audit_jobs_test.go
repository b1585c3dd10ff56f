package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/status"
	"sandbar.dev/sandbar/test/internal/statusrules"
)

// idleLag bounds the age of the news of idleness on which a manager acts: a long poll or a silence, and a late write.
const idleLag = longestLag + 15*time.Second

// attemptKey is what a spec says of its attempt. No two Sandboxes share a job's word.
type attemptKey struct{ job, revision string }

func attemptOf(sandbox *v1alpha1.Sandbox) attemptKey {
	return attemptKey{wordsOf(sandbox.Spec.Job).job, sandbox.Spec.Revision}
}

// ledger is what has been asked, done and said. A restore takes it back to the time of the backup.
type ledger struct {
	// asked counts the changes of a spec to an attempt, and starts the times that a guest really began it.
	asked, starts map[attemptKey]int
	verdicts      map[attemptKey]*v1alpha1.JobStatus
}

func (l ledger) clone() ledger {
	return ledger{maps.Clone(l.asked), maps.Clone(l.starts), maps.Clone(l.verdicts)}
}

// scriptID names a job's script in a VM's Secret.
type scriptID struct {
	vm string
	id int64
}

type jobRun struct {
	succeeded bool
	// over is set if it reached its end.
	over bool
}

// jobAudit holds, in each step, what must be true of jobs and idleness. It needs Sandboxes from a jobManifest.
type jobAudit struct {
	*world
	ledger
	takes     func() time.Duration
	restoring bool

	runs      map[attemptKey][]*jobRun
	revisions map[scriptID]string
	// boots holds the boot for which each attempt was last recorded, and guests every guest by its instance.
	boots  map[string]string
	guests map[string]*guestModel
	// disturbedAt is when each Sandbox last had a cause, outside its guest, to lose its attempt.
	disturbedAt map[string]time.Time
}

func newJobAudit(w *world) *jobAudit {
	a := &jobAudit{
		world: w, takes: func() time.Duration { return 10 * time.Second },
		ledger: ledger{map[attemptKey]int{}, map[attemptKey]int{}, map[attemptKey]*v1alpha1.JobStatus{}},
		runs:   map[attemptKey][]*jobRun{}, revisions: map[scriptID]string{}, boots: map[string]string{}, guests: map[string]*guestModel{},
		disturbedAt: map[string]time.Time{},
	}
	w.beginJob, w.api.watchers = a.begin, append(w.api.watchers, a.changed)
	w.beginScript = func(_ string, _ types.UID, script []byte) (time.Duration, string) {
		if isBad(wordsIn(script).recipe) {
			return time.Second, `step "prepare" failed: no such package`
		}
		return time.Second, ""
	}
	return a
}

func (a *jobAudit) begin(g *guestModel, id int64, script []byte) (takes time.Duration, failure string) {
	key := attemptKey{wordsIn(script).job, a.revisions[scriptID{g.vm, id}]}
	a.note("%s begins %v as %d", g.vm, key, id)
	a.tally["starts of a job"]++
	if a.starts[key]++; a.starts[key] > a.asked[key] {
		a.fail(fmt.Errorf("ran twice: %s has begun %v, which was asked for %d times and has now begun %d", g.vm, key, a.asked[key], a.starts[key]))
	}
	if takes = a.takes(); isBad(key.job) {
		failure = "the tests fail"
	}
	run, began := &jobRun{succeeded: failure == ""}, g.Job
	a.runs[key] = append(a.runs[key], run)
	g.later(takes, func() { run.over = g.Job == began })
	return takes, failure
}

func (a *jobAudit) changed(before, after client.Object) {
	switch object := cmp.Or(after, before).(type) {
	case *v1alpha1.Sandbox:
		if was, _ := before.(*v1alpha1.Sandbox); after != nil {
			a.sandboxChanged(cmp.Or(was, &v1alpha1.Sandbox{}), object)
		}
	case *corev1.Secret:
		content, err := machine.Open(object)
		if a.fail(err); err != nil || content.Applied.Job == nil {
			return
		}
		a.revisions[scriptID{object.Name, content.Applied.Job.ID}] = content.Applied.Revision
		if attempt := content.Attempt(); attempt != nil && after != nil {
			a.note("    attempt %d in %q: %s %s", attempt.ID, attempt.BootID, attempt.Status.State, attempt.Status.Message)
			if attempt.BootID != "" {
				a.boots[attempt.Status.SpecHash] = attempt.BootID
			}
		}
	case *virtv1.VirtualMachineInstance:
		if g := a.virt.guests[object.Name]; g != nil {
			a.guests[string(g.instance)] = g
		}
	}
}

func mayBeHalted(sandbox *v1alpha1.Sandbox) bool {
	return isStopped(sandbox) || sandbox.Spec.Lifetime != nil && sandbox.Spec.Lifetime.TTL != ""
}

func (a *jobAudit) sandboxChanged(was, is *v1alpha1.Sandbox) {
	key := attemptOf(is)
	if mayBeHalted(was) || mayBeHalted(is) {
		a.disturbedAt[is.Name] = a.now
	}
	if was.Generation != is.Generation {
		a.note("    %s wants %v, %s, %+v", is.Name, key, is.Spec.PowerState, is.Spec.Lifetime)
		if key != attemptOf(was) && !a.restoring {
			if a.asked[key]++; a.asked[key] > 1 { // the edit between may have ended the run, and no status have shown that
				a.disturbedAt[is.Name] = a.now
			}
			delete(a.verdicts, key)
		}
		return
	}
	settled := meta.FindStatusCondition(is.Status.Conditions, v1alpha1.ConditionSettled)
	a.note("    generation %d: %s on %s, %s: %s", is.Status.ObservedGeneration, is.Status.Phase, is.Status.VirtualMachine, settled.Reason, settled.Message)
	if broken := statusrules.Broken(is); len(broken) > 0 {
		a.fail(fmt.Errorf("broken rule: %s: %q\nstatus %+v", is.Name, broken, is.Status))
	}
	if is.Status.IdleAt != nil && was.Status.IdleAt == nil {
		a.checkIdle(is)
	}
	if is.Status.Job != nil && is.Status.ObservedGeneration == is.Generation {
		if err := a.checkJob(is, key); err != nil {
			a.fail(fmt.Errorf("%w: %s, %v\njob %+v", err, is.Name, key, is.Status.Job))
		}
	}
}

func (a *jobAudit) checkJob(sandbox *v1alpha1.Sandbox, key attemptKey) error {
	job, conditions := sandbox.Status.Job, sandbox.Status.Conditions
	ended := func(well bool) bool {
		return slices.ContainsFunc(a.runs[key], func(r *jobRun) bool { return r.over && r.succeeded == well })
	}
	green := !meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionReconciling) && !meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled)
	first := a.verdicts[key]
	switch {
	case (green || job.State == v1alpha1.JobComplete) && (!ended(true) || job.Outputs["job"] != key.job):
		return errors.New("false Complete")
	case sandbox.Status.VirtualMachine == "" && job.State == v1alpha1.JobPending: // it is restored, and has yet to find its record
		return nil
	case first != nil && !equality.Semantic.DeepEqual(first, job):
		return fmt.Errorf("changed verdict: it was %+v", first)
	case first != nil, !status.HasEnded(job):
		return nil
	case job.Reason == v1alpha1.ReasonJobFailed && !ended(false):
		return errors.New("false JobFailed")
	case job.Reason == v1alpha1.ReasonJobTimeout && (sandbox.Spec.Job.Timeout == "" || ended(true)):
		return errors.New("false JobTimeout")
	case job.Reason == v1alpha1.ReasonJobInterrupted && !a.wasInterrupted(sandbox):
		return errors.New("false JobInterrupted")
	}
	a.verdicts[key] = job
	a.tally["checks of "+cmp.Or(job.Reason, v1alpha1.ReasonJobComplete)]++
	if sandbox.Status.Pool != "" {
		a.tally["verdicts after a warm start"]++
	}
	return nil
}

func (a *jobAudit) wasInterrupted(sandbox *v1alpha1.Sandbox) bool {
	job := sandbox.Status.Job
	if a.disturbedAt[sandbox.Name].After(job.StartedAt.Add(-longestLag)) {
		return true
	}
	instance, _, _ := strings.Cut(a.boots[job.SpecHash], "/")
	g := a.guests[instance]
	if g == nil {
		return false
	}
	stored, vm := get[virtv1.VirtualMachineInstance](a.api.store, g.vm), get[virtv1.VirtualMachine](a.api.store, g.vm)
	return g.off || g.bootID() != a.boots[job.SpecHash] || stored.DeletionTimestamp != nil || vm.DeletionTimestamp != nil ||
		!g.up && a.Since(g.rests[len(g.rests)-1].end) >= 10*time.Minute
}

func (a *jobAudit) checkIdle(sandbox *v1alpha1.Sandbox) {
	a.tally["checks of an idle expiry"]++
	timeout, g := sandbox.Spec.Lifetime.IdleTimeout.Or(0), a.guests[sandbox.Status.Instance]
	if g == nil || !g.couldSayIdle(timeout, a.now.Add(-idleLag)) || a.Since(sandbox.Status.StartedAt.Time) < timeout {
		a.fail(fmt.Errorf("not idle: %s has expired\nguest %+v", sandbox.Name, cmp.Or(g, &guestModel{}).activity))
	}
}

// checkAtRest is for a namespace in which every deadline has passed.
func (a *jobAudit) checkAtRest() {
	for _, object := range a.api.all("Sandbox") {
		if sandbox := object.(*v1alpha1.Sandbox); a.doubtRest(sandbox) != "" {
			a.fail(fmt.Errorf("never settles: %s: %s\nstatus %+v\njob %+v", sandbox.Name, a.doubtRest(sandbox), sandbox.Status, sandbox.Status.Job))
		}
	}
	writes := a.writes()
	if a.run(2 * time.Minute); a.writes() != writes {
		a.fail(fmt.Errorf("no rest: %d writes were made", a.writes()-writes))
	}
}

func (a *jobAudit) doubtRest(sandbox *v1alpha1.Sandbox) string {
	stored, g := sandbox.Status, a.virt.guests[sandbox.Status.VirtualMachine]
	switch {
	case stored.ObservedGeneration != sandbox.Generation:
		return "its status is about an earlier spec"
	case stored.Job != nil && stored.Job.State == v1alpha1.JobRunning:
		return "its job says Running"
	case g != nil && stored.ExpiresAt != nil && stored.ExpiresAt.Time.Before(a.now):
		return "it runs past its expiry"
	case g != nil && stored.Phase == v1alpha1.PhaseReady && sandbox.Spec.Lifetime.IdleTimeout != "" && g.idle() > sandbox.Spec.Lifetime.IdleTimeout.Or(0)+longPoll:
		return "it is idle, and has not expired"
	case stored.Job == nil || status.HasEnded(stored.Job):
		return ""
	case !a.hasCauseToWait(sandbox):
		return "its job has no cause to wait"
	}
	a.tally["checks of a job that waits"]++
	return ""
}

func (a *jobAudit) hasCauseToWait(sandbox *v1alpha1.Sandbox) bool {
	stored := sandbox.Status
	lacksDependency := slices.ContainsFunc(sandbox.Spec.DependsOn, func(ref v1alpha1.LocalRef) bool {
		other := get[v1alpha1.Sandbox](a.api.store, ref.Name)
		return other == nil || other.Spec.Job == nil && !says(other, v1alpha1.PhaseReady) || other.Spec.Job != nil && other.Status.Job.State != v1alpha1.JobComplete
	})
	return isStopped(sandbox) || map[string]bool{
		string(v1alpha1.PhaseExpired):       mayBeHalted(sandbox) || stored.IdleAt != nil,
		v1alpha1.ReasonBootstrapFailed:      isBad(wordsOf(sandbox.Spec).recipe) || status.IsInterrupted(stored, sandbox.Generation),
		v1alpha1.ReasonCredentialsLost:      get[corev1.Secret](a.api.store, stored.VirtualMachine) == nil,
		v1alpha1.ReasonNameConflict:         a.tally["restores"] > 0,
		v1alpha1.ReasonWaitingForQuota:      a.virt.quota > 0 && len(a.virt.guests) >= a.virt.quota,
		v1alpha1.ReasonWaitingForDependency: lacksDependency,
		v1alpha1.ReasonDependencyFailed:     lacksDependency,
		v1alpha1.ReasonReferenceNotFound:    lacksDependency,
	}[cmp.Or(status.ReadyReason(stored), string(stored.Phase))]
}

// backup is what a restore brings back.
type backup struct {
	objects store
	ledger  ledger
}

// takeBackup forgets the attempts of a Sandbox that has lost its Secret, since a backup keeps no status.
func (a *jobAudit) takeBackup() *backup {
	b := &backup{a.backUp(), a.clone()}
	for _, object := range b.objects.all("Sandbox") {
		sandbox := object.(*v1alpha1.Sandbox)
		if secrets := b.objects["Secret"]; secrets[sandbox.Status.VirtualMachine] == nil && secrets[sandbox.Status.Replaces] == nil {
			delete(b.ledger.starts, attemptOf(sandbox))
			delete(b.ledger.verdicts, attemptOf(sandbox))
		}
	}
	return b
}

// goBackTo loses the namespace and restores it. Orphans are found through a cache, so the Secrets get time to reach it.
func (a *jobAudit) goBackTo(b *backup) {
	a.tally["restores"]++
	for _, kinds := range [][]string{{"Sandbox", "SandboxPool"}, velerosOrder} {
		for _, kind := range kinds {
			for _, object := range a.api.all(kind) {
				_ = a.api.delete(object, "", "")
			}
		}
		a.run(longestLag)
	}
	a.ledger, a.restoring = b.ledger.clone(), true
	a.restore(b.objects, time.Second, velerosOrder[0])
	a.run(longestLag)
	for _, sandbox := range b.objects.all("Sandbox") {
		a.disturbedAt[sandbox.GetName()] = a.now
	}
	a.restore(b.objects, time.Second, velerosOrder[1:]...)
	a.restoring = false
}
