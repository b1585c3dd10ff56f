package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/status"
)

func (a *audit) allSandboxes() (sandboxes []*v1alpha1.Sandbox) {
	for _, object := range a.api.all("Sandbox") {
		sandboxes = append(sandboxes, object.(*v1alpha1.Sandbox))
	}
	return sandboxes
}

// checkAtRest is for a namespace, without pools, in which every deadline has passed.
func (a *audit) checkAtRest() {
	waits := false
	for _, sandbox := range a.allSandboxes() {
		if err := cmp.Or(a.checkOutcome(sandbox), a.checkOutdated(sandbox), a.checkFollower(sandbox)); err != nil {
			a.fail(fmt.Errorf("%s: %w\nit has %+v, and its template %+v\nstatus %+v", sandbox.Name, err, a.vm(sandbox.Status.VirtualMachine).words, a.template(sandbox), sandbox.Status))
		}
		waits = waits || a.lacksSource(sandbox) || isBad(a.vm(sandbox.Status.VirtualMachine).image)
	}
	for _, object := range a.api.all("SandboxTemplate") {
		if err := a.checkTemplate(object.(*v1alpha1.SandboxTemplate)); err != nil {
			a.fail(fmt.Errorf("wrong status: template %s: %w\nstatus %+v", object.GetName(), err, object.(*v1alpha1.SandboxTemplate).Status))
		}
	}
	a.checkLeftovers()
	// Only what no watch brings, a missing source or an import, is looked for again and again.
	writes, reads, reconciles := a.writes(), a.tally["get"]+a.tally["list"], a.tally["reconciles"]
	a.run(time.Minute)
	writes, reads, reconciles = a.writes()-writes, a.tally["get"]+a.tally["list"]-reads, a.tally["reconciles"]-reconciles
	if writes > 0 || !waits && reads+reconciles > 0 || reconciles > 31*len(a.allSandboxes()) {
		a.fail(fmt.Errorf("no rest: a minute took %d writes, %d reads and %d reconciles", writes, reads, reconciles))
	}
}

func (a *audit) lacksSource(sandbox *v1alpha1.Sandbox) bool {
	return a.token() == "" || a.value(sandbox.Name) == "" || isUnbuildable(a.template(sandbox).recipe)
}

func (a *audit) lacksDependency(sandbox *v1alpha1.Sandbox) bool {
	return slices.ContainsFunc(sandbox.Spec.DependsOn, func(ref v1alpha1.LocalRef) bool {
		return !says(get[v1alpha1.Sandbox](a.api.store, ref.Name), v1alpha1.PhaseReady)
	})
}

func (a *audit) isInCycle(sandbox *v1alpha1.Sandbox) bool {
	reached := slices.Clone(sandbox.Spec.DependsOn)
	for i := 0; i < len(reached); i++ {
		if next := get[v1alpha1.Sandbox](a.api.store, reached[i].Name); next != nil && slices.Index(reached, reached[i]) == i {
			reached = append(reached, next.Spec.DependsOn...)
		}
	}
	return slices.Contains(reached, v1alpha1.LocalRef{Name: sandbox.Name})
}

// keepsOldImage reports whether an edit of the image was admitted as a guest started, or has lost its IfNeeded since.
func (a *audit) keepsOldImage(sandbox *v1alpha1.Sandbox) bool {
	image := wordsOf(sandbox.Spec).image
	return image != "" && image != a.vm(sandbox.Status.VirtualMachine).image && !a.mayReplace(sandbox)
}

func (a *audit) mayReplace(sandbox *v1alpha1.Sandbox) bool {
	own := updatesOf(sandbox.Spec.Blueprint).Replace
	persistent := sandbox.Spec.Machine != nil && sandbox.Spec.Machine.Disk != nil
	return sandbox.Status.NeverStarted || own == v1alpha1.ReplaceIfNeeded ||
		own == "" && !persistent && a.template(sandbox).updates.Replace == v1alpha1.ReplaceIfNeeded && a.lastTaken(sandbox).updates.Replace == v1alpha1.ReplaceIfNeeded
}

func (a *audit) lastTaken(sandbox *v1alpha1.Sandbox) generation {
	return a.templates[sandbox.Spec.TemplateRef.Name][max(sandbox.Status.TemplateGeneration, 1)-1]
}

