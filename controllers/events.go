package controllers

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/metrics"
	"sandbar.dev/sandbar/internal/status"
)

const (
	normal  = corev1.EventTypeNormal
	warning = corev1.EventTypeWarning
)

// announce turns a status that was written into events, a log line and metrics.
func (p *pass) announce(ctx context.Context, before, next v1alpha1.SandboxStatus) {
	persistent := p.spec.Machine.Disk != nil
	if persistent && before.VirtualMachineUID != "" && next.VirtualMachineUID != before.VirtualMachineUID {
		p.event(warning, v1alpha1.ReasonDiskReset, "VM "+next.VirtualMachine+" was deleted, and its root disk with it: the disk was reset")
	}
	if next.Restarts > before.Restarts {
		reason := v1alpha1.ReasonDiskReset
		if persistent {
			reason = "InstanceReplaced"
		}
		p.event(warning, reason, "VM "+next.VirtualMachine+": "+status.Replaced(next.Restarts, persistent))
	}
	settled := meta.FindStatusCondition(next.Conditions, v1alpha1.ConditionSettled)
	edited := before.ObservedGeneration != next.ObservedGeneration
	switch reason := outcome(next); {
	case reason == outcome(before):
		return
	case reason == "":
		if before.Phase == v1alpha1.PhaseReady && !edited && !p.halted {
			p.event(warning, "ReadyLost", settled.Message)
		}
		return
	case next.Phase == v1alpha1.PhaseFailed:
		metrics.Failures.WithLabelValues(reason).Inc()
		p.event(warning, reason, settled.Message)
	default:
		p.event(normal, reason, settled.Message)
	}
	log.FromContext(ctx).Info("settled", "reason", settled.Reason, "generation", next.ObservedGeneration)
	p.measure(next)
}

func (p *pass) event(kind, reason, message string) {
	if p.history.events.Allow() {
		p.events.Eventf(p.sandbox, nil, kind, reason, "Reconcile", "%s", message)
	}
}

func (p *pass) measure(next v1alpha1.SandboxStatus) {
	if next.Phase == v1alpha1.PhaseReady && p.history.awaitsFirstReady {
		p.history.awaitsFirstReady = false
		start := "cold"
		if next.Pool != "" {
			start = "warm"
		}
		metrics.TimeToReady.WithLabelValues(start).Observe(time.Since(p.history.seen).Seconds())
	}
	// A run's steps count once, when the delivery that changed it has ended.
	if p.record == nil || p.history.measured == p.record.pinned.Delivery ||
		!slices.Contains([]string{v1alpha1.ReasonReady, v1alpha1.ReasonBootstrapFailed}, outcome(next)) {
		return
	}
	p.history.measured = p.record.pinned.Delivery
	for _, run := range p.record.pinned.Runs {
		for _, step := range next.Steps {
			if run.Since == p.record.pinned.Delivery && step.Run == run.Index && step.Duration != nil {
				metrics.StepDuration.WithLabelValues(string(step.State)).Observe(step.Duration.Seconds())
			}
		}
	}
}
