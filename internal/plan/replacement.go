package plan

import (
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/problem"
)

// A replacement is decided by one locked write: the status that binds the Sandbox to a new name, and names the old VM
// in status.replaces. From there the new VM is made as any other, but that the old one is deleted once the new Secret
// exists, and the new one is created once the old is gone.

// Former is what is left of the VM that status.replaces names, or once that is gone, of an earlier one. Its parts are
// read in this order, so that none can give rise to a later one unseen: without its Secret a VM boots no guest, and
// without a VM there is no new instance.
type Former struct {
	Secret   Read[metav1.PartialObjectMetadata]
	VM       Read[virtv1.VirtualMachine]
	Instance Read[virtv1.VirtualMachineInstance]
	Policy   Read[networkingv1.NetworkPolicy]
	// Applied is read while the new VM has no Secret.
	Applied *machine.Applied
}

// mayRun reports whether it is not known to have let go of its claims for good.
func (f Former) mayRun() bool { return !f.Secret.Absent() || !f.VM.Absent() || !f.Instance.Absent() }

// IsGone reports whether it is known that nothing is left.
func (f Former) IsGone() bool { return !f.mayRun() && f.Policy.Absent() }

// planFormer adds the deletes. The policy goes last, so that the guest has its network while it shuts down.
func (m Machine) planFormer(s *steps) {
	f := m.Former
	remove := func(part metav1.Object, kind Object, action string) {
		if part.GetDeletionTimestamp() == nil && (m.Owner.Controls(part) || m.Owner.Inherits(part)) {
			s.add(m.independent(&Write{Verb: Delete, Object: kind, Action: action, Because: "VM " + m.Name + " replaces it"}), nil)
		}
	}
	if secret := f.Secret.Object; secret != nil {
		remove(secret, &corev1.Secret{ObjectMeta: identity(secret)}, "delete the old VM's Secret")
	}
	if vm := f.VM.Object; vm != nil {
		remove(vm, &virtv1.VirtualMachine{ObjectMeta: identity(vm)}, "delete the old VM")
	}
	if policy := f.Policy.Object; policy != nil && !f.mayRun() {
		remove(policy, &networkingv1.NetworkPolicy{ObjectMeta: identity(policy)}, "delete the old VM's network policy")
	}
	for _, p := range []*problem.Problem{f.Secret.Problem, f.VM.Problem, f.Instance.Problem, f.Policy.Problem} {
		s.add(nil, p)
	}
}

// awaitsFormer reports whether the VM cannot be created yet.
func (m Machine) awaitsFormer() bool { return m.VM.Absent() && m.Former.mayRun() }