func (a *audit) checkOutcome(sandbox *v1alpha1.Sandbox) error {
	vm, reason := a.vm(sandbox.Status.VirtualMachine), status.SettledReason(sandbox.Status)
	rightly := map[string]bool{
		v1alpha1.ReasonReady:             a.runsItsSecret(sandbox),
		string(v1alpha1.PhaseStopped):    isStopped(sandbox),
		v1alpha1.ReasonBootstrapFailed:   vm.failure() != "",
		v1alpha1.ReasonTimeout:           isBad(vm.image),
		v1alpha1.ReasonReferenceNotFound: a.lacksSource(sandbox) || a.lacksDependency(sandbox),
		v1alpha1.ReasonDependencyFailed:  a.lacksDependency(sandbox),
		v1alpha1.ReasonInvalidSpec:       a.isInCycle(sandbox) || a.keepsOldImage(sandbox),
	}
	if sandbox.Status.ObservedGeneration != sandbox.Generation || !rightly[reason] {
		return fmt.Errorf("never settles: generation %d has no cause to end as %q", sandbox.Generation, reason)
	}
	return nil
}

func (a *audit) runsItsSecret(sandbox *v1alpha1.Sandbox) bool {
	vm, g := a.vm(sandbox.Status.VirtualMachine), a.virt.guests[sandbox.Status.VirtualMachine]
	return g != nil && string(g.instance) == sandbox.Status.Instance && g.journal.Delivery == vm.applied.Delivery && vm.failure() == ""
}

func differs(has, source string) bool { return source != "" && has != source }

// behind says whether a VM lacks an edit of its template's sources that it can take, and one that it cannot.
func (a *audit) behind(sandbox *v1alpha1.Sandbox) (allowed, forbidden bool) {
	vm, template := a.vm(sandbox.Status.VirtualMachine), a.template(sandbox)
	if vm.script == "" {
		return false, false
	}
	image := wordsOf(sandbox.Spec).image == "" && sandbox.Status.Image != word("image", template.image)
	setting := updatesOf(sandbox.Spec.Blueprint).Replace == "" && a.lastTaken(sandbox).updates.Replace != template.updates.Replace
	return vm.recipe != template.recipe || differs(vm.token, a.token()) || setting || image && a.mayReplace(sandbox), image && !a.mayReplace(sandbox)
}

func (a *audit) hasOldAddress(sandbox *v1alpha1.Sandbox) bool {
	vm := a.vm(sandbox.Status.VirtualMachine)
	for name := range vm.applied.Dependencies.Addresses {
		service := get[corev1.Service](a.api.store, name)
		if service != nil && slices.Contains(sandbox.Spec.DependsOn, v1alpha1.LocalRef{Name: name}) && !strings.Contains(vm.script, service.Spec.ClusterIP+" "+name) {
			return true
		}
	}
	return false
}

func (a *audit) checkOutdated(sandbox *v1alpha1.Sandbox) error {
	vm, got := a.vm(sandbox.Status.VirtualMachine), meta.FindStatusCondition(sandbox.Status.Conditions, v1alpha1.ConditionOutdated)
	allowed, forbidden := a.behind(sandbox)
	want := allowed || forbidden || vm.job != "" && differs(vm.value, a.value(sandbox.Name)) || vm.applied.Dependencies != nil && a.hasOldAddress(sandbox)
	switch {
	case got != nil && strings.Contains(got.Message, "sim_"):
		return errors.New("Outdated shows a value")
	case got == nil && want:
		return errors.New("Outdated is missing")
	case got != nil && !want && (vm.job != "" || !strings.Contains(got.Message, "ConfigMap")): // steps that are held have read theirs too
		return errors.New("Outdated has no cause")
	case want:
		a.tally["checks of Outdated"]++
	}
	return nil
}

// checkFollower wants one that runs to be on the current sources, unless it cannot be or the rollout is rightly halted.
func (a *audit) checkFollower(sandbox *v1alpha1.Sandbox) error {
	vm := a.vm(sandbox.Status.VirtualMachine)
	behind, _ := a.behind(sandbox)
	switch {
	case !a.follows(sandbox) || isStopped(sandbox) || a.isStuck(sandbox):
	case !behind && vm.job != "" && differs(vm.value, a.value(sandbox.Name)):
		return errors.New("never follows: it lacks its own ConfigMap")
	case behind && !a.isHalted(sandbox.Spec.TemplateRef.Name):
		return fmt.Errorf("never follows: nothing halts the rollout: %+v", get[v1alpha1.SandboxTemplate](a.api.store, sandbox.Spec.TemplateRef.Name).Status)
	case behind:
		a.tally["checks of a halted rollout"]++
	}
	return nil
}

