package guest

import (
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/recipe"
)

// settler keeps a half-written state from being believed. Scripts truncate the readiness files in place and write
// state first, and one glimpse of Ready or Stalled decides a pipeline.
type settler struct {
	patience time.Duration
	// inUse is set once the guest has used the protocol under this delivery.
	inUse    bool
	delivery int64
	// tornSince is when the state began to look half-written.
	tornSince time.Time
	// doing is the phase and the message with which the guest last said that it was running.
	doing [2]string
}

// settle returns the status to believe, or how soon to ask again.
func (s *settler) settle(status agent.Status, now time.Time) (agent.Status, time.Duration) {
	// A delivery with no recipe takes back the stamps of the one before it, for good.
	if recipe := status.Recipe; recipe != nil && (recipe.Delivery != s.delivery || recipe.Accepted > recipe.Delivery) {
		s.inUse, s.delivery = false, recipe.Delivery
	}
	status.Readiness = s.withoutOldWords(status.Readiness)
	blank := status.Readiness == nil && s.inUse
	s.inUse = s.inUse || status.Readiness != nil
	if !blank && !failsWithoutCause(status) {
		s.tornSince = time.Time{}
		return status, 0
	}
	if s.tornSince.IsZero() {
		s.tornSince = now
	}
	if left := s.patience - now.Sub(s.tornSince); left > 0 {
		return agent.Status{}, min(left, s.patience/8)
	}
	if blank { // as after a write to a full disk: the guest has not stopped using the protocol
		status.Readiness = &agent.Readiness{State: agent.StatePending}
	}
	return status, 0
}

// withoutOldWords is for a script that ends by writing only the state, and so leaves its last step's words behind.
func (s *settler) withoutOldWords(files *agent.Readiness) *agent.Readiness {
	switch {
	case files == nil:
	case files.State == agent.StateRunning && files.Phase != recipe.FinalPhase:
		s.doing = [2]string{files.Phase, files.Message}
	case files.State == agent.StateReady && s.doing == [2]string{files.Phase, files.Message}:
		files = new(*files)
		files.Phase, files.Message = "", ""
	}
	return files
}

// failsWithoutCause reports a failure that the error file, or the journal, has yet to bear out.
func failsWithoutCause(status agent.Status) bool {
	if status.Readiness == nil || status.Readiness.State != agent.StateFailed {
		return false
	}
	if recipe := status.Recipe; recipe != nil && recipe.Delivery > 0 {
		return recipe.State != agent.StateFailed
	}
	return status.Readiness.Error == ""
}
