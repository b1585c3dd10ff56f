// Package statusrules holds what is true of every status that a Sandbox ever has.
package statusrules

import (
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// check collects the rules that one status breaks.
type check struct {
	v1alpha1.SandboxStatus
	broken []string
}

func (c *check) require(holds bool, rule string) {
	if !holds {
		c.broken = append(c.broken, rule)
	}
}

func (c *check) is(kind string) bool { return meta.IsStatusConditionTrue(c.Conditions, kind) }

func (c *check) says(kind, reason string) bool {
	return c.is(kind) && meta.FindStatusCondition(c.Conditions, kind).Reason == reason
}

func (c *check) halted() bool {
	return c.Phase == v1alpha1.PhaseStopped || c.Phase == v1alpha1.PhaseExpired
}

// Broken lists the rules that the status breaks.
func Broken(s *v1alpha1.Sandbox) []string {
	if s.Status.ObservedGeneration <= 0 && len(s.Status.Conditions) == 0 {
		return nil
	}
	c := &check{SandboxStatus: s.Status}
	c.require(c.ObservedGeneration <= s.Generation, "the status is not ahead of the spec")
	c.require(c.ObservedGeneration != s.Generation || (c.Job == nil) == (s.Spec.Job == nil), "the status has a job when the spec has")
	c.require(!c.is(v1alpha1.ConditionReconciling) || !c.is(v1alpha1.ConditionStalled), "never Reconciling with Stalled")
	c.require(c.is(v1alpha1.ConditionReconciling) != c.is(v1alpha1.ConditionSettled), "Reconciling until Settled")
	c.machine()
	c.conditions()
	if c.Job == nil {
		c.withoutJob()
	} else {
		c.withJob()
	}
	return c.broken
}

func (c *check) machine() {
	ready := c.is(v1alpha1.ConditionReady)
	c.require(ready == (c.Phase == v1alpha1.PhaseReady), "the phase is Ready when the condition is")
	c.require(c.halted() == (meta.FindStatusCondition(c.Conditions, v1alpha1.ConditionReady) == nil), "Ready is absent when Stopped or Expired, and only then")
	c.require(!ready || c.is(v1alpha1.ConditionMachineRunning), "Ready needs a running machine")
	c.require(!ready || c.Readiness == nil || c.Readiness.State != "failed", "a guest that says failed is never Ready")
}

func (c *check) conditions() {
	onlyTrue := []string{v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled, v1alpha1.ConditionComplete, v1alpha1.ConditionFailed}
	for _, one := range c.Conditions {
		c.require(one.ObservedGeneration == c.ObservedGeneration, one.Type+" is stamped with the generation")
		c.require(one.Reason != "" && one.Message != "", one.Type+" says why")
		c.require(!strings.ContainsFunc(one.Message, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }), one.Type+" has no control characters")
		c.require(one.Status == metav1.ConditionTrue || !slices.Contains(onlyTrue, one.Type), one.Type+" is present only when True")
	}
}

func (c *check) withoutJob() {
	ready, stalled := c.is(v1alpha1.ConditionReady), c.is(v1alpha1.ConditionStalled)
	c.require(!ready || !stalled, "never Ready with Stalled")
	c.require(c.is(v1alpha1.ConditionSettled) == (ready || stalled || c.halted()), "Settled means Ready, Stalled, Stopped or Expired")
	c.require(stalled == (c.Phase == v1alpha1.PhaseFailed), "the phase is Failed when Stalled")
	c.require(!c.is(v1alpha1.ConditionComplete) && !c.is(v1alpha1.ConditionFailed), "Complete and Failed need a job")
}

// withJob is why kstatus, which is green with neither Reconciling nor Stalled, is so only for a job that is Complete.
func (c *check) withJob() {
	job, complete, failed := c.Job, c.is(v1alpha1.ConditionComplete), c.is(v1alpha1.ConditionFailed)
	ended := job.State == v1alpha1.JobComplete || job.State == v1alpha1.JobFailed
	c.require(complete == (job.State == v1alpha1.JobComplete), "Complete is True when the job is")
	c.require(!complete || !failed, "never Complete with Failed")
	c.require(failed == c.is(v1alpha1.ConditionStalled), "Failed and Stalled go together")
	c.require(c.is(v1alpha1.ConditionSettled) == (complete || failed), "with a job, Settled means Complete or Failed")
	c.require(ended == (job.FinishedAt != nil), "a job has finishedAt once it has a verdict")
	c.require(complete == (job.ExitCode != nil && *job.ExitCode == 0), "the exit code is 0 when the job is Complete, and only then")
	switch job.State {
	case v1alpha1.JobPending:
		c.require(job.StartedAt == nil, "a Pending job has no startedAt")
		c.require(c.Phase != v1alpha1.PhaseFailed || failed, "what stalls a Sandbox before its job sets Failed")
		c.require(!failed || !c.is(v1alpha1.ConditionReady), "Failed clears with what stalled the Sandbox before its job")
	case v1alpha1.JobRunning:
		c.require(c.says(v1alpha1.ConditionReconciling, v1alpha1.ReasonJobRunning), "a job that runs is Reconciling with JobRunning")
	case v1alpha1.JobFailed:
		reasons := []string{v1alpha1.ReasonJobFailed, v1alpha1.ReasonJobTimeout, v1alpha1.ReasonJobInterrupted}
		c.require(slices.Contains(reasons, job.Reason) && c.says(v1alpha1.ConditionStalled, job.Reason), "a failed job is Stalled with its reason")
	default:
		c.require(complete, "the job's state is one of the four")
	}
}
