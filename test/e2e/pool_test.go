package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/simulated"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
)

func TestPoolScalesWithKubectl(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	p := l.fullPool(1)
	for _, replicas := range []int{4, 2, 0} {
		before := p.spareNames()
		p.scale(replicas)
		l.kubectl("wait", "--for=condition=Ready", "sandboxpool/"+poolName, "--timeout="+patience.String())
		expectEqual(t, "the scale's status", l.kubectl("get", "sandboxpool", poolName, "--subresource=scale", "--output=jsonpath={.status.replicas}"), fmt.Sprint(replicas))
		expectEqual(t, "available spares", int(p.awaitFull().AvailableReplicas), replicas)
		kept := slices.DeleteFunc(p.spareNames(), func(name string) bool { return !slices.Contains(before, name) })
		expectEqual(t, "spares that were kept", len(kept), min(len(before), replicas))
		p.expectOneVMEach()
	}
}

func TestEmptyPoolMeansAColdBootAtOnce(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.addTemplate(machineWith("") + stepsNamed("v1"))
	l.post("no-pool", fromBase).expectCold("no SandboxPool", `"base"`)

	// The pool's only spare never becomes ready, so a Sandbox that waited for it would not either.
	l.holdSpares()
	l.addPool(1).awaitReason(v1alpha1.ConditionReconciling, v1alpha1.ReasonFilling, "0 of 1", "v1")
	seen := l.post("empty-pool", fromBase).expectCold(`pool "spares" had no spare available`)
	expectEqual(t, "the steps", seen.stepList(), "0/v1:Succeeded")
}

func TestWhatKeepsTheWarmStart(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.storeSecret("ci", "token", "only-for-job")
	keeps := map[string]string{
		"nothing":   "",
		"env":       "recipe: {env: [{name: A, value: b}], script: make}",
		"secret":    "recipe: {env: [{name: A, valueFrom: {secretKeyRef: {name: ci, key: token}}}], script: make}",
		"key":       "sshAuthorizedKeys: [" + jobKey + "]",
		"network":   "network: {egress: None, ports: [{name: http, port: 80}]}",
		"lifetime":  "lifetime: {ttl: 1h}\nreadiness: {timeout: 1h}\nrevision: '7'",
		"bare-keys": "machine: {}\nagent: {}",
	}
	p := l.fullPool(int32(len(keeps)))
	for field, spec := range map[string]string{
		"machine":     "machine: {cpus: 2}",
		"agent":       "agent: {mode: Managed}",
		"userData":    "userData: {value: '#!/bin/sh'}",
		"networkData": "networkData: {value: '{version: 2, ethernets: {all: {match: {name: e*}, dhcp4: true}}}'}",
	} {
		l.post(strings.ToLower(field), fromBase+spec).expectCold("it sets " + field)
	}
	stopped := l.post("stopped", fromBase+"powerState: Stopped").awaitPhase(v1alpha1.PhaseStopped)
	expectContains(t, stopped.Status.ColdStartReason, "Stopped")

	spares := p.spareNames()
	for name, spec := range keeps {
		guest := l.simulatedGuest(l.post(name, fromBase+spec).expectWarm().Status.VirtualMachine)
		expectEqual(t, "the host name", guest.Observe().Hostname, name)
	}
	expectEqual(t, "spares that are left", slices.ContainsFunc(p.spareNames(), func(name string) bool { return slices.Contains(spares, name) }), false)
}

func TestWarmSandboxThatWaitsForLessStillGetsItsName(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	guest := l.simulatedGuest(l.fullPool(1).spareNames()[0])
	check(t, guest.Pause())
	s := l.post("job", fromBase+"readiness: {waitFor: Agent}")
	s.awaitCondition(v1alpha1.ConditionMachineRunning)
	s.never("Ready", snapshot.ready)
	check(t, guest.Resume())
	s.expectWarm()
	expectEqual(t, "the host name", guest.Observe().Hostname, s.name)
}

func TestTakenSpareStopsAndGoesWhateverIsWrongWithItsSpec(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	p := l.fullPool(1)
	s := l.post("job", fromBase+"network: {allowTo: [{to: [{ipBlock: {cidr: 10.9.0.0/33}}]}]}")
	s.expectStalled(v1alpha1.ReasonInvalidSpec, "network policy")
	p.scale(0)
	s.patch("powerState: Stopped")
	l.awaitNames(&virtv1.VirtualMachineInstanceList{})
	l.kubectl("delete", "sandbox", s.name)
	p.awaitCounts(0, 0, 0)
	l.awaitNames(&virtv1.VirtualMachineList{})
	l.awaitNames(&networkingv1.NetworkPolicyList{}, machine.DefaultDenyName)
}

