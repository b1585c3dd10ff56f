package localvirt

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// liveUpdate brings a template's edits to the running instance's spec, or sets RestartRequired, which only a stop
// clears. The guest itself is not resized.
func (c *vmController) liveUpdate(ctx context.Context, vm *virtv1.VirtualMachine, vmi *virtv1.VirtualMachineInstance) error {
	want := &vm.Spec.Template.Spec
	stored, _ := c.started.LoadOrStore(client.ObjectKeyFromObject(vm), want.DeepCopy())
	if findCondition(vm, virtv1.VirtualMachineRestartRequired) != nil {
		return nil
	}
	before := vmi.Spec.DeepCopy()
	reason := "a non-live-updatable field was changed in the template spec"
	if equality.Semantic.DeepEqual(withoutLiveFields(stored.(*virtv1.VirtualMachineInstanceSpec)), withoutLiveFields(want)) {
		vmi.Spec.NodeSelector, vmi.Spec.Affinity, vmi.Spec.Tolerations = want.NodeSelector, want.Affinity, want.Tolerations
		if reason = plugCPUs(want.Domain.CPU, vmi.Spec.Domain.CPU); reason == "" {
			reason = plugMemory(want.Domain.Memory, vmi)
		}
	}
	if reason != "" {
		setCondition(vm, virtv1.VirtualMachineCondition{
			Type: virtv1.VirtualMachineRestartRequired, Status: corev1.ConditionTrue, Message: reason,
		})
	}
	if equality.Semantic.DeepEqual(before, &vmi.Spec) {
		return nil
	}
	return c.client.Update(ctx, vmi)
}

func withoutLiveFields(spec *virtv1.VirtualMachineInstanceSpec) *virtv1.VirtualMachineInstanceSpec {
	spec = spec.DeepCopy()
	spec.NodeSelector, spec.Affinity, spec.Tolerations = nil, nil, nil
	if spec.Domain.CPU != nil {
		spec.Domain.CPU.Sockets = 0
	}
	if spec.Domain.Memory == nil {
		spec.Domain.Memory = &virtv1.Memory{}
	}
	spec.Domain.Memory.Guest = nil
	return spec
}

// plugCPUs returns why it cannot, if it cannot.
func plugCPUs(want, have *virtv1.CPU) string {
	switch {
	case want == nil || want.Sockets == 0:
	case want.Sockets > have.MaxSockets:
		return "CPU sockets updated in template spec to a value higher than what's available"
	case want.Sockets < have.Sockets:
		return "Reduction of CPU socket count requires a restart"
	default:
		have.Sockets = want.Sockets
	}
	return ""
}

// plugMemory returns why it cannot, if it cannot.
func plugMemory(want *virtv1.Memory, vmi *virtv1.VirtualMachineInstance) string {
	have := vmi.Spec.Domain.Memory
	switch {
	case want == nil || want.Guest == nil || want.Guest.Equal(*have.Guest) || !vmi.IsRunning():
	case !vmi.IsMigratable():
		return "memory updated in template spec. Memory-hotplug is only available for migratable VMs"
	case have.MaxGuest == nil:
		return "memory updated in template spec. Memory-hotplug is not available for this VM configuration"
	case want.Guest.Cmp(*have.MaxGuest) > 0:
		return "memory hotplug not supported, Guest memory is greater than the configured maxGuest memory"
	case hotpluggable(want.Guest) != nil:
		return "memory hotplug not supported, " + hotpluggable(want.Guest).Error()
	case want.Guest.Cmp(*vmi.Status.Memory.GuestAtBoot) < 0:
		return "memory updated in template spec to a value lower than what the VM started with"
	default:
		have.Guest = want.Guest
		vmi.Spec.Domain.Resources.Requests[corev1.ResourceMemory] = *want.Guest
	}
	return ""
}
