package agentd

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/journal"
)

// jobFile holds the id of the last attempt, so that it outlives a restart of the agent, and no boot.
const jobFile = runDir + "/last-job"

// jobs starts each attempt once.
type jobs struct {
	last atomic.Int64
	// starting is held while a script is handed over, when its files would look like those of a runner that has died.
	starting sync.RWMutex
	// failure says why the last did not start.
	failure string
}

func (j *jobs) restore(h *Host) {
	text, _ := readValue(h.path(jobFile))
	id, _ := strconv.ParseInt(text, 10, 64)
	j.last.Store(id)
}

// StartJob implements Guest. An attempt counts from when its script has arrived whole, whatever happens then.
func (h *Host) StartJob(ctx context.Context, id int64, script io.Reader) error {
	return h.withScript(script, func(path string) error {
		h.jobs.starting.Lock()
		defer h.jobs.starting.Unlock()
		if id <= h.jobs.last.Load() {
			return nil
		}
		if err := os.WriteFile(h.path(jobFile), fmt.Appendln(nil, id), 0o600); err != nil {
			return err
		}
		h.jobs.last.Store(id)
		h.jobs.failure = ""
		if err := detach(ctx, path); err != nil {
			h.jobs.failure = err.Error()
		}
		return nil
	})
}

func (h *Host) job() *agent.Job {
	settled := h.jobs.starting.TryRLock()
	if settled {
		defer h.jobs.starting.RUnlock()
	}
	switch id := h.jobs.last.Load(); {
	case id == 0:
		return nil
	case !settled:
		return &agent.Job{ID: id, State: agent.StateRunning}
	default:
		job := journal.ReadJob(h.root, id)
		if job.State == agent.StateInterrupted && job.Error == "" {
			job.Error = h.jobs.failure
		}
		return job
	}
}