func TestTemplateEditRollsTheSpares(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	p := l.fullPool(4)
	moved, bystander := l.post("moved", fromBase+stepsNamed("own")), l.post("bystander", fromBase)
	before, untouched := moved.expectWarm(), bystander.expectWarm()
	p.awaitMade(6)
	p.awaitCounts(4, 4, 4)
	outdated := p.spareNames()

	l.holdSpares()
	l.addTemplate(machineWith("") + stepsNamed("v2"))
	during := l.post("during", fromBase)
	expectEqual(t, "the steps during the roll", during.expectCold(`"spares"`).stepList(), "0/v2:Succeeded")
	for renewed := range int32(4) {
		p.awaitCounts(5, 4, renewed)
		p.finishSpare()
	}
	p.awaitCounts(4, 4, 4)
	most, made := p.record()
	expectEqual(t, "the most spares at once", most, 5)
	expectEqual(t, "spares made", made, 10)
	after := l.post("after", fromBase).expectWarm()
	expectEqual(t, "the steps after the roll", after.stepList(), "0/v2:Succeeded")
	expectEqual(t, "an outdated spare was taken", slices.Contains(outdated, after.Status.VirtualMachine), false)
	expectOnlyOutdated := func(s *sandbox, earlier snapshot) {
		now := s.awaitOutdated(v1alpha1.ReasonSourcesChanged, "the template's recipe").Status.DeepCopy()
		meta.RemoveStatusCondition(&now.Conditions, v1alpha1.ConditionOutdated)
		expectEqual(t, "the rest of the status of "+s.name+" is as it was", equality.Semantic.DeepEqual(*now, earlier.Status), true)
	}
	expectOnlyOutdated(moved, before)

	moved.patch("revision: '2'")
	revised := moved.expectWarm()
	expectEqual(t, "the steps of a new revision", revised.stepList(), "0/v2:Succeeded 1/own:Succeeded")
	expectEqual(t, "its template's generation", revised.Status.TemplateGeneration, before.Status.TemplateGeneration+1)
	expectEqual(t, "its instance", revised.Status.Instance, before.Status.Instance)
	expectOnlyOutdated(bystander, untouched)
	expectEqual(t, "the other guest's steps", l.simulatedGuest(bystander.vmName()).Observe().Recipe.Steps[0].Name, "v1")
}

func TestSpareBuiltFromAnOldSecretIsNotHandedOut(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.storeSecret("team", "token", "old-token")
	l.addTemplate(machineWith("") + "recipe: {env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: team, key: token}}}], script: make}")
	p := l.addPool(1)
	p.awaitFull()
	outdated := p.spareNames()[0]
	l.holdSpares()
	l.storeSecret("team", "token", "new-token")
	l.post("during", fromBase).expectCold(`"spares"`)
	p.awaitCounts(2, 1, 0)
	p.finishSpare()
	p.awaitCounts(1, 1, 1)
	taken := l.post("after", fromBase).expectWarm().Status.VirtualMachine
	if first := l.simulatedGuest(taken).Received()[0].Script; taken == outdated || !strings.Contains(string(first), "new-token") {
		t.Errorf("spare %s was not built with the new value", taken)
	}
}

func TestUndoingABadTemplateEditFindsThePoolFull(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	p := l.fullPool(2)
	spares := p.spareNames()
	l.cluster.Simulated.Decide(l.namespace, func(simulated.Delivery) simulated.Outcome { return simulated.Outcome{Error: "typo"} })
	l.addTemplate(machineWith("") + stepsNamed("v2"))
	stalled := p.awaitReason(v1alpha1.ConditionStalled, v1alpha1.ReasonBootstrapFailed, "typo")
	expectEqual(t, "ready and available spares", fmt.Sprint(stalled.ReadyReplicas, stalled.AvailableReplicas), "2 0")
	l.addTemplate(machineWith("") + stepsNamed("v1"))
	p.awaitFull()
	l.awaitNames(&corev1.SecretList{}, spares...)
}

func TestSparesThatNoPoolOwnsAreNotTaken(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	orphans := l.fullPool(2).spareNames()
	l.kubectl("delete", "sandboxpool", poolName, "--cascade=orphan")
	l.post("no-pool", fromBase).expectCold("no SandboxPool")
	l.addPool(1).awaitFull()
	if taken := l.post("new-pool", fromBase).expectWarm().Status.VirtualMachine; slices.Contains(orphans, taken) {
		t.Errorf("%s was taken, which no pool owns", taken)
	}
}

