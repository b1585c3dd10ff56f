// Package template reconciles SandboxTemplates: it gathers their followers, has internal/plan decide whose turn it is,
// and writes that to the status. Each follower then updates itself.
package template

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/controllers/shared"
	"sandbar.dev/sandbar/internal/plan"
	"sandbar.dev/sandbar/internal/problem"
)

// Reconciler reconciles SandboxTemplates.
type Reconciler struct {
	manager  *shared.Manager
	memories shared.Map[memory]
}

type memory struct {
	lookedAt time.Time
	// written is the resourceVersion of the last status, which the cache may not show yet.
	written string
}

// New returns a Reconciler.
func New(manager *shared.Manager) *Reconciler { return &Reconciler{manager: manager} }

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	cached, last := shared.Get[v1alpha1.SandboxTemplate](ctx, r.manager.Cache, key), r.memories.Get(key)
	switch early := plan.TemplateInterval - r.manager.Clock.Since(last.lookedAt); {
	case cached.Problem != nil:
		return reconcile.Result{}, cached.Problem
	case cached.Object == nil:
		r.manager.Unwatch(watcher(key))
		r.memories.Delete(key)
		return reconcile.Result{}, nil
	case early > 0, shared.Older(cached.Object.ResourceVersion, last.written):
		return reconcile.Result{RequeueAfter: max(early, plan.MinRetry)}, nil
	}
	snapshot := r.gather(ctx, cached.Object)
	planned := snapshot.Plan()
	var result plan.Result
	r.manager.Apply(ctx, &result, planned.Status...)
	for _, write := range result.Done {
		last.written = write.Object.GetResourceVersion()
		r.manager.Record(ctx, cached.Object, planned.Events...)
	}
	if snapshot.IsFollowed() {
		r.memories.Set(key, memory{r.manager.Clock.Now(), last.written})
	}
	return shared.Result(planned.Requeue.With(result))
}

func watcher(key types.NamespacedName) shared.Watcher {
	return shared.Watcher{Kind: shared.TemplateWatcher, NamespacedName: key}
}

func (r *Reconciler) gather(ctx context.Context, template *v1alpha1.SandboxTemplate) plan.Template {
	t := plan.Template{Now: r.manager.Clock.Now(), Object: template}
	var sandboxes v1alpha1.SandboxList
	t.Unreadable = shared.List(ctx, r.manager.Cache, &sandboxes,
		client.InNamespace(template.Namespace), client.MatchingFields{shared.ByFollowed: template.Name}, client.UnsafeDisableDeepCopy)
	for i := range sandboxes.Items {
		follower := plan.FollowerSnapshot{Object: &sandboxes.Items[i]}
		if r.manager.Reconciling.Get(client.ObjectKeyFromObject(follower.Object)) {
			t.Reconciling = append(t.Reconciling, follower.Object.Name)
		}
		if name := follower.Object.Status.VirtualMachine; name != "" && t.Unreadable == nil {
			secret := r.manager.Secret(ctx, types.NamespacedName{Namespace: template.Namespace, Name: name})
			if t.Unreadable = secret.Problem; secret.Object != nil {
				follower.Secret = secret.Object.WithoutContent()
			} else if secret.Absent() && follower.Object.Status.VirtualMachineUID != "" {
				t.Unreadable = r.doubtBinding(ctx, follower.Object)
			}
		}
		t.Followers = append(t.Followers, follower)
	}
	slices.SortFunc(t.Followers, func(a, b plan.FollowerSnapshot) int { return cmp.Compare(a.Object.Name, b.Object.Name) })
	if t.IsFollowed() && t.Unreadable == nil {
		t.Fingerprints, t.Unreadable = r.manager.Fingerprints(ctx, watcher(client.ObjectKeyFromObject(template)), &v1alpha1.LocalRef{Name: template.Name}, nil, false)
	}
	return t
}

// doubtBinding is for a follower whose Secret is gone. If its VM was replaced, the status in the cache is about the old one.
func (r *Reconciler) doubtBinding(ctx context.Context, cached *v1alpha1.Sandbox) *problem.Problem {
	latest := shared.Get[v1alpha1.Sandbox](ctx, r.manager.Live, client.ObjectKeyFromObject(cached))
	if latest.Object != nil && latest.Object.Status.VirtualMachine == cached.Status.VirtualMachine {
		return nil
	}
	return cmp.Or(latest.Problem, problem.Stale("Sandbox %s has been deleted, or its VM replaced", cached.Name))
}
