package status

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// Lifetime says whether a Sandbox's VM should run.
type Lifetime struct {
	Stopped, Expired     bool
	StartedAt, ExpiresAt *metav1.Time
	// IdleAt is set once the guest has been found idle. Limit is the field of spec.lifetime that ExpiresAt comes from.
	IdleAt *metav1.Time
	Limit  string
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
		lifetime = lifetime.endingBy(lifetime.StartedAt.Add(ttl), "ttl", now)
	}
	if lifetime.IdleAt = sandbox.Status.IdleAt; lifetime.IdleAt != nil {
		lifetime = lifetime.endingBy(lifetime.IdleAt.Time, "idleTimeout", now)
	}
	return lifetime
}

// AfterJob adds the limit that counts from the end of a job, which may be nil, or from a later start.
func (l Lifetime) AfterJob(job *v1alpha1.JobStatus, ttl time.Duration, now time.Time) Lifetime {
	if l.Stopped || !HasEnded(job) {
		return l
	}
	from := l.StartedAt
	if from.Before(job.FinishedAt) {
		from = job.FinishedAt
	}
	return l.endingBy(from.Add(ttl), "ttlAfterFinished", now)
}

func (l Lifetime) endingBy(t time.Time, limit string, now time.Time) Lifetime {
	if end := stamp(t); l.ExpiresAt == nil || end.Before(l.ExpiresAt) {
		l.ExpiresAt, l.Limit, l.Expired = end, limit, !now.Before(end.Time)
	}
	return l
}

// Cause says why a Sandbox has expired.
func (l Lifetime) Cause() string { return "lifetime." + cmp.Or(l.Limit, "ttl") + " has passed" }

// isIdle goes by a guest that answers, and only once the Sandbox has nothing more to wait for. A guest may have been idle
// for long before that, as a spare or while its probes failed.
func (o Observation) isIdle(v verdict, job *v1alpha1.JobStatus, now time.Time) (idle bool, recheck time.Time) {
	timeout, started := o.Goal.IdleTimeout, o.Lifetime.StartedAt
	if timeout == 0 || o.Lifetime.Halted() || started == nil || o.Guest.Agent != Up || o.Guest.IdleFor < timeout ||
		v.outcome == waiting || job != nil && job.State == v1alpha1.JobRunning {
		return false, time.Time{}
	}
	if was := meta.FindStatusCondition(o.Previous.Conditions, v1alpha1.ConditionReady); v.outcome == ready && was != nil {
		if started = &was.LastTransitionTime; was.Status != metav1.ConditionTrue {
			started = stamp(now)
		}
	}
	if first := started.Add(timeout); now.Before(first) {
		return false, first
	}
	return true, time.Time{}
}

// stamp returns a time as the API server stores it, so that a status equals itself after a round trip.
func stamp(t time.Time) *metav1.Time { return &metav1.Time{Time: t.Truncate(time.Second)} }
