package controllers

import (
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"sandbar.dev/sandbar/api/v1alpha1"
)

const (
	// A guest that keeps changing its outcome gets this many writes at once, then one each outcomeInterval.
	outcomeBurst    = 5
	outcomeInterval = 2 * time.Second
	eventBurst      = 10
	eventInterval   = time.Minute
	// poolPatience is how long a Sandbox waits for a manager that has just started to hear from a pool's spares.
	poolPatience = 5 * time.Second
)

// history is what this process did for one Sandbox. Only that Sandbox's worker touches it.
type history struct {
	uid  types.UID
	seen time.Time
	// awaitsFirstReady is set while a Sandbox that was new to everyone has not been Ready.
	awaitsFirstReady bool
	// version and vmVersion are those of our last writes.
	version, vmVersion string
	written            time.Time
	polled             types.NamespacedName
	races              int
	// measured is the last delivery whose steps went into the metrics.
	measured         int64
	outcomes, events *rate.Limiter
}

func newHistory(sandbox *v1alpha1.Sandbox) *history {
	return &history{
		uid: sandbox.UID, seen: time.Now(), awaitsFirstReady: sandbox.Status.ObservedGeneration <= 0,
		outcomes: rate.NewLimiter(rate.Every(outcomeInterval), outcomeBurst),
		events:   rate.NewLimiter(rate.Every(eventInterval), eventBurst),
	}
}

func (h *history) young(now time.Time) bool { return now.Sub(h.seen) < poolPatience }

// raceDelay grows, up to a few seconds, while passes keep losing.
func (h *history) raceDelay() time.Duration {
	h.races++
	return raceRetry * time.Duration(min(h.races, 100))
}

// writeDelay is how long next must wait. The answer to an edit and the loss of Ready never do.
func (h *history) writeDelay(before, next v1alpha1.SandboxStatus, others *crowd, now time.Time) time.Duration {
	switch {
	case before.ObservedGeneration != next.ObservedGeneration, before.Phase == v1alpha1.PhaseReady && next.Phase != v1alpha1.PhaseReady:
		return 0
	case outcome(before) == "" && outcome(next) == "":
		return others.progressDelay(h.written, now)
	case outcome(before) == outcome(next):
		return h.written.Add(progressInterval).Sub(now)
	case h.outcomes.AllowN(now, 1):
		return 0
	}
	return time.Duration((1 - h.outcomes.TokensAt(now)) * float64(outcomeInterval))
}

// outcome is the reason for which a Sandbox is settled, or "".
func outcome(status v1alpha1.SandboxStatus) string {
	if settled := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionSettled); settled != nil && settled.Status == metav1.ConditionTrue {
		return settled.Reason
	}
	return ""
}
