package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// maxNamed is how many followers a message names.
const maxNamed = 3

// TemplateObservation is all that decides a template's status.
type TemplateObservation struct {
	Generation int64
	Previous   v1alpha1.SandboxTemplateStatus
	Rollout    *v1alpha1.RolloutStatus

	Followers, Updated int32
	// These name followers that run: those that are updating, that wait for their turn, and that need a new VM.
	Updating, Waiting, Unreplaced []string
	// Failed is the follower that shows the sources to be broken, if one does. It is nil if that has since been
	// stopped or deleted.
	Failed     *v1alpha1.Sandbox
	FailedName string
}

// ComputeTemplate returns a template's status.
func ComputeTemplate(o TemplateObservation, now time.Time) v1alpha1.SandboxTemplateStatus {
	return v1alpha1.SandboxTemplateStatus{
		ObservedGeneration: o.Generation, Followers: o.Followers, UpdatedFollowers: o.Updated, Rollout: o.Rollout,
		Conditions: date(summary(o.judge()), o.Previous.Conditions, o.Generation, now),
	}
}

func (o TemplateObservation) judge() verdict {
	message := fmt.Sprintf("%d of %d followers are updated", o.Updated, o.Followers)
	switch {
	case o.Failed != nil:
		return fail(v1alpha1.ReasonRolloutFailed, cut(Failure(o.Failed), maxDetails))
	case o.FailedName != "":
		return fail(v1alpha1.ReasonRolloutFailed, fmt.Sprintf("Sandbox %q has stalled on these sources, and has since been stopped or deleted: "+
			"revert or mend the edit; any edit of the template lets the rollout try another follower", o.FailedName))
	case len(o.Updating) > 0:
		return verdict{outcome: waiting, reason: v1alpha1.ReasonRollingOut, message: message + "; updating: " + someOf(o.Updating)}
	case len(o.Waiting) > 0:
		return verdict{outcome: waiting, reason: v1alpha1.ReasonRollingOut, message: message + "; next: " + someOf(o.Waiting)}
	case len(o.Unreplaced) > 0:
		return verdict{outcome: waiting, reason: v1alpha1.ReasonReplacementRequired,
			message: message + "; these need a new VM, and the condition Outdated of each says what allows one: " + someOf(o.Unreplaced)}
	}
	return succeed(message)
}

// Failure names a Sandbox that is Stalled, or would be but for its job, and says why.
func Failure(sandbox *v1alpha1.Sandbox) string {
	conditions := sandbox.Status.Conditions
	stalled := cmp.Or(meta.FindStatusCondition(conditions, v1alpha1.ConditionStalled), meta.FindStatusCondition(conditions, v1alpha1.ConditionReady))
	return fmt.Sprintf("Sandbox %q has stalled (%s): %s", sandbox.Name, stalled.Reason, stalled.Message)
}

func someOf(names []string) string {
	if more := len(names) - maxNamed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), more)
	}
	return strings.Join(names, ", ")
}
