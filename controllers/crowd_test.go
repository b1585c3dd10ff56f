package controllers

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func TestACrowdDelaysOnlyProgress(t *testing.T) {
	in := func(phase v1alpha1.Phase, generation int64) v1alpha1.SandboxStatus {
		settled := metav1.Condition{Type: v1alpha1.ConditionSettled, Status: metav1.ConditionFalse, Reason: string(phase)}
		if phase == v1alpha1.PhaseReady || phase == v1alpha1.PhaseFailed {
			settled.Status = metav1.ConditionTrue
		}
		return v1alpha1.SandboxStatus{ObservedGeneration: generation, Phase: phase, Conditions: []metav1.Condition{settled}}
	}
	starting, ready := in(v1alpha1.PhaseStarting, 1), in(v1alpha1.PhaseReady, 1)
	for name, test := range map[string]struct {
		crowd        int
		before, next v1alpha1.SandboxStatus
		want         time.Duration
	}{
		"progress in a small crowd": {50, starting, in(v1alpha1.PhaseBootstrapping, 1), time.Second},
		"progress in a large one":   {150, starting, in(v1alpha1.PhaseBootstrapping, 1), 11 * time.Second},
		"progress in a huge one":    {10000, starting, in(v1alpha1.PhaseBootstrapping, 1), crowdRecheck},
		"Ready":                     {10000, starting, ready, 0},
		"a failure":                 {10000, starting, in(v1alpha1.PhaseFailed, 1), 0},
		"the loss of Ready":         {10000, ready, starting, 0},
		"the answer to an edit":     {10000, starting, in(v1alpha1.PhaseStarting, 2), 0},
		"news of a Ready Sandbox":   {10000, ready, ready, time.Second},
	} {
		var others crowd
		for range test.crowd {
			var stays, leaves bool
			others.count(&stays, true)
			others.count(&stays, true)
			others.count(&leaves, true)
			others.count(&leaves, false)
			others.count(&leaves, false)
		}
		h := newHistory(&v1alpha1.Sandbox{})
		h.written = time.Now()
		if got := h.writeDelay(test.before, test.next, &others, h.written); got != test.want {
			t.Errorf("%s waits %s, want %s", name, got, test.want)
		}
	}
}
