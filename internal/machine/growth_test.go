package machine

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
)

func TestClaimSizeKeepsTheOverhead(t *testing.T) {
	spec := resolve.Merge("box", nil, v1alpha1.Blueprint{Machine: &v1alpha1.Machine{Disk: &v1alpha1.Disk{Size: resource.MustParse("1000Mi")}}})
	vm := VirtualMachine(Owner{}, "box", spec, &Applied{}, "agent")
	for name, test := range map[string]struct {
		mode           corev1.PersistentVolumeMode
		request, noted string
		mebibytes      int64
	}{
		"Block":                     {corev1.PersistentVolumeBlock, "1024Mi", "", 2000},
		"Filesystem":                {corev1.PersistentVolumeFilesystem, "1125Mi", "", 2250},
		"raised before":             {corev1.PersistentVolumeFilesystem, "1800Mi", "1600Mi", 2250},
		"asked for already":         {corev1.PersistentVolumeFilesystem, "2251Mi", "2000Mi", 2251},
		"enlarged by someone else":  {corev1.PersistentVolumeFilesystem, "10Gi", "", 2120},
		"a note that is not a size": {corev1.PersistentVolumeFilesystem, "1125Mi", "1e999999999", 2250},
	} {
		claim := &corev1.PersistentVolumeClaim{}
		claim.Annotations, claim.Spec.VolumeMode = map[string]string{annotationRootSize: test.noted}, &test.mode
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(test.request)}
		if got := ClaimSize(claim, vm, resource.MustParse("2000Mi")); got != test.mebibytes*mebibyte {
			t.Errorf("%s: got %d bytes, want %d MiB", name, got, test.mebibytes)
		}
	}

	vm.Spec.Template.ObjectMeta.Annotations[annotationRootSize] = "2Gi"
	if Reshape(vm, spec); NotedRootSize(&vm.Spec.Template.ObjectMeta, vm).String() != "2Gi" {
		t.Error("an edit of the VM forgets that its claim has expanded")
	}
	raised := VirtualMachine(Owner{}, "box", spec, &Applied{RootSize: new(resource.MustParse("2Gi"))}, "agent")
	if size := madeSize(raised); size.String() != "2Gi" || !Follows(raised, spec) {
		t.Errorf("a VM that is made again has a root of %s, or another digest", &size)
	}
}
