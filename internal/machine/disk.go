package machine

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	cdiv1 "sandbar.dev/sandbar/internal/cdi"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

// RootDiskName is the name of a VM's DataVolume, and of its claim.
func RootDiskName(name string) string { return name + "-root" }

// rootDisk has none of our labels: CDI copies them to its importer's pod, which DefaultDeny would then cut off.
func rootDisk(name string, machine v1alpha1.Machine, raisedSize *resource.Quantity) virtv1.DataVolumeTemplateSpec {
	// A DataVolume cannot be edited, so it always reads its login from our Secret. To CDI an empty one is none.
	registry := &cdiv1.DataVolumeSourceRegistry{URL: new("docker://" + withoutIdleTag(machine.Image)), SecretRef: &name}
	if machine.Architecture != "" { // otherwise the importer pulls that of its own node
		registry.Platform = &cdiv1.PlatformOptions{Architecture: machine.Architecture}
	}
	storage := &cdiv1.StorageSpec{}
	storage.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: *cmp.Or(raisedSize, &machine.Disk.Size)}
	if machine.Disk.StorageClassName != "" {
		storage.StorageClassName = &machine.Disk.StorageClassName
	}
	return virtv1.DataVolumeTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Name: RootDiskName(name)},
		Spec:       cdiv1.DataVolumeSpec{Source: &cdiv1.DataVolumeSource{Registry: registry}, Storage: storage},
	}
}

// withoutIdleTag drops the tag of an image that has a digest too. The kubelet ignores it, and CDI's importer refuses it.
func withoutIdleTag(image string) string {
	tagged, digest, pinned := strings.Cut(image, "@")
	if !pinned {
		return image
	}
	directory, last := path.Split(tagged)
	last, _, _ = strings.Cut(last, ":")
	return directory + last + "@" + digest
}

// DefaultStorageClass returns the class that CDI picks for a disk that names none, or "".
func DefaultStorageClass(classes []storagev1.StorageClass) string {
	newestFirst := slices.SortedFunc(slices.Values(classes), func(a, b storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, mark := range []string{"storageclass.kubevirt.io/is-default-virt-class", "storageclass.kubernetes.io/is-default-class"} {
		for _, class := range newestFirst {
			if class.Annotations[mark] == "true" {
				return class.Name
			}
		}
	}
	return ""
}

// AddAccessModes makes a new VM's root ReadWriteOnce unless the profile of its class, which may be nil, says better.
// CDI does not guess, and to always ask for that would keep VMs on shared storage from migrating.
func AddAccessModes(vm *virtv1.VirtualMachine, profile *cdiv1.StorageProfile) {
	for _, disk := range vm.Spec.DataVolumeTemplates {
		if len(profile.AccessModes()) == 0 {
			disk.Spec.Storage.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		}
	}
}
