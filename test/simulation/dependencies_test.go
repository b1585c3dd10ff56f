package simulation

import (
	"testing"
	"time"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func needs(names ...string) sandboxManifest { return sandboxManifest{dependsOn: names} }

func newDependencyLab(t *testing.T) *updateLab { return newUpdateLab(t, templateManifest{recipe: "1"}) }

func (l *updateLab) expectHeld(name, dependency string) {
	l.t.Helper()
	l.expectWaiting(name, v1alpha1.ReasonWaitingForDependency, dependency)
	l.expectEqual("what ran in "+name, l.ran(name), words{recipe: "1", token: "1", image: "1"})
}

// slowDependency applies one that stays unready for an hour, unless it is applied again.
func (l *updateLab) slowDependency(name string) {
	l.apply(name, sandboxManifest{image: "bad"})
	edit(l.api, name, func(sandbox *v1alpha1.Sandbox) { sandbox.Spec.Readiness = &v1alpha1.Readiness{Timeout: "1h"} })
}

func TestWaitingForADependencyStopsTheDeadline(t *testing.T) {
	l := newDependencyLab(t)
	l.apply("app", needs("db"))
	l.slowDependency("db")
	l.run(10 * time.Minute)
	l.restart(time.Minute)
	l.run(moment)
	l.expectHeld("app", `"db"`)
	l.audit.takes = func() time.Duration { return 90 * time.Second }
	l.apply("db", sandboxManifest{image: "2"})
	l.run(4 * time.Minute)
	l.expectAll("1", "1")
	l.expectNever("app", v1alpha1.ReasonTimeout)
}

func TestAFailedDependencyIsNamedDownTheChain(t *testing.T) {
	l := newDependencyLab(t)
	l.apply("client", needs("app"))
	l.apply("app", needs("db"))
	l.apply("db", sandboxManifest{job: "bad"})
	l.run(2 * moment)
	l.expect("app", v1alpha1.ReasonDependencyFailed, `Sandbox "db"`, `step "job" failed`)
	l.expect("client", v1alpha1.ReasonDependencyFailed, "app, which depends on db", `step "job" failed`)
	l.apply("db", sandboxManifest{stopped: true})
	l.run(moment)
	l.expect("client", v1alpha1.ReasonDependencyFailed, `"db" is Stopped`)
	l.apply("db", sandboxManifest{})
	l.run(2 * moment)
	l.expectAll("1", "1")
}

func TestAMissingDependencyMayComeLate(t *testing.T) {
	l := newDependencyLab(t)
	l.apply("app", needs("db"))
	l.run(25 * time.Second)
	l.expectWaiting("app", v1alpha1.ReasonReferenceNotFound, `Sandbox "db"`)
	l.run(10 * time.Minute)
	l.expect("app", v1alpha1.ReasonReferenceNotFound, `Sandbox "db"`)
	l.apply("db", sandboxManifest{})
	l.run(2 * moment)
	l.expectAll("1", "1")
	l.expectNever("app", v1alpha1.ReasonTimeout)
}

func TestACycleIsRefusedUntilItIsBroken(t *testing.T) {
	l := newDependencyLab(t)
	l.apply("a", needs("b"))
	l.apply("b", needs("c"))
	l.apply("c", needs("a"))
	l.run(5 * time.Minute)
	l.expect("a", v1alpha1.ReasonInvalidSpec, "a -> b -> c -> a")
	l.expect("c", v1alpha1.ReasonInvalidSpec, "c -> a -> b -> c")
	l.apply("c", needs())
	l.run(2 * moment)
	l.expectAll("1", "1")
	l.expectNever("a", v1alpha1.ReasonTimeout)

	// Here a stays Ready, so no change of its status tells c that b has broken the cycle.
	l.apply("c", needs("a"))
	l.run(moment)
	l.expect("c", v1alpha1.ReasonInvalidSpec, "c -> a -> b -> c")
	l.apply("b", needs())
	l.run(2 * moment)
	l.expectAll("1", "1")
}

func TestADependencyThatIsLostLaterDoesNotEndReady(t *testing.T) {
	l := newDependencyLab(t)
	l.apply("db", sandboxManifest{})
	l.start(1, needs("db"))
	seen := len(l.reasons["box-0"])
	l.apply("db", sandboxManifest{job: "bad"})
	l.run(time.Minute)
	l.fail(l.api.delete(l.api.store["Sandbox"]["db"], "", ""))
	l.restart(time.Minute)
	l.run(time.Minute)
	l.expectEqual("new reasons", l.reasons["box-0"][seen:], "[]")
	l.apply("db", sandboxManifest{})
	l.run(2 * moment)
	l.expectAll("1", "1") // with the new address
}

func TestASpareIsTakenBeforeTheDependencyIsReady(t *testing.T) {
	l := newDependencyLab(t)
	l.applyPool("base", 1)
	l.slowDependency("db")
	l.run(moment)
	l.apply("app", needs("db"))
	l.run(5 * time.Minute)
	l.expectEqual("the pool", l.status("app").Pool, "spares")
	l.expectHeld("app", `"db"`)
	l.fail(l.api.delete(l.api.store["SandboxPool"]["spares"], "", ""))
	l.apply("db", sandboxManifest{image: "2"})
	l.run(2 * moment)
	l.expectAll("1", "1")
}

func TestAStartOnAFreshRootWaitsAgain(t *testing.T) {
	l := newDependencyLab(t)
	l.apply("db", sandboxManifest{})
	l.start(1, needs("db"))
	l.apply("box-0", sandboxManifest{dependsOn: []string{"db"}, stopped: true})
	l.fail(l.api.delete(l.api.store["Sandbox"]["db"], "", ""))
	l.slowDependency("db")
	l.run(moment)
	l.expect("box-0", string(v1alpha1.PhaseStopped))
	l.apply("box-0", needs("db"))
	l.run(5 * time.Minute)
	l.expectHeld("box-0", `"db"`)
	l.apply("db", sandboxManifest{image: "2"})
	l.run(2 * moment)
	l.expectAll("1", "1")
}

func TestAnEditThatAddsADependencyWaitsWhole(t *testing.T) {
	l := newDependencyLab(t)
	l.start(1, sandboxManifest{})
	l.slowDependency("db")
	l.apply("box-0", sandboxManifest{job: "2", dependsOn: []string{"db"}})
	l.run(5 * time.Minute)
	l.expectWaiting("box-0", v1alpha1.ReasonWaitingForDependency, `"db"`)
	l.expectEqual("the job", l.ran("box-0").job, "1")
	l.apply("db", sandboxManifest{image: "2"})
	l.run(2 * moment)
	l.expectAll("1", "1")
	l.expectEqual("the job", l.ran("box-0").job, "2")
	l.expectNever("box-0", v1alpha1.ReasonTimeout)
}
