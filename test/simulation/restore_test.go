package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
)

var velerosOrder = []string{"Secret", "Service", "NetworkPolicy", "Sandbox", "SandboxPool", "SandboxTemplate", "VirtualMachineInstance", "VirtualMachine"}

// backUp passes over what is being deleted, as Velero does.
func (w *world) backUp() store {
	backup := store{}
	for _, kind := range velerosOrder {
		for _, object := range w.api.all(kind) {
			if object.GetDeletionTimestamp() == nil {
				backup.set(kind, object.GetName(), object)
			}
		}
	}
	return backup
}

// loseNamespace deletes all that there is, and returns a backup of it.
func (l *lab) loseNamespace() store {
	backup := l.backUp()
	l.stop()
	for _, kind := range velerosOrder {
		for _, object := range backup.all(kind) {
			l.fail(l.api.delete(object, "", ""))
		}
	}
	l.restart(time.Hour)
	l.expectEqual("the VMs", l.names("VirtualMachine"), []string{})
	l.reasons = map[string][]string{}
	return backup
}

// restore does as Velero does: no status, no owners, new UIDs, and what exists is passed over. Each kind takes up to pause.
func (w *world) restore(backup store, pause time.Duration, kinds ...string) {
	for _, kind := range kinds {
		for _, stored := range backup.all(kind) {
			object := clone(stored)
			if status := part(object, "Status"); status.IsValid() {
				status.SetZero()
			}
			object.SetOwnerReferences(nil)
			_ = w.api.create(object)
		}
		w.run(100*time.Millisecond + w.upTo(pause))
	}
}

func TestARestoredNamespaceGetsItsOwnVMsBack(t *testing.T) {
	for _, pause := range []time.Duration{time.Millisecond, time.Second, time.Minute} {
		t.Run(pause.String(), func(t *testing.T) {
			l := newLab(t)
			l.fillPool(anImage, 2)
			l.applySandbox("warm", fromBase+oneStep+"network: {ports: [{name: web, port: 80}]}")
			l.applySandbox("cold", anImage+oneStep)
			l.applySandbox("stopped", anImage+"powerState: Stopped")
			l.applySandbox("expired", anImage+"lifetime: {ttl: 30m}")
			l.applySandbox("expired-warm", fromBase+"lifetime: {ttl: 30m}")
			l.applySandbox("revived", anImage+"lifetime: {ttl: 30m}")
			l.applySandbox("miswritten", anImage+"lifetime: {ttl: 30m}")
			l.run(moment)
			l.applySandbox("miswritten", anImage+needsToken+"lifetime: {ttl: 30m}")
			l.run(time.Hour)
			l.applySandbox("revived", anImage+"lifetime: {ttl: 90m}")
			l.run(moment)
			want := map[string]string{"warm": "Ready", "cold": "Ready", "stopped": "Stopped", "expired": "Expired", "expired-warm": "Expired", "revived": "Ready"}
			vms := map[string]string{}
			for name, reason := range want {
				l.expect(name, reason)
				vms[name] = l.status(name).VirtualMachine
			}

			want["miswritten"], vms["miswritten"] = "Expired", l.status("miswritten").VirtualMachine
			backup := l.loseNamespace()
			l.put(&corev1.Secret{ObjectMeta: named("ci"), Data: map[string][]byte{"token": []byte("at last")}})
			l.api.watchers = append(l.api.watchers, func(_, after client.Object) {
				if after != nil && kindOf(after) == "VirtualMachineInstance" && slices.Contains([]string{vms["expired"], vms["expired-warm"], vms["miswritten"]}, after.GetName()) {
					t.Errorf("%s was started", after.GetName())
				}
			})
			l.restore(backup, pause, velerosOrder...)
			l.run(time.Minute)
			for name, reason := range want {
				l.expect(name, reason)
				l.expectEqual("the VM of "+name, l.status(name).VirtualMachine, vms[name])
			}
			l.expect("spares", v1alpha1.ReasonReady)
			l.expectEqual("VMs", len(l.names("VirtualMachine")), len(want)+2)
			for _, object := range slices.Concat(l.api.all("Secret"), l.api.all("VirtualMachine"), l.api.all("NetworkPolicy"), l.api.all("Service")) {
				if metav1.GetControllerOf(object) == nil && object.GetLabels()[v1alpha1.LabelMachine] != "" {
					t.Errorf("%s %s has no owner", kindOf(object), object.GetName())
				}
			}
		})
	}
}

