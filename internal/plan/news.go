package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/status"
)

var eventRate = rate{burst: 10, interval: time.Minute}

// News is what a reconcile's writes mean for events and metrics.
type News struct {
	Events []Event
	// Stalled is the reason for which the Sandbox has just stalled, if it has.
	Stalled string
	// Start is "warm" or "cold" at a new Sandbox's first Ready, which took TimeToReady.
	Start       string
	TimeToReady time.Duration
	// Steps are those that the last delivery ran, once it has ended.
	Steps []v1alpha1.StepStatus
}

// News compares the snapshot's status with the one that the reconcile began with.
func (s Sandbox) News(before v1alpha1.SandboxStatus, result Result) (News, SandboxMemory) {
	var news News
	memory, next := s.Memory, s.Object.Status
	if slices.ContainsFunc(result.Done, deletesSandbox) {
		news.Events = []Event{{corev1.EventTypeNormal, string(v1alpha1.PhaseExpired), result.Done[0].Because + ", so the Sandbox is deleted"}}
		return news, memory
	}
	m := s.Bound()
	for _, event := range slices.Concat(diskEvents(before, next, m.Spec.Machine.Disk != nil), outcomeEvents(before, next, m.Halted), warningEvents(before, next), jobEvents(before, next)) {
		if eventRate.wait(memory.eventsFull, s.Now) == 0 {
			news.Events, memory.eventsFull = append(news.Events, event), eventRate.spend(memory.eventsFull, s.Now)
		}
	}
	if jobState(next) == v1alpha1.JobFailed && jobState(before) != v1alpha1.JobFailed {
		news.Stalled = next.Job.Reason
	}
	reason := status.SettledReason(next)
	if reason == status.SettledReason(before) {
		return news, memory
	}
	if next.Phase == v1alpha1.PhaseFailed {
		news.Stalled = reason
	}
	if next.Phase == v1alpha1.PhaseReady && memory.awaitsFirstReady {
		news.Start, news.TimeToReady, memory.awaitsFirstReady = "cold", s.Now.Sub(memory.FirstSeen), false
		if next.Pool != "" {
			news.Start = "warm"
		}
	}
	if m.Secret != nil && memory.measured != m.Secret.Applied.Delivery && (reason == v1alpha1.ReasonReady || reason == v1alpha1.ReasonBootstrapFailed) {
		memory.measured = m.Secret.Applied.Delivery
		news.Steps = stepsOfLastDelivery(m.Secret, next.Steps)
	}
	return news, memory
}

func stepsOfLastDelivery(secret *Secret, steps []v1alpha1.StepStatus) (ran []v1alpha1.StepStatus) {
	for _, run := range secret.Applied.Runs {
		for _, step := range steps {
			if run.Since == secret.Applied.Delivery && step.Run == run.Index && step.Duration != nil {
				ran = append(ran, step)
			}
		}
	}
	return ran
}

func diskEvents(before, next v1alpha1.SandboxStatus, persistent bool) (events []Event) {
	if next.Replaces != before.Replaces && next.Replaces != "" {
		events = append(events, Event{corev1.EventTypeNormal, v1alpha1.ReasonReplacing, "VM " + next.VirtualMachine + " replaces VM " + next.Replaces + ", whose root is discarded"})
	}
	if persistent && before.VirtualMachineUID != "" && next.VirtualMachine == before.VirtualMachine && next.VirtualMachineUID != before.VirtualMachineUID {
		events = append(events, Event{
			corev1.EventTypeWarning, v1alpha1.ReasonDiskReset, "VM " + next.VirtualMachine + " was deleted, and its root disk with it: the disk was reset",
		})
	}
	if next.Restarts > before.Restarts {
		reason := v1alpha1.ReasonDiskReset
		if persistent {
			reason = "InstanceReplaced"
		}
		events = append(events, Event{corev1.EventTypeWarning, reason, "VM " + next.VirtualMachine + ": " + status.Replaced(next, persistent)})
	}
	return events
}

func outcomeEvents(before, next v1alpha1.SandboxStatus, halted bool) []Event {
	switch reason := status.SettledReason(next); {
	case reason == status.SettledReason(before):
	case next.Phase == v1alpha1.PhaseFailed:
		return []Event{{corev1.EventTypeWarning, reason, status.Headline(next)}}
	case reason != "":
		return []Event{{corev1.EventTypeNormal, reason, status.Headline(next)}}
	case before.Phase == v1alpha1.PhaseReady && before.ObservedGeneration == next.ObservedGeneration && before.Update.Count == next.Update.Count && !halted:
		return []Event{{corev1.EventTypeWarning, "ReadyLost", status.Headline(next)}}
	}
	return nil
}

func warningEvents(before, next v1alpha1.SandboxStatus) (events []Event) {
	for _, warning := range next.Warnings {
		if !slices.Contains(before.Warnings, warning) {
			events = append(events, Event{corev1.EventTypeWarning, "Warning", warning})
		}
	}
	return events
}
