package simulation

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
)

// admit models the CRD's rules for the fields that only a new VM can change.
func admit(before, after client.Object) error {
	was, isSandbox := before.(*v1alpha1.Sandbox)
	if !isSandbox {
		return nil
	}
	spec := after.(*v1alpha1.Sandbox).Spec
	if was.Status.NeverStarted || updatesOf(spec.Blueprint).Replace == v1alpha1.ReplaceIfNeeded ||
		equality.Semantic.DeepEqual(resolve.Immutable(was.Spec), resolve.Immutable(spec)) {
		return nil
	}
	return apierrors.NewBadRequest("this cannot be changed once a guest may have run")
}

func updatesOf(spec v1alpha1.Blueprint) v1alpha1.Updates {
	return ptr.Deref(spec.Updates, v1alpha1.Updates{})
}

// fillIn gives a Service its address, and a source the time of its last edit.
func (a *apiServer) fillIn(before, after client.Object) {
	switch object := after.(type) {
	case *corev1.Service:
		if object.Spec.ClusterIP = fmt.Sprintf("10.96.%d.%d", a.version/256%256, a.version%256); before != nil {
			object.Spec.ClusterIP = before.(*corev1.Service).Spec.ClusterIP
		}
	case *v1alpha1.SandboxTemplate:
		if before == nil || before.GetGeneration() != object.Generation {
			a.noteEdit(after)
		}
	case *corev1.ConfigMap, *corev1.Secret:
		a.noteEdit(after)
	}
}

func (a *apiServer) noteEdit(object client.Object) {
	object.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "kubectl", Time: new(a.stamp())}})
}
