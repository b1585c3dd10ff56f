package simulated

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"sandbar.dev/sandbar/agent"
)

// StartJob implements agentd.Guest. The namespace's rule decides its outcome too, and it is among what was Received.
func (g *Guest) StartJob(_ context.Context, id int64, script io.Reader) error {
	text, err := io.ReadAll(script)
	if err != nil {
		return err
	}
	delivery, err := parseDelivery(text)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil || g.host.Job != nil && g.host.Job.ID >= id {
		return err
	}
	delivery.Instance = g.uid
	g.received = append(g.received, delivery)
	g.host.BeginJob(id, delivery.Steps)
	if outcome, began := g.fleet.outcome(g.vm.Namespace, delivery), g.host.Job; !outcome.Hang {
		time.AfterFunc(outcome.After, func() { g.finishJob(began, outcome.Error) })
	}
	return nil
}

// FinishJob ends the job that is running, if any: well, or with a cause of failure.
func (g *Guest) FinishJob(cause string) { g.finishJob(nil, cause) }

func (g *Guest) finishJob(only *agent.Job, cause string) {
	defer g.agent.Changed()
	g.mu.Lock()
	defer g.mu.Unlock()
	if only == nil || only == g.host.Job {
		g.host.EndJob(cause)
	}
}

// BeginJob has a job in its first step.
func (h *Host) BeginJob(id int64, steps []agent.Step) {
	h.Job = &agent.Job{ID: id, State: agent.StateRunning, Steps: slices.Clone(steps)}
	for i := range steps {
		h.Job.Steps[i].State = agent.StepPending
	}
	h.Job.Steps[0].State = agent.StepRunning
}

// EndJob ends the job that is running, if any. A cause fails its first step.
func (h *Host) EndJob(cause string) {
	if h.Job == nil || h.Job.State != agent.StateRunning {
		return
	}
	h.Job = &agent.Job{ID: h.Job.ID, State: agent.StateReady, Steps: slices.Clone(h.Job.Steps)}
	for i := range h.Job.Steps {
		h.Job.Steps[i].State = agent.StepSucceeded
	}
	if first := &h.Job.Steps[0]; cause != "" {
		first.State, h.Job.State, h.Job.ExitCode, h.Job.Error = agent.StepFailed, agent.StateFailed, 1, fmt.Sprintf("step %q failed: %s", first.Name, cause)
	}
}
