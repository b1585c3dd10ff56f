package plan

import (
	"slices"

	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/status"
)

// comparison holds a Sandbox's VM against its sources. The Sandbox's plan and its template's both go by it.
type comparison struct {
	sandbox *v1alpha1.Sandbox
	applied *machine.Applied
	sources machine.Fingerprints
	// neverStarted is set when a new VM would discard nothing.
	neverStarted bool
}

// mayReplace goes by a template's setting only if the template still has it.
func (c comparison) mayReplace() bool {
	if own := ptr.Deref(c.sandbox.Spec.Updates, v1alpha1.Updates{}).Replace; c.neverStarted || own != "" {
		return c.neverStarted || own == v1alpha1.ReplaceIfNeeded
	}
	spec, template := c.applied.Spec(c.sandbox), c.sources.Template(c.sandbox.Spec.TemplateRef)
	return spec.Replace == v1alpha1.ReplaceIfNeeded && spec.Machine.Disk == nil &&
		template != nil && ptr.Deref(template.Spec.Updates, v1alpha1.Updates{}).Replace == v1alpha1.ReplaceIfNeeded
}

// split parts the differences that can be taken up from those that cannot. Before a guest has run, a new size gets a
// new VM, since the import may have failed for want of room.
func (c comparison) split(differences []machine.Difference) (allowed, forbidden []machine.Difference) {
	replaces := c.neverStarted || slices.ContainsFunc(differences, needs(machine.NeedsNewVM)) && c.mayReplace()
	for _, difference := range differences {
		if difference.Needs == machine.NeedsResize && !c.neverStarted {
			difference.Needs = machine.NeedsSpec
		}
		if difference.Needs < machine.NeedsNewVM || replaces {
			allowed = append(allowed, difference)
		} else {
			forbidden = append(forbidden, difference)
		}
	}
	return allowed, forbidden
}

func (c comparison) differences() (allowed, forbidden []machine.Difference) {
	return c.split(c.applied.Differences(c.sandbox, c.sources))
}

func needs(need machine.Need) func(machine.Difference) bool {
	return func(d machine.Difference) bool { return d.Needs == need }
}

func needsVM(d machine.Difference) bool    { return d.Needs >= machine.NeedsNewVM }
func ofTemplate(d machine.Difference) bool { return d.OfTemplate }

func isFailing(stored v1alpha1.SandboxStatus) bool {
	return stored.Phase == v1alpha1.PhaseFailed || stored.Update.Refused != "" || status.ReadyReason(stored) == v1alpha1.ReasonProbeFailed
}

// skipsTheQueue reports whether a follower has nothing that a rollout could break. One that the rollout has already
// taken keeps its place, unless it fails.
func skipsTheQueue(stored v1alpha1.SandboxStatus, taken bool) bool {
	return isFailing(stored) || !taken && (stored.NeverStarted || stored.Phase == v1alpha1.PhaseWaitingForDependency)
}
