package controllers

import (
	"sync/atomic"
	"time"
)

const (
	// progressInterval is the least time between writes of a status that has no new outcome.
	progressInterval = time.Second
	// Each unsettled Sandbox beyond smallCrowd adds crowdCost to that, so a large crowd writes progress about ten
	// times a second in all.
	smallCrowd = 50
	crowdCost  = 100 * time.Millisecond
	// crowdRecheck is the longest that progress waits before it looks whether the crowd has gone.
	crowdRecheck = 30 * time.Second
)

// crowd counts the Sandboxes that have not settled. When they are many, the API server's time goes to starting them
// and to their outcomes, not to news of their progress.
type crowd struct{ size atomic.Int64 }

// count adds or removes one Sandbox. counted is whether that is in the crowd so far.
func (c *crowd) count(counted *bool, unsettled bool) {
	switch {
	case unsettled && !*counted:
		c.size.Add(1)
	case !unsettled && *counted:
		c.size.Add(-1)
	}
	*counted = unsettled
}

// progressDelay is how long progress must wait, given how long ago the Sandbox's status was written.
func (c *crowd) progressDelay(sinceWrite time.Duration) time.Duration {
	interval := progressInterval + time.Duration(max(0, c.size.Load()-smallCrowd))*crowdCost
	return min(interval-sinceWrite, crowdRecheck)
}
