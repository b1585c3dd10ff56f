package simulation

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func TestSparesServeAnotherTemplateWithTheSameContent(t *testing.T) {
	l := newLab(t)
	spares := l.fillPool(anImage+oneStep, 1)
	l.applyTemplate("twin", anImage+oneStep)
	l.applyPool("twin", 1)
	l.run(moment)
	l.applySandbox("job", "templateRef: {name: twin}")
	l.run(moment)
	l.expect("job", v1alpha1.ReasonReady)
	l.expectEqual("the VM", l.status("job").VirtualMachine, spares[0])

	// The VM is now one of that template, also to a Sandbox that adopts it.
	l.api.deleteWith(get[v1alpha1.Sandbox](l.api.store, "job"), metav1.DeletePropagationOrphan)
	l.run(moment)
	l.applySandbox("job", "templateRef: {name: twin}")
	l.run(moment)
	l.expect("job", v1alpha1.ReasonReady)
	l.expectEqual("the adopted VM", l.status("job").VirtualMachine, spares[0])
}

func TestARestartForgetsNoFailureOfASpare(t *testing.T) {
	for reason, harm := range map[string]func(*lab){
		"Timeout, with a step that hangs": (*lab).hangScripts,
		"Timeout, with no agent":          func(l *lab) { l.virt.mute = true },
		"MachineRejected, by a webhook": func(l *lab) {
			l.intercept = func(_ *process, r *request) error {
				if r.verb == "create" && r.kind == "VirtualMachine" {
					return apierrors.NewBadRequest("no")
				}
				return nil
			}
		},
		"BootstrapFailed, at once": func(l *lab) {
			l.beginScript = func(string, types.UID, []byte) (time.Duration, string) { return 0, "no luck" }
		},
	} {
		t.Run(reason, func(t *testing.T) {
			l := newLab(t)
			harm(l)
			l.applyTemplate("base", anImage+oneStep)
			l.applyPool("base", 1)
			for l.poolStatus().FailedSpare == "" {
				l.run(time.Second)
			}
			reason, _, _ := strings.Cut(reason, ",")
			l.expect("spares", reason)
			failed, seen := l.poolStatus().FailedSpare, len(l.reasons["spares"])
			l.restart(0)
			l.run(moment)
			l.expectEqual("the failed spare", l.poolStatus().FailedSpare, failed)
			l.run(time.Hour)
			l.restart(20 * time.Minute)
			l.run(time.Minute)
			l.expectEqual("later reasons", l.reasons["spares"][seen:], "[]")
		})
	}
}

func TestARestartGivesASpareNoNewDeadline(t *testing.T) {
	l := newLab(t)
	l.hangScripts()
	l.applyTemplate("base", anImage+oneStep)
	l.applyPool("base", 1)
	l.run(9 * time.Minute)
	l.restart(0)
	l.run(time.Minute + moment)
	l.expect("spares", v1alpha1.ReasonTimeout)
}

func TestASpareThatDiedInAnOutageDoesNotBlameTheTemplate(t *testing.T) {
	l := newLab(t)
	spares := l.fillPool(anImage+oneStep, 2)
	l.stop()
	l.virt.guests[spares[0]].silence(1000*time.Hour, false)
	l.restart(time.Hour)
	l.run(time.Minute)
	l.expect("spares", v1alpha1.ReasonReady)
	l.expectNever("spares", v1alpha1.ReasonTimeout)
	l.expectEqual("the dead and the live spare are kept", fmt.Sprint(slices.Contains(l.names("Secret"), spares[0]), slices.Contains(l.names("Secret"), spares[1])), "false true")
}

func TestAFailingTemplateIsTriedLessAndLessOften(t *testing.T) {
	l := newLab(t)
	l.beginScript = func(string, types.UID, []byte) (time.Duration, string) { return 0, "no luck" }
	var made []time.Time
	l.api.watchers = append(l.api.watchers, func(before, after client.Object) {
		if _, isSecret := after.(*corev1.Secret); isSecret && before == nil {
			made = append(made, l.now)
		}
	})
	l.applyTemplate("base", anImage+oneStep)
	l.applyPool("base", 3)
	l.run(35 * time.Minute)
	var pauses []time.Duration
	for i := 3; i < len(made); i++ {
		pauses = append(pauses, made[i].Sub(made[i-1]).Truncate(10*time.Second))
	}
	l.expectEqual("the pauses", pauses, "[10s 20s 40s 1m20s 2m40s 5m20s 10m0s 10m0s]")
	l.expectEqual("the spares", l.names("Secret"), []string{l.poolStatus().FailedSpare})
}

func TestATemplatesTTLStartsAtTheTake(t *testing.T) {
	l := newLab(t)
	spares := l.fillPool(anImage+"lifetime: {ttl: 1m}", 1)
	l.run(time.Hour)
	l.applySandbox("job", fromBase)
	l.run(58 * time.Second)
	l.expect("job", v1alpha1.ReasonReady)
	l.expectEqual("the VM", l.status("job").VirtualMachine, spares[0])
	l.run(moment)
	l.expect("job", string(v1alpha1.PhaseExpired))
}

