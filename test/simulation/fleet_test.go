package simulation

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
)

const (
	fleetSize, fleetRoundSize = 7, 70
	// fleetSettleTime outlasts a canary's deadline, and then that of a follower which depends on it.
	fleetSettleTime = 6 * time.Minute
)

var (
	follow   = v1alpha1.Updates{Sources: v1alpha1.SourcesFollow}
	pinned   = v1alpha1.Updates{Sources: v1alpha1.SourcesPinned}
	ifNeeded = v1alpha1.Updates{Replace: v1alpha1.ReplaceIfNeeded}
)

// fleet is one run of updates: Sandboxes that share templates and a Secret, and depend on each other. Those of the
// template "base" follow it unless they say otherwise, and those of "other" only if they say so.
type fleet struct {
	*audit
	manifests map[string]*sandboxManifest
	// current and former are each template's manifest, now and before its last edit.
	current, former map[string]templateManifest
	formerToken     string
}

func simulateFleet(seed uint64, prepare func(*world)) *world {
	f := &fleet{audit: newAudit(newWorld(seed)), manifests: map[string]*sandboxManifest{}, formerToken: "1"}
	defer f.stop()
	f.takes, f.virt.shutdown = func() time.Duration { return f.upTo(3 * time.Second) }, 2*time.Second
	if prepare != nil {
		prepare(f.world)
	}
	f.current = map[string]templateManifest{"base": {recipe: "1", updates: follow, maxUnavailable: 1 + int32(seed%3)}, "other": {recipe: "2", maxUnavailable: 1}}
	f.former = map[string]templateManifest{"base": f.current["base"], "other": f.current["other"]}
	f.putToken("1")
	f.mend()
	f.startManager()
	for range rounds {
		f.round()
		f.settle()
		f.mend()
		f.settle()
		f.checkMended()
	}
	for _, sandbox := range f.allSandboxes() {
		f.remove(sandbox)
	}
	f.settle()
	return f.world
}

func (f *fleet) round() {
	f.faulty = true
	for done := 0; done < fleetRoundSize && f.failure == nil; done++ {
		name, what := fmt.Sprint("box-", f.random.IntN(fleetSize)), "creates"
		if f.manifests[name] == nil {
			f.create(name)
		} else {
			what = f.operate(name)
		}
		f.note("%s: %s %+v %+v", name, what, f.manifests[name], f.current)
		f.tally[what]++
		f.tally["operations"]++
		f.pause(15 * time.Second)
	}
	f.faulty = false
}

func (f *fleet) settle() {
	if pool := get[v1alpha1.SandboxPool](f.api.store, poolName); pool != nil { // one of a bad template never rests
		f.remove(pool)
	}
	if f.run(fleetSettleTime); f.failure == nil {
		f.checkAtRest()
	}
}

func (f *fleet) remove(object client.Object) { _ = f.api.delete(object, "", "") } // it may be gone already

// version returns a new one, which one time in odds has this prefix.
func (f *fleet) version(prefix string, odds int) string {
	if !f.oneIn(odds) {
		prefix = ""
	}
	return fmt.Sprint(prefix, f.next())
}

func (f *fleet) create(name string) {
	m := &sandboxManifest{template: "base", job: f.version("", 1), persistent: f.oneIn(6)}
	if f.oneIn(5) {
		m.template = "other"
	}
	if f.oneIn(3) {
		m.claim = f.version("claim-", 1)
	}
	if f.oneIn(4) {
		m.image = f.version("bad", 2)
	}
	for _, vary := range []func(*fleet, string, *sandboxManifest){(*fleet).setSources, (*fleet).setReplace, (*fleet).setDependencies} {
		if f.oneIn(3) {
			vary(f, name, m)
		}
	}
	f.putValue(name, f.version("", 1))
	f.manifests[name] = m
	f.fail(f.trySandbox(name, *m))
}

var fleetOperations = []struct {
	name   string
	weight int
	do     func(f *fleet, name string, m *sandboxManifest)
}{
	{"template edits", 10, func(f *fleet, _ string, m *sandboxManifest) {
		f.editTemplate(m, func(t *templateManifest) {
			t.recipe = f.version([]string{"bad", "bad", "lacking"}[f.random.IntN(3)], 4)
		})
	}},
	{"template reverts", 4, func(f *fleet, _ string, m *sandboxManifest) {
		f.editTemplate(m, func(t *templateManifest) { *t = f.former[m.template] })
	}},
	{"template images", 3, func(f *fleet, _ string, m *sandboxManifest) {
		f.editTemplate(m, func(t *templateManifest) { t.image = f.version("bad", 6) })
	}},
	{"template settings", 3, func(f *fleet, _ string, m *sandboxManifest) {
		f.editTemplate(m, func(t *templateManifest) {
			t.updates.Replace = pick(f, "", v1alpha1.ReplaceIfNeeded, v1alpha1.ReplaceIfNeeded)
		})
	}},
	{"Secret edits", 6, (*fleet).editToken},
	{"ConfigMap edits", 5, func(f *fleet, name string, _ *sandboxManifest) {
		if f.putValue(name, f.version("", 1)); f.oneIn(6) {
			f.remove(&corev1.ConfigMap{ObjectMeta: named(name)})
		}
	}},
	{"revisions", 5, func(f *fleet, _ string, m *sandboxManifest) { m.revision = f.version("", 1) }},
	{"recipe edits", 4, func(f *fleet, _ string, m *sandboxManifest) { m.job = f.version("bad", 5) }},
	{"image edits", 4, func(f *fleet, _ string, m *sandboxManifest) {
		if m.image != "" || f.oneIn(2) {
			m.image = f.version("bad", 5)
		}
	}},
	{"edits of updates.sources", 2, (*fleet).setSources},
	{"edits of updates.replace", 3, (*fleet).setReplace},
	{"edits of dependsOn", 3, (*fleet).setDependencies},
	{"stops and starts", 4, func(f *fleet, _ string, m *sandboxManifest) { m.stopped = !m.stopped && f.oneIn(2) }},
	{"deletes", 5, func(f *fleet, name string, _ *sandboxManifest) {
		f.remove(&v1alpha1.Sandbox{ObjectMeta: named(name)})
		delete(f.manifests, name)
	}},
	{"guests replaced", 2, func(f *fleet, name string, _ *sandboxManifest) {
		f.virt.crash(get[v1alpha1.Sandbox](f.api.store, name).Status.VirtualMachine)
	}},
	{"pool edits", 1, func(f *fleet, _ string, _ *sandboxManifest) {
		f.put(&v1alpha1.SandboxPool{ObjectMeta: named(poolName), Spec: v1alpha1.SandboxPoolSpec{TemplateRef: v1alpha1.LocalRef{Name: "base"}, Replicas: new(int32(1))}})
	}},
}

