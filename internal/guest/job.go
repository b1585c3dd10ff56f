package guest

import (
	"context"
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/status"
)

// Job is an attempt that has been recorded.
type Job struct {
	ID     int64
	BootID string
	Script func(context.Context) ([]byte, error)
}

// LacksJob reports whether a guest needs the target's job.
func LacksJob(status agent.Status, target Target) bool {
	return target.Job != nil && status.BootID == target.Job.BootID && (status.Job == nil || status.Job.ID < target.Job.ID)
}

func (w *watch) startJobIfNeeded() {
	if w.startingJob || w.report.Agent != status.Up || !LacksJob(w.report.Status, w.target) {
		return
	}
	w.startingJob = true
	go func(job *Job) {
		failure := w.send(job.Script, func(ctx context.Context, script []byte) error {
			return w.client.StartJob(ctx, job.ID, job.BootID, script)
		})
		w.publish(func(r *status.Guest) { r.JobError = failure })
		time.AfterFunc(w.poller.timing.interval, func() { w.publish(func(*status.Guest) { w.startingJob = false }) })
	}(w.target.Job)
}

// IdleFor returns the target's timeout if the guest has been idle for that long, and otherwise how much is left of it.
// The report then changes only once, however the guest is used.
func IdleFor(status *agent.Status, timeout time.Duration) (idleFor, left time.Duration) {
	if idle := time.Duration(min(max(status.IdleMS, 0), timeout.Milliseconds()+1)) * time.Millisecond; idle < timeout {
		return 0, timeout - idle
	}
	return timeout, 0
}
