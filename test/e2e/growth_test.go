package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/machine"
)

func (s *sandbox) claimCapacity() string {
	var claim corev1.PersistentVolumeClaim
	s.lab.get(machine.RootDiskName(s.vmName()), &claim)
	return claim.Status.Capacity.Storage().String()
}

func (s *sandbox) expectNothingAwaited() {
	seen := s.expectReady()
	expectEqual(s.t, "warnings", strings.Join(seen.Status.Warnings, "\n"), "")
	for _, kind := range []string{v1alpha1.ConditionRestartRequired, v1alpha1.ConditionDiskResizeFailed} {
		expectEqual(s.t, kind, meta.IsStatusConditionTrue(seen.Status.Conditions, kind), false)
	}
}

func TestARootGrowsOrItsClassCannot(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: " + l.namespace + "}, provisioner: rancher.io/local-path}")
	grows := l.post("grows", machineWith("disk: {size: 2Gi}")+"updates: {replace: IfNeeded}")
	fixed := l.post("fixed", machineWith("disk: {size: 2Gi, storageClassName: "+l.namespace+"}"))
	vm, instance := grows.expectReady().Status.VirtualMachineUID, fixed.expectReady().Status.Instance

	grows.patch("machine: {disk: {size: 3Gi}}")
	grows.await("RestartRequired", func(seen snapshot) bool {
		return seen.ready() && strings.Contains(seen.condition(v1alpha1.ConditionRestartRequired).Message, "the root grows to 3Gi at the next start;")
	})
	expectEqual(t, "the claim", grows.claimCapacity(), "3Gi")
	grows.patch("powerState: Stopped")
	grows.awaitPhase(v1alpha1.PhaseStopped)
	grows.patch("powerState: Running, machine: {disk: {size: 4Gi}}")
	grows.expectNothingAwaited()
	expectEqual(t, "the claim", grows.claimCapacity(), "4Gi")
	expectEqual(t, "the VM", grows.now().Status.VirtualMachineUID, vm)

	mark := fixed.mark()
	fixed.patch("machine: {disk: {size: 3Gi}}")
	seen := fixed.awaitCondition(v1alpha1.ConditionDiskResizeFailed)
	fixed.expectCondition(seen, v1alpha1.ConditionDiskResizeFailed, metav1.ConditionTrue, v1alpha1.ReasonExpansionRefused, "back to 2Gi")
	expectContains(t, strings.Join(seen.Status.Warnings, "\n"), `storage class "`+l.namespace+`" cannot expand`)
	fixed.patch("machine: {disk: {size: 2Gi}}")
	fixed.expectNothingAwaited()
	fixed.neverSince(mark, "not Ready", snapshot.notReady)
	expectEqual(t, "the instance", fixed.now().Status.Instance, instance)
	expectEqual(t, "the claim", fixed.claimCapacity(), "2Gi")
}
