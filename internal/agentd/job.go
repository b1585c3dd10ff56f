package agentd

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/journal"
)

// Each holds the boot and the id of the last attempt, for an agent that restarts. A step may empty /run, or fill the disk.
const (
	jobFile       = runDir + "/last-job"
	jobFileOnDisk = "var/lib/sandbar/agent/last-job"
)

// jobs starts each attempt once.
type jobs struct {
	last atomic.Int64
	// starting is held while a script is handed over, when its files would look like those of a runner that has died.
	starting sync.RWMutex
	// failure says why the last did not start.
	failure string
}

func (j *jobs) restore(h *Host) {
	for _, file := range []string{jobFile, jobFileOnDisk} {
		text, _ := readValue(h.path(file))
		if boot, number, _ := strings.Cut(text, " "); boot == h.bootID() {
			id, _ := strconv.ParseInt(number, 10, 64)
			j.last.Store(max(id, j.last.Load()))
		}
	}
}

func (j *jobs) record(h *Host, id int64) error {
	text, onDisk := fmt.Appendln(nil, h.bootID(), id), h.path(jobFileOnDisk)
	if err := os.WriteFile(h.path(jobFile), text, 0o600); err != nil {
		return fmt.Errorf("cannot record the job: %w", err)
	}
	if os.MkdirAll(filepath.Dir(onDisk), 0o755) == nil {
		_ = os.WriteFile(onDisk, text, 0o600) // on a full disk the job runs, and says so
	}
	j.last.Store(id)
	return nil
}

// StartJob implements Guest. An attempt counts from when its script has arrived whole, whatever happens then.
func (h *Host) StartJob(ctx context.Context, id int64, script io.Reader) error {
	return h.withScript(script, func(path string) error {
		// Asked before the lock too, so that a repeated request does not make a job that has ended look running.
		if id <= h.jobs.last.Load() {
			return nil
		}
		h.jobs.starting.Lock()
		defer h.jobs.starting.Unlock()
		if id <= h.jobs.last.Load() {
			return nil
		}
		if err := h.jobs.record(h, id); err != nil {
			return err
		}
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