func pick[Value any](f *fleet, values ...Value) Value { return values[f.random.IntN(len(values))] }

// operate makes one operation and applies the Sandbox's manifest, which stays as it was if the API server refuses it.
func (f *fleet) operate(name string) string {
	var lots []int
	for i, op := range fleetOperations {
		lots = append(lots, slices.Repeat([]int{i}, op.weight)...)
	}
	op, m := fleetOperations[pick(f, lots...)], *f.manifests[name]
	if op.do(f, name, &m); f.manifests[name] == nil {
		return op.name
	}
	if f.trySandbox(name, m) != nil {
		return "refused edits"
	}
	f.manifests[name] = &m
	return op.name
}

func (f *fleet) editTemplate(of *sandboxManifest, change func(*templateManifest)) {
	t := f.current[of.template]
	change(&t)
	f.former[of.template], f.current[of.template] = f.current[of.template], t
	f.putTemplate(of.template, t)
}

func (f *fleet) editToken(string, *sandboxManifest) {
	switch token := f.token(); {
	case token == "" || f.oneIn(5):
		f.putToken(f.formerToken)
	case f.oneIn(8):
		f.formerToken = token
		f.remove(&corev1.Secret{ObjectMeta: named(tokenName)})
	case f.oneIn(5):
		edit(f.api, tokenName, func(secret *corev1.Secret) { secret.Labels = map[string]string{"team": f.version("", 1)} })
	default:
		f.formerToken = token
		f.putToken(f.version("bad", 8))
	}
}

func (f *fleet) setSources(_ string, m *sandboxManifest) {
	m.updates.Sources = pick(f, "", v1alpha1.SourcesPinned, v1alpha1.SourcesFollow)
}

func (f *fleet) setReplace(_ string, m *sandboxManifest) {
	m.updates.Replace = pick(f, "", v1alpha1.ReplaceNever, v1alpha1.ReplaceIfNeeded, v1alpha1.ReplaceIfNeeded)
}

// setDependencies picks any names, so some are missing and some make cycles.
func (f *fleet) setDependencies(name string, m *sandboxManifest) {
	m.dependsOn = nil
	for range f.random.IntN(3) {
		if other := fmt.Sprint("box-", f.random.IntN(fleetSize)); other != name && !slices.Contains(m.dependsOn, other) {
			m.dependsOn = append(m.dependsOn, other)
		}
	}
}

// mend is one commit that leaves nothing wrong. It raises the revisions of Pinned Sandboxes, and of no followers.
func (f *fleet) mend() {
	f.putToken(f.version("", 1))
	for _, name := range []string{"base", "other"} {
		f.editTemplate(&sandboxManifest{template: name}, func(t *templateManifest) {
			if t.recipe = f.version("", 1); isBad(t.image) {
				t.image = f.version("", 1)
			}
		})
	}
	for _, sandbox := range f.allSandboxes() {
		name, m := sandbox.Name, f.manifests[sandbox.Name]
		f.putValue(name, f.version("", 1))
		if isBad(m.job) {
			m.job = f.version("", 1)
		}
		if isBad(m.image) {
			m.image = f.version("", 1)
		}
		if !f.follows(sandbox) {
			m.revision = f.version("", 1)
		}
		m.stopped, m.updates.Replace = false, v1alpha1.ReplaceIfNeeded
		m.dependsOn = slices.DeleteFunc(slices.Clone(m.dependsOn), func(other string) bool { return other > name || f.manifests[other] == nil })
		f.fail(f.trySandbox(name, *m))
	}
}

// checkMended then takes back the IfNeeded that mend gave to all, from half of them.
func (f *fleet) checkMended() {
	for _, sandbox := range f.allSandboxes() {
		if allowed, forbidden := f.behind(sandbox); allowed || forbidden || !says(sandbox, v1alpha1.PhaseReady) {
			f.fail(fmt.Errorf("never heals: %s has %+v\nstatus %+v", sandbox.Name, f.vm(sandbox.Status.VirtualMachine).words, sandbox.Status))
		}
		if m := f.manifests[sandbox.Name]; f.oneIn(2) {
			m.updates.Replace = ""
			f.fail(f.trySandbox(sandbox.Name, *m))
		}
	}
}