func TestOrphanedSparesAreNamedUntilAPoolReplacesThem(t *testing.T) {
	l := newLab(t)
	orphans := l.fillPool(anImage+oneStep, 2)
	l.api.deleteWith(get[v1alpha1.SandboxPool](l.api.store, "spares"), metav1.DeletePropagationOrphan)
	for _, wait := range []func(){func() { l.run(moment) }, func() { l.run(time.Hour) }, func() { l.restart(0); l.run(moment) }} {
		l.events = nil
		if wait(); !strings.Contains(fmt.Sprint(l.events), orphans[0]+` Warning OrphanedSpares: SandboxPool "spares" was deleted, and left 2 spare VMs`) {
			t.Errorf("the events are %q", l.events)
		}
		l.expectEqual("the VMs", l.names("VirtualMachine"), orphans)
	}
	l.applyPool("base", 1)
	l.run(moment)
	l.expect("spares", v1alpha1.ReasonReady)
	if vms := l.names("VirtualMachine"); len(vms) != 1 || slices.Contains(orphans, vms[0]) {
		t.Errorf("the VMs are %v, and the orphans were %v", vms, orphans)
	}
}

func TestAPoolThatIsBeingOrphanedDeletesNoSpare(t *testing.T) {
	l := newLab(t)
	orphans := l.fillPool(anImage+oneStep, 2)
	l.running[0].inFlight["SandboxPool"] = []func(){nil} // its watch hangs
	l.api.deleteWith(get[v1alpha1.SandboxPool](l.api.store, "spares"), metav1.DeletePropagationOrphan)
	l.run(moment)
	for _, orphan := range orphans {
		l.expectEqual(orphan+" is left", slices.Contains(l.names("VirtualMachine"), orphan), true)
	}
}

func TestADamagedSpareIsReplacedAndStallsNoSandbox(t *testing.T) {
	l := newLab(t)
	spares := l.fillPool(anImage+oneStep, 1)
	edit(l.api, spares[0], func(secret *corev1.Secret) { secret.Data["userdata"] = []byte("overwritten") })
	l.applySandbox("job", fromBase)
	l.run(moment)
	l.expect("job", v1alpha1.ReasonReady)
	l.expectNever("job", v1alpha1.ReasonCredentialsLost)
	l.expectEqual("the damaged spare is left", slices.Contains(l.names("Secret"), spares[0]), false)
}

func TestFailedRequestsOfAPool(t *testing.T) {
	t.Run("are paced", func(t *testing.T) {
		l := newLab(t)
		l.refuse("create", "NetworkPolicy", -1, "exceeded quota")
		l.applyTemplate("base", anImage)
		l.applyPool("base", 3)
		l.run(time.Minute)
		l.expectWaiting("spares", v1alpha1.ReasonFilling, "exceeded quota")
		if l.tally["create"] > 130 { // one spare tries its two policies each second
			t.Errorf("there were %d creates in a minute", l.tally["create"])
		}
	})
	t.Run("are named", func(t *testing.T) {
		l := newLab(t)
		l.refuse("get", "VirtualMachine", -1, "no rule allows it")
		l.applyTemplate("base", anImage)
		l.applyPool("base", 1)
		l.run(11 * time.Minute)
		l.expect("spares", v1alpha1.ReasonTimeout, "no rule allows it")
	})
	t.Run("cost no ready spare", func(t *testing.T) {
		l := newLab(t)
		spares := l.fillPool(anImage, 3)
		l.refuse("get", "NetworkPolicy", 3, "not now")
		l.fail(l.api.delete(l.api.store["NetworkPolicy"]["sandbar-fence"], "", ""))
		l.run(time.Minute)
		l.expectEqual("the spares", l.names("Secret"), spares)
	})
}

func TestASnapshotHoldsALargePolicyOnceForAllSpares(t *testing.T) {
	l := newLab(t)
	l.fillPool(anImage+"network: {allowTo: [{to: ["+strings.Repeat("{podSelector: {matchLabels: {a: b}}},", 2000)+"]}]}", 16)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, during := heap(), int64(0)
	l.intercept = func(_ *process, r *request) error {
		if r.verb == "create" && during == 0 {
			during = heap()
		}
		return nil
	}
	l.applyPool("base", 17)
	if l.run(moment); during == 0 || during-before > 4<<20 { // a copy for each spare takes 12 MiB
		t.Errorf("the heap went from %d to %d bytes", before, during)
	}
}

func TestAPoolsStatusFromAFormerLeaderIsPutRight(t *testing.T) {
	l := newLab(t)
	l.fillPool(anImage, 2)
	l.run(time.Minute)
	edit(l.api, "spares", func(pool *v1alpha1.SandboxPool) { pool.Status.AvailableReplicas = 0 })
	l.run(moment)
	l.expectEqual("available", l.poolStatus().AvailableReplicas, 2)
}
