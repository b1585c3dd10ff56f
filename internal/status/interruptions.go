package status

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
)

// maxInterruptions is how many instances in a row may end in one step. KubeVirt would start a guest that powers
// itself off for ever, and on a fresh root nothing remembers that the step has run.
const maxInterruptions = 3

// Position is the step that an instance was last seen in, if its set-up had yet to end.
type Position struct {
	Generation int64
	// Instance is "" for no position. A Step with no name stands for the user-data.
	Instance string
	Step
	// unreadySince is that of the status beside which it was seen.
	unreadySince int64
}

// unreadySince is when Ready was lost, or 0. It tells whether another manager has seen an instance get through since.
func unreadySince(status v1alpha1.SandboxStatus) int64 {
	if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); ready != nil && status.Phase != v1alpha1.PhaseReady {
		return ready.LastTransitionTime.Unix()
	}
	return 0
}

// PositionIn returns the position that a stored status shows.
func PositionIn(status v1alpha1.SandboxStatus) Position {
	for _, step := range status.Steps {
		if step.State == v1alpha1.StepRunning {
			return Position{status.ObservedGeneration, status.Instance, Step{step.Run, step.Name}, unreadySince(status)}
		}
	}
	return Position{}
}

// NextPosition returns the Position for the next observation.
func (o Observation) NextPosition() Position {
	said := o.Guest.LastWords
	if o.Guest.Agent == Up {
		said = &o.Guest.Status
	}
	switch {
	case o.Lifetime.Halted():
		return Position{}
	case said == nil || !o.Machine.Running:
		return o.Position
	}
	here := Position{Generation: o.Generation, Instance: o.Machine.Instance, unreadySince: unreadySince(o.Previous)}
	switch journal := said.Recipe; {
	case journal == nil || journal.Delivery == 0:
		if o.Goal.HasUserData && o.Goal.Mode == v1alpha1.AgentManaged && (said.ShutdownPending || said.Stopping && !said.CloudInit.Done) {
			return here
		}
	case journal.Delivery == o.Goal.Delivery && journal.State != agent.StateReady && journal.State != agent.StateFailed:
		// A step whose last command is poweroff has ended well by the time that the guest is off.
		for _, step := range slices.Backward(o.Goal.Steps) {
			if state := recorded(journal, step).State; state != "" && state != agent.StepPending {
				here.Step = step
				return here
			}
		}
	}
	// In a shutdown, the step that was cut off is pending again.
	if said.Stopping && o.Position.Instance == here.Instance {
		return o.Position
	}
	return Position{}
}

// IsInterrupted reports whether a status says that the VM is to stay halted for as long as the spec is of this generation.
func IsInterrupted(status v1alpha1.SandboxStatus, generation int64) bool {
	return status.ObservedGeneration == generation && status.Interruptions != nil && status.Interruptions.Count >= maxInterruptions
}

func (o Observation) interruptions() *v1alpha1.Interruptions {
	before, at := o.Previous.Interruptions, o.Position
	if o.Previous.ObservedGeneration != o.Generation || o.Lifetime.Halted() {
		return nil
	}
	// Another manager may have counted an instance that the status has moved on from.
	ended := at.Instance != "" && at.Instance == o.Previous.Instance && at.Generation == o.Generation && o.Machine.UID != "" && o.Machine.Instance != at.Instance
	gotThrough := at.unreadySince != 0 && at.unreadySince != unreadySince(o.Previous)
	if !ended || gotThrough || before != nil && (before.Instance == at.Instance || before.Count >= maxInterruptions) {
		return before
	}
	next := &v1alpha1.Interruptions{Run: at.Run, Step: at.Name, Count: 1, Instance: at.Instance}
	if before != nil && before.Run == next.Run && before.Step == next.Step {
		next.Count += before.Count
	}
	return next
}

func judgeInterruptions(i v1alpha1.Interruptions) verdict {
	const what = "%d instances in a row ended in %s, as when that powers the guest off or crashes it, so the VM is halted: "
	if i.Step == "" {
		return fail(v1alpha1.ReasonUserDataFailed, fmt.Sprintf(what+"create the Sandbox again with other user-data, or run kubectl sandbox retry", i.Count, "the user-data"))
	}
	step := fmt.Sprintf("step %q", i.Step)
	if i.Run == 0 {
		step = "template " + step
	}
	return fail(v1alpha1.ReasonBootstrapFailed, fmt.Sprintf(what+"edit the step, or run kubectl sandbox retry", i.Count, step))
}

// showInterruptions ends the count once an instance has got through, and marks the step that has failed by it.
func (o Observation) showInterruptions(status *v1alpha1.SandboxStatus, v verdict) {
	if !IsInterrupted(*status, o.Generation) {
		if v.outcome == ready && o.Guest.Status.UserDataRan && o.NextPosition().Instance == "" {
			status.Interruptions = nil
		}
		return
	}
	i := status.Interruptions
	status.Steps, status.Progress = o.steps(nil)
	if at := slices.Index(o.Goal.Steps, Step{i.Run, i.Step}); at >= 0 && at < len(status.Steps) {
		status.Steps[at].State = v1alpha1.StepFailed
	}
	status.Readiness = &v1alpha1.GuestReadiness{State: agent.StateFailed, Phase: i.Step}
}
