package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sandbar.dev/sandbar/hack/simulated"
)

// A manager that has lost its lease may still be pinning generation 2 when the leader finds that generation 3 has the
// recipe of generation 1. If that write landed, the guest would run another recipe while the Sandbox says Ready.
func TestALateWriteOfAnEarlierGenerationIsShutOut(t *testing.T) {
	t.Parallel()
	l := newLabOn(t, sharedCluster(t), simulated.Kind)
	s := l.create("fenced", "recipe: {script: 'true'}")
	s.expectReady()
	var late corev1.Secret
	l.get(s.vmName(), &late)

	// Edits that leave the recipe alone look to the leader just as one that was taken back before it looked.
	s.patch("readiness: {timeout: 21m}")
	s.patch("readiness: {timeout: 22m}")
	s.await("Ready at generation 3", func(now snapshot) bool { return now.Status.ObservedGeneration == 3 && now.ready() })

	late.Data["userdata"] = append(late.Data["userdata"], '\n')
	if err := l.cluster.Client.Update(t.Context(), &late); !apierrors.IsConflict(err) {
		t.Errorf("the late write got %v, want a conflict", err)
	}
	expectEqual(t, "scripts that the guest was given", len(s.simulatedGuest().Received()), 1)
}
