package controllers

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// progressInterval is the least time between writes of a status that has no new outcome.
	progressInterval = time.Second
	// Each unsettled Sandbox beyond smallCrowd adds crowdCost to that, so a large crowd writes progress about ten
	// times a second in all.
	smallCrowd = 50
	crowdCost  = 100 * time.Millisecond
	// crowdMemory is how long a crowd still counts once it is small. Progress that waits looks again this often.
	crowdMemory = 30 * time.Second
)

// crowd is the Sandboxes that have not settled. When they are many, the API server's time goes to starting them and to
// their outcomes, not to news of their progress.
type crowd struct {
	mu      sync.Mutex
	members sets.Set[types.UID]
	peak    int
	// largeAt is when it was last more than small.
	peakAt, largeAt time.Time
}

func (c *crowd) see(sandbox types.UID, unsettled bool, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.members == nil {
		c.members = sets.Set[types.UID]{}
	}
	if unsettled {
		c.members.Insert(sandbox)
	} else {
		c.members.Delete(sandbox)
	}
	c.notePeak(now)
}

// notePeak lets a crowd count at its largest size for one interval, so that the last of a burst, which are about to
// settle, do not all write their progress first.
func (c *crowd) notePeak(now time.Time) {
	size := c.members.Len()
	if size > smallCrowd {
		c.largeAt = now
	}
	if size >= c.peak || now.Sub(c.peakAt) >= max(c.interval(), crowdMemory) || now.Sub(c.largeAt) >= crowdMemory {
		c.peak, c.peakAt = size, now
	}
}

func (c *crowd) interval() time.Duration {
	return progressInterval + time.Duration(max(0, c.peak-smallCrowd))*crowdCost
}

// progressDelay is how long progress must wait, given when the Sandbox's status was written.
func (c *crowd) progressDelay(written, now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notePeak(now)
	return min(written.Add(c.interval()).Sub(now), crowdMemory)
}
