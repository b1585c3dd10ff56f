package simulation

import (
	"fmt"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func TestAReplacementWithAKillAtEveryWrite(t *testing.T) {
	l := newUpdateLab(t, templateManifest{recipe: "1"})
	l.virt.shutdown = 20 * time.Second
	l.start(1, sandboxManifest{image: "1", claim: "data"})
	old, service := l.status("box-0").VirtualMachine, l.api.store["Service"]["box-0"].GetUID()
	if l.trySandbox("box-0", sandboxManifest{image: "2", claim: "data"}) == nil {
		t.Fatal("the edit was admitted without IfNeeded")
	}
	l.killAtEveryWrite()
	l.apply("box-0", sandboxManifest{image: "2", claim: "data", updates: ifNeeded})
	l.run(3 * time.Minute)
	l.expectAll("1", "1")
	l.expectEqual("the image, the claims, the old VM and the Service",
		[]any{l.ran("box-0").image, l.virt.guests[l.status("box-0").VirtualMachine].claims, l.status("box-0").Replaces, l.api.store["Service"]["box-0"].GetUID()},
		[]any{"2", "[data]", old, service})
	l.expectEqual("replacements, and whether there were kills", []any{l.tally["replacements"], l.tally["kills"] > 10}, "[1 true]")
}

func TestASecondReplacementWaitsForTheFirstVMToGo(t *testing.T) {
	l := newUpdateLab(t, templateManifest{recipe: "1"})
	l.virt.shutdown = 40 * time.Second
	l.start(1, sandboxManifest{image: "1", claim: "data"})
	old := l.status("box-0").VirtualMachine
	for i, reason := range []string{string(v1alpha1.PhasePending), v1alpha1.ReasonReplacing} {
		l.apply("box-0", sandboxManifest{image: fmt.Sprint(i + 2), claim: "data", updates: ifNeeded})
		l.run(18 * time.Second)
		l.expectWaiting("box-0", reason, old)
	}
	l.run(time.Minute)
	l.expectAll("1", "1")
	l.expectEqual("the image", l.ran("box-0").image, "3")
}

func TestALateWriteForAVMThatWasReplacedLongAgoIsUndone(t *testing.T) {
	l := newUpdateLab(t, templateManifest{recipe: "1"})
	l.start(1, sandboxManifest{image: "1"})
	first := l.status("box-0").VirtualMachine
	parts := []client.Object{clone(l.api.store["NetworkPolicy"][first]), clone(l.api.store["VirtualMachine"][first])}
	for _, image := range []string{"2", "3"} {
		l.apply("box-0", sandboxManifest{image: image, updates: ifNeeded})
		l.run(2 * moment)
	}
	last := l.status("box-0")
	for _, part := range parts {
		l.put(part)
		l.run(moment)
		l.expectAll("1", "1")
	}
	l.expectEqual("the instance", l.status("box-0").Instance, last.Instance)
}

func TestATemplatesImageReplacesOnlyThrowAwayRoots(t *testing.T) {
	template := templateManifest{recipe: "1", updates: v1alpha1.Updates{Sources: v1alpha1.SourcesFollow, Replace: v1alpha1.ReplaceIfNeeded}}
	l := newUpdateLab(t, template)
	l.apply("kept", sandboxManifest{persistent: true})
	l.apply("never", sandboxManifest{updates: v1alpha1.Updates{Replace: v1alpha1.ReplaceNever}})
	l.start(2, sandboxManifest{})
	template.image = "2"
	l.roll(template)
	l.expectEqual("the images", []string{l.ran("box-0").image, l.ran("box-1").image, l.ran("kept").image, l.ran("never").image}, "[2 2 1 1]")
	l.expectOutdated("kept", "machine.image", "a template's setting never does")
	l.expectTemplate(v1alpha1.ReasonReplacementRequired, "kept, never")
	l.audit.checkAtRest()
}

func TestAManagerThatIsBehindTakesNoReplacedFollowerForUpdated(t *testing.T) {
	template := templateManifest{recipe: "1", updates: v1alpha1.Updates{Sources: v1alpha1.SourcesFollow, Replace: v1alpha1.ReplaceIfNeeded}}
	l := newUpdateLab(t, template)
	l.start(2, sandboxManifest{})
	l.startManager().holdWatch("Sandbox", 30*time.Second)
	template.image = "bad"
	l.roll(template)
	l.expectEqual("not Ready", l.down(), "[box-0]")
	l.expectTemplate(v1alpha1.ReasonRollingOut, "0 of 2")
}

func TestATypoInAnImageIsCorrectedByApply(t *testing.T) {
	l := newUpdateLab(t, templateManifest{recipe: "1"})
	l.apply("box-0", sandboxManifest{image: "bad", persistent: true})
	l.run(3 * time.Minute)
	l.expect("box-0", v1alpha1.ReasonTimeout)
	l.apply("box-0", sandboxManifest{image: "2", persistent: true})
	l.run(2 * moment)
	l.expectAll("1", "1")
}

func TestAnEditThatRacesWithTheGuestsStartDiscardsNothing(t *testing.T) {
	for name, hide := range map[string]func(*updateLab){
		"the manager is down":    func(l *updateLab) { l.stop(); l.after(2*time.Second, func() { l.startManager() }) },
		"its cache shows no run": func(l *updateLab) { l.running[0].holdWatch("VirtualMachineInstance", 5*time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			l := newUpdateLab(t, templateManifest{recipe: "1"})
			l.virt.full = true
			l.apply("box-0", sandboxManifest{image: "1"})
			l.run(moment)
			vm := l.status("box-0").VirtualMachine
			hide(l)
			l.virt.full = false
			l.virt.reconcile(vm)
			l.run(time.Second)
			l.apply("box-0", sandboxManifest{image: "2"})
			l.run(time.Minute)
			l.expect("box-0", v1alpha1.ReasonInvalidSpec, "machine.image", "updates.replace: IfNeeded")
			l.audit.checkAtRest()
			l.apply("box-0", sandboxManifest{image: "1", updates: ifNeeded})
			l.run(moment)
			l.expectAll("1", "1")
			l.expectEqual("the VM", l.status("box-0").VirtualMachine, vm)
		})
	}
}

// holdWatch keeps a kind's changes from the cache for a while. None must be on its way.
func (p *process) holdWatch(kind string, duration time.Duration) {
	p.inFlight[kind] = []func(){func() {}}
	p.after(duration, func() { p.receive(kind) })
}
