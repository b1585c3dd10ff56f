package sandbox

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/controllers/shared"
	"sandbar.dev/sandbar/internal/plan"
	"sandbar.dev/sandbar/internal/problem"
)

// gatherUpdates reads what can change a Sandbox with no edit of its spec. At rest it makes no request.
func (r *Reconciler) gatherUpdates(ctx context.Context, s *plan.Sandbox) {
	var noBaseline *problem.Problem
	if s.NeedsBaseline() && s.Secret.Object.Content != nil {
		noBaseline = r.gatherBaseline(ctx, s)
	}
	if used, compares := s.Watched(); compares {
		watcher := shared.Watcher{Kind: shared.SandboxWatcher, NamespacedName: client.ObjectKeyFromObject(s.Object)}
		fresh := s.EndsWindow() && s.Fingerprints == nil
		if s.Fingerprints, s.Unreadable = r.manager.Fingerprints(ctx, watcher, s.Object.Spec.TemplateRef, used, fresh); noBaseline != nil {
			s.Unreadable = noBaseline
		}
		s.Turn = r.turn(ctx, s.Object)
	}
	if s.Traces.Absent() && s.NeedsTraces() {
		s.Traces = r.manager.Traces(ctx, s.Bound())
	}
	if s.Dependencies == nil && len(s.Object.Spec.DependsOn) > 0 {
		r.gatherDependencies(ctx, s)
	}
}

// retime is for after the sources were read, which may have outlasted a window. Its last look is then still to come.
func (r *Reconciler) retime(s *plan.Sandbox) {
	ended := s.EndsWindow()
	if s.Now = r.manager.Clock.Now(); s.EndsWindow() && !ended {
		s.Fingerprints = nil
	}
}

func (r *Reconciler) gatherBaseline(ctx context.Context, s *plan.Sandbox) *problem.Problem {
	content, sources := s.Secret.Object.Content, r.manager.Sources(s.Object.Namespace)
	if sources.ReadValues(ctx, content.Applied.Spec(s.Object).RecipeReferences()); sources.Problem.HasClass(problem.Transient) {
		return sources.Problem
	}
	var certain bool
	if s.Baseline, certain = content.Baseline(s.Object, sources.Values); certain {
		s.Memory.Baseline = s.Baseline
	}
	return nil
}

func (r *Reconciler) turn(ctx context.Context, sandbox *v1alpha1.Sandbox) *v1alpha1.UpdatingFollower {
	if !plan.IsFollower(sandbox) {
		return nil
	}
	key := types.NamespacedName{Namespace: sandbox.Namespace, Name: sandbox.Spec.TemplateRef.Name}
	template := shared.Get[v1alpha1.SandboxTemplate](ctx, r.manager.Cache, key).Object
	if template == nil || template.Status.Rollout == nil {
		return nil
	}
	turns := template.Status.Rollout.Updating
	if at := slices.IndexFunc(turns, func(turn v1alpha1.UpdatingFollower) bool { return turn.Name == sandbox.Name }); at >= 0 {
		return &turns[at]
	}
	return nil
}

// gatherDependencies reads from the cache, which has started and so does not fail.
func (r *Reconciler) gatherDependencies(ctx context.Context, s *plan.Sandbox) {
	s.Dependencies = map[string]plan.Dependency{}
	names, indirect := plan.DependsOn(s.Object), s.NeedsIndirectDependencies()
	for i, direct := 0, len(names); i < len(names); i++ {
		key := types.NamespacedName{Namespace: s.Object.Namespace, Name: names[i]}
		if _, seen := s.Dependencies[key.Name]; seen {
			continue
		}
		dependency := plan.Dependency{Sandbox: shared.Get[v1alpha1.Sandbox](ctx, r.manager.Cache, key).Object}
		if i < direct {
			if dependency.Service = shared.Get[corev1.Service](ctx, r.manager.Cache, key); s.NeedsLiveService(dependency) {
				dependency.Service = shared.Get[corev1.Service](ctx, r.manager.Live, key)
			}
		}
		if s.Dependencies[key.Name] = dependency; indirect {
			names = append(names, plan.DependsOn(dependency.Sandbox)...)
		}
	}
}