func TestFailingTemplateStallsThePoolWhichTriesAgain(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.cluster.Simulated.Decide(l.namespace, func(d simulated.Delivery) simulated.Outcome {
		return simulated.Outcome{Error: map[string]string{"broken": "no rule to make target"}[d.Steps[0].Name]}
	})
	l.addTemplate(machineWith("") + stepsNamed("broken"))
	p := l.addPool(3)
	p.awaitReason(v1alpha1.ConditionStalled, v1alpha1.ReasonBootstrapFailed, `step "broken"`, "no rule to make target")
	// A Sandbox of the template ends too, and does not wait for the pool.
	l.post("job", fromBase).expectStalled(v1alpha1.ReasonBootstrapFailed, `step "broken"`, "no rule to make target")

	eventually(t, "the pool to try again, and keep that spare", func() error {
		status := p.await("seen", func(v1alpha1.SandboxPoolStatus) bool { return true })
		expectEqual(t, "the pool is Stalled between tries", meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionStalled), true)
		_, made := p.record()
		if spares := p.spareNames(); made < 4 || !slices.Equal(spares, []string{status.FailedSpare}) {
			return fmt.Errorf("%d were made, and it has %v", made, spares)
		}
		_, err := l.cluster.Simulated.Guest(l.namespace, status.FailedSpare)
		return err
	})

	l.addTemplate(machineWith("") + stepsNamed("fixed"))
	expectEqual(t, "the failed spare after a fix", p.awaitFull().FailedSpare, "")
	p.expectOneVMEach(l.sandbox("job"))
}

func TestPoolSaysWhyItsTemplateCannotServe(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	p := l.addPool(1)
	p.awaitReason(v1alpha1.ConditionReady, v1alpha1.ReasonReferenceNotFound, `SandboxTemplate "base" does not exist`)
	l.post("job", fromBase+"readiness: {timeout: 1s}").expectStalled(v1alpha1.ReasonReferenceNotFound, `SandboxTemplate "base"`)
	l.kubectl("delete", "sandbox", "job")
	for _, test := range []struct{ template, reason, cause string }{
		{stepsNamed("v1"), v1alpha1.ReasonInvalidSpec, "machine.image"},
		{machineWith("") + "agent: {mode: External}", v1alpha1.ReasonAgentRequired, "agent.mode External"},
		{machineWith("volumes: [{name: data, mountPath: /data, claimName: data}]"), v1alpha1.ReasonInvalidSpec, `claim "data"`},
		{machineWith("") + "userData: {value: 'packages: [git]'}", v1alpha1.ReasonInvalidUserData, "#cloud-config"},
	} {
		l.addTemplate(test.template)
		p.awaitReason(v1alpha1.ConditionStalled, test.reason, test.cause)
	}
	l.awaitNames(&virtv1.VirtualMachineList{})
	l.addTemplate("machine: {image: 'images.test/unknown:1'}\nreadiness: {timeout: 3s}")
	p.awaitReason(v1alpha1.ConditionStalled, v1alpha1.ReasonTimeout, "images.test/unknown:1")
	l.addTemplate(machineWith(""))
	p.awaitFull()
}

func TestSpareThatLosesReadyIsReplaced(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(l *lab, vm string) error{
		"powers off":  func(l *lab, vm string) error { l.simulatedGuest(vm).Kill(); return nil },
		"goes silent": func(l *lab, vm string) error { return l.simulatedGuest(vm).Pause() },
		"is deleted": func(l *lab, vm string) error {
			_, err := l.tryKubectl("", "delete", "virtualmachine", vm, "--wait=false")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newQuickLab(t)
			p := l.fullPool(1)
			lost := p.spareNames()[0]
			check(t, harm(l, lost))
			p.awaitMade(2)
			p.awaitFull()
			if spares := p.spareNames(); len(spares) != 1 || spares[0] == lost {
				t.Errorf("the pool has %v, want one other than %s", spares, lost)
			}
		})
	}
}

func TestTemplatesTTLEndsAWarmSandbox(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	const ttl = 2 * time.Second
	l.addTemplate(machineWith("") + "lifetime: {ttl: " + ttl.String() + "}")
	p := l.addPool(1)
	p.awaitFull()
	spare := p.spareNames()[0]

	expired := l.post("job", fromBase).awaitPhase(v1alpha1.PhaseExpired)
	expectEqual(t, "the VM", expired.Status.VirtualMachine, spare)
	expectEqual(t, "the lifetime", expired.Status.ExpiresAt.Sub(expired.CreationTimestamp.Time), ttl)
}