// isStuck reports whether a Sandbox has a cause to take up nothing.
func (a *audit) isStuck(sandbox *v1alpha1.Sandbox) bool {
	return says(sandbox, v1alpha1.PhaseFailed) && (a.lacksSource(sandbox) || a.lacksDependency(sandbox) || a.isInCycle(sandbox) || a.keepsOldImage(sandbox))
}

// isHalted reports whether a follower has stalled in its turn. To stop or delete that one ends no halt.
func (a *audit) isHalted(template string) bool {
	rollout := get[v1alpha1.SandboxTemplate](a.api.store, template).Status.Rollout
	return rollout != nil && slices.ContainsFunc(rollout.Updating, func(turn v1alpha1.UpdatingFollower) bool {
		sandbox := get[v1alpha1.Sandbox](a.api.store, turn.Name)
		if slices.Contains(a.followersOf(template), sandbox) && !isStopped(sandbox) {
			return says(sandbox, v1alpha1.PhaseFailed)
		}
		return turn.Failed
	})
}

func (a *audit) followersOf(template string) []*v1alpha1.Sandbox {
	return slices.DeleteFunc(a.allSandboxes(), func(s *v1alpha1.Sandbox) bool { return s.Spec.TemplateRef.Name != template || !s.Status.Update.Follows })
}

// survey counts the followers that are on their sources, and says what is so of any that runs.
func (a *audit) survey(followers []*v1alpha1.Sandbox) (current int, lagging, unreplaced, failed bool) {
	for _, sandbox := range followers {
		allowed, forbidden := a.behind(sandbox)
		if !allowed && !forbidden && (sandbox.Status.VirtualMachine != "" || isStopped(sandbox)) {
			current++
		}
		if !isStopped(sandbox) {
			lagging, unreplaced, failed = lagging || allowed, unreplaced || forbidden, failed || says(sandbox, v1alpha1.PhaseFailed)
		}
	}
	return current, lagging, unreplaced, failed
}

func (a *audit) checkTemplate(template *v1alpha1.SandboxTemplate) error {
	stored, followers := template.Status, a.followersOf(template.Name)
	if len(followers) == 0 && stored.ObservedGeneration == 0 {
		return nil
	}
	current, lagging, unreplaced, failed := a.survey(followers)
	reason := meta.FindStatusCondition(stored.Conditions, v1alpha1.ConditionSettled)
	if stored.ObservedGeneration != template.Generation || int(stored.Followers) != len(followers) || int(stored.UpdatedFollowers) > current {
		return fmt.Errorf("generation %d has %d followers, and %d on its sources", template.Generation, len(followers), current)
	}
	if rightly := map[string]bool{
		v1alpha1.ReasonReady:               !lagging && !unreplaced && int(stored.UpdatedFollowers) == current && stored.Rollout == nil,
		v1alpha1.ReasonReplacementRequired: !lagging && unreplaced,
		v1alpha1.ReasonRolloutFailed:       failed || a.isHalted(template.Name),
	}; !rightly[reason.Reason] {
		return fmt.Errorf("it has no cause to end as %s, with %d on its sources, lagging=%t and unreplaced=%t", reason.Reason, current, lagging, unreplaced)
	}
	return nil
}

func (a *audit) checkLeftovers() {
	wanted, guests := sets.New(tokenName, machine.DefaultDenyName), sets.New[string]()
	for _, sandbox := range a.allSandboxes() {
		vm := sandbox.Status.VirtualMachine
		if a.virt.guests[vm] != nil {
			guests.Insert(vm)
		}
		if a.vm(vm).script == "" { // the old VM stays until the new spec has rendered
			vm = sandbox.Status.Replaces
		}
		wanted.Insert(vm, machine.RootDiskName(vm))
	}
	for _, kind := range []string{"Secret", "VirtualMachine", "VirtualMachineInstance", "NetworkPolicy", "DataVolume"} {
		for _, object := range a.api.all(kind) {
			if !wanted.Has(object.GetName()) {
				a.fail(fmt.Errorf("left over: %s %s", kind, object.GetName()))
			}
		}
	}
	// An old VM that stays need not be polled.
	if polled := sets.KeySet(a.running[0].poller.watches); !polled.IsSuperset(guests) || !sets.KeySet(a.virt.guests).IsSuperset(polled) {
		a.fail(fmt.Errorf("leaked or missing polls: %v", sets.List(polled.SymmetricDifference(guests))))
	}
}
