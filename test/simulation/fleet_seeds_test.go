package simulation

import (
	"context"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func TestSimulationOfUpdates(t *testing.T) {
	t.Parallel()
	tally := runSeeds(t, 4, "updates", simulateFleet)
	wanted := []string{
		"checks of Ready", "checks of a template's Ready", "checks of the budget", "checks of a window", "checks of a dependency", "checks of Outdated",
		"replacements", "replacements of a VM with no root to lose", "refused edits", "lost watches", "crashes at a write", "late writes", "second leaders",
	}
	for _, op := range fleetOperations {
		wanted = append(wanted, op.name)
	}
	for _, name := range wanted {
		if tally[name] == 0 {
			t.Errorf("there were no %s", name)
		}
	}
}

// misread is a cache that changes each Sandbox that it is asked for by name.
type misread struct {
	store
	change func(*v1alpha1.Sandbox)
}

func (m misread) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	err := m.store.Get(ctx, key, into)
	if sandbox, is := into.(*v1alpha1.Sandbox); is && err == nil {
		m.change(sandbox)
	}
	return err
}

func misreading(change func(*v1alpha1.Sandbox)) func(*world) {
	return func(w *world) { w.configure = func(p *process) { p.manager.Cache = misread{p.cache, change} } }
}

func forging(change func(*world, *v1alpha1.SandboxTemplateStatus)) func(*world) {
	return func(w *world) {
		w.intercept = func(_ *process, r *request) error {
			if template, is := r.object.(*v1alpha1.SandboxTemplate); is {
				change(w, &template.Status)
			}
			return nil
		}
	}
}

func giveAllTurns(w *world, status *v1alpha1.SandboxTemplateStatus) {
	if rollout := status.Rollout; rollout != nil && len(rollout.Updating) > 0 {
		for _, sandbox := range w.api.all("Sandbox") {
			rollout.Updating = append(rollout.Updating, v1alpha1.UpdatingFollower{Name: sandbox.GetName(), Sources: rollout.Updating[0].Sources})
		}
	}
}

func dropOutdated(w *world) {
	w.intercept = func(_ *process, r *request) error {
		if sandbox, is := r.object.(*v1alpha1.Sandbox); is {
			meta.RemoveStatusCondition(&sandbox.Status.Conditions, v1alpha1.ConditionOutdated)
		}
		return nil
	}
}

// hiding has a manager find no such part of a VM that is replaced.
func hiding(kinds ...string) func(*world) {
	return func(w *world) {
		w.intercept = func(_ *process, r *request) error {
			replaced := slices.ContainsFunc(w.api.all("Sandbox"), func(s client.Object) bool { return s.(*v1alpha1.Sandbox).Status.Replaces == r.name })
			if r.verb == "get" && slices.Contains(kinds, r.kind) && replaced {
				return apierrors.NewNotFound(schema.GroupResource{Resource: r.kind}, r.name)
			}
			return nil
		}
	}
}

func TestDeliberateFaultsOfUpdatesAreCaught(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		fault func(*world)
		want  string
	}{
		"all get a turn with the canary": {forging(giveAllTurns), "second canary"},
		"all get a turn after the canary": {forging(func(w *world, status *v1alpha1.SandboxTemplateStatus) {
			if status.Rollout != nil && status.Rollout.Proven != "" {
				giveAllTurns(w, status)
			}
		}), "over budget"},
		"a template is always Ready": {forging(func(_ *world, status *v1alpha1.SandboxTemplateStatus) {
			meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue})
		}), "false Ready: template"},
		"any recipe passes for the current one": {func(w *world) { w.configure = func(p *process) { p.manager.Poller = gullible{p.poller} } }, "false Ready: box"},
		"no one gets a turn":                    {forging(func(_ *world, status *v1alpha1.SandboxTemplateStatus) { status.Rollout = nil }), "never follows"},
		"a replaced VM passes for gone":         {hiding("VirtualMachine", "VirtualMachineInstance"), "two guests"},
		"every Sandbox may be replaced":         {misreading(func(s *v1alpha1.Sandbox) { s.Spec.Updates.Replace = v1alpha1.ReplaceIfNeeded }), "discarded root"},
		"every Sandbox follows":                 {misreading(func(s *v1alpha1.Sandbox) { s.Spec.Updates.Sources = v1alpha1.SourcesFollow }), "not Pinned"},
		"dependsOn is ignored":                  {misreading(func(s *v1alpha1.Sandbox) { s.Spec.DependsOn = nil }), "early steps"},
		"Outdated is never written":             {dropOutdated, "Outdated is missing"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectCaught(t, simulateFleet, test.fault, test.want)
		})
	}
}
