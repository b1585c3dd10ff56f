package status

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// Lifetime says whether a Sandbox's VM should run.
type Lifetime struct {
	Stopped, Expired     bool
	StartedAt, ExpiresAt *metav1.Time
}

// Halted reports whether the VM should be off.
func (l Lifetime) Halted() bool { return l.Stopped || l.Expired }

// LifetimeOf counts ttl, which is 0 for none, from the Sandbox's creation or from its last start.
func LifetimeOf(sandbox *v1alpha1.Sandbox, ttl time.Duration, now time.Time) Lifetime {
	if sandbox.Spec.PowerState == v1alpha1.PowerStopped {
		return Lifetime{Stopped: true}
	}
	lifetime := Lifetime{StartedAt: sandbox.Status.StartedAt}
	switch {
	case lifetime.StartedAt != nil:
	case sandbox.Status.ObservedGeneration <= 0:
		lifetime.StartedAt = stamp(sandbox.CreationTimestamp.Time)
	default:
		lifetime.StartedAt = stamp(now)
	}
	if ttl > 0 {
		lifetime.ExpiresAt = stamp(lifetime.StartedAt.Add(ttl))
		lifetime.Expired = !now.Before(lifetime.ExpiresAt.Time)
	}
	return lifetime
}

// stamp returns a time as the API server stores it, so that a status equals itself after a round trip.
func stamp(t time.Time) *metav1.Time { return &metav1.Time{Time: t.Truncate(time.Second)} }
