package status

import (
	"testing"
	"time"

	"sandbar.dev/sandbar/agent"
)

func TestIdlenessCountsOnlyFromReady(t *testing.T) {
	o := finished()
	o.Goal.IdleTimeout, o.Lifetime.StartedAt = time.Hour, stamp(noon)
	o.Guest.IdleFor, o.Guest.Status.Features = time.Hour, []string{agent.FeatureJobs}
	for _, stage := range []struct {
		at            time.Duration
		pending, idle bool
	}{{2 * time.Hour, true, false}, {3 * time.Hour, false, false}, {4*time.Hour - time.Second, false, false}, {4 * time.Hour, false, true}} {
		o.Guest.Status.ShutdownPending = stage.pending
		if o.Previous, _ = Compute(o, noon.Add(stage.at)); (o.Previous.IdleAt != nil) != stage.idle {
			t.Errorf("after %s it is %s, and idleAt is %v", stage.at, o.Previous.Phase, o.Previous.IdleAt)
		}
	}
}