func TestASandboxThatIsCreatedAgainOverItsExpiredVMGetsANewTTL(t *testing.T) {
	l := newLab(t)
	l.applySandbox("job", anImage+"lifetime: {ttl: 30m}")
	l.run(time.Hour)
	vm := l.status("job").VirtualMachine
	l.api.deleteWith(l.api.store["Sandbox"]["job"], metav1.DeletePropagationOrphan)
	l.run(moment)
	l.applySandbox("job", anImage+"lifetime: {ttl: 30m}")
	l.run(moment)
	l.expect("job", v1alpha1.ReasonReady)
	l.expectEqual("the VM and its Secret's annotations", []any{l.status("job").VirtualMachine, get[corev1.Secret](l.api.store, vm).Annotations}, []any{vm, map[string]string{}})
}

func TestASandboxThatCameBackBeforeItsSecretLetsItsUserChoose(t *testing.T) {
	for choice, keepsRestored := range map[int]bool{1: false, 2: true} {
		l := newLab(t)
		l.applySandbox("dev", anImage+oneStep)
		l.run(moment)
		restored, backup := l.status("dev").VirtualMachine, l.loseNamespace()
		l.restore(backup, time.Second, "Sandbox")
		l.run(moment)
		second := l.status("dev").VirtualMachine
		l.restore(backup, time.Second, velerosOrder...)
		l.run(time.Hour)
		l.expect("dev", v1alpha1.ReasonNameConflict, restored, second)
		l.expectEqual("what is left", []int{len(l.names("Secret")), len(l.names("VirtualMachine")), len(l.virt.guests)}, []int{2, 2, 2})

		advice := strings.Split(l.status("dev").Conditions[0].Message, "\n")[choice]
		command, vm, _ := strings.Cut(advice, " -l "+v1alpha1.LabelMachine+"=")
		if !strings.HasSuffix(command, "kubectl delete -n lab secret,virtualmachine,networkpolicy") {
			t.Fatalf("the advice is %q", advice)
		}
		for _, kind := range []string{"Secret", "VirtualMachine", "NetworkPolicy"} {
			l.fail(l.api.delete(l.api.store[kind][vm], "", ""))
			l.run(50 * time.Millisecond)
		}
		l.run(time.Minute)
		l.expect("dev", v1alpha1.ReasonReady)
		kept := map[bool]string{true: restored, false: second}[keepsRestored]
		l.expectEqual("the VM, all VMs and the restarts", []any{l.status("dev").VirtualMachine, l.names("VirtualMachine"), l.status("dev").Restarts}, []any{kept, []string{kept}, 0})
	}
}

func TestASandboxWithTwoVMsOutlastsItsTTL(t *testing.T) {
	l := newLab(t)
	l.applySandbox("dev", anImage+"lifetime: {ttl: 30m, onExpiry: Delete}")
	l.run(moment)
	restored, backup := l.status("dev").VirtualMachine, l.loseNamespace()
	l.restore(backup, time.Second, "Sandbox", "VirtualMachine")
	l.run(moment)
	l.expect("dev", v1alpha1.ReasonReady)
	l.expectEvent("Warning: VM " + restored + " is from a backup")
	l.restore(backup, time.Second, "Secret")
	l.run(time.Hour)
	l.expect("dev", v1alpha1.ReasonNameConflict, restored)
	l.expectEqual("VMs", len(l.names("VirtualMachine")), 2)
}

func TestAPoolLeavesACopyOfItsSpareAlone(t *testing.T) {
	l := newLab(t)
	spare := l.fillPool(anImage, 1)[0]
	vm := clone(l.api.store["VirtualMachine"][spare])
	vm.SetName("copy")
	vm.SetOwnerReferences(nil)
	l.fail(l.api.create(vm))
	l.run(time.Hour)
	l.expectEqual("the copy is there", slices.Contains(l.names("VirtualMachine"), "copy"), true)
}
