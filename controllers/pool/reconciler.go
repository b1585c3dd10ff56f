// Package pool reconciles SandboxPools: it gathers a snapshot, has internal/plan decide, applies that, and reports.
package pool

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/controllers/shared"
	"sandbar.dev/sandbar/internal/plan"
)

// Reconciler reconciles SandboxPools.
type Reconciler struct {
	manager  *shared.Manager
	memories shared.Map[plan.PoolMemory]
}

// New returns a Reconciler.
func New(manager *shared.Manager) *Reconciler { return &Reconciler{manager: manager} }

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	cached, memory := shared.Get[v1alpha1.SandboxPool](ctx, r.manager.Cache, key), r.memories.Get(key)
	switch pool := cached.Object; {
	case cached.Problem != nil:
		return reconcile.Result{}, cached.Problem
	case pool == nil || pool.DeletionTimestamp != nil:
		r.manager.Spares.Remove(key)
		r.manager.Unwatch(shared.Watcher{Kind: shared.PoolWatcher, NamespacedName: key})
		r.memories.Delete(key)
		return shared.Result(r.reportOrphans(ctx, key))
	case pool.UID != memory.UID:
		r.manager.Spares.Remove(key)
		memory = plan.PoolMemory{UID: pool.UID}
	case shared.Older(pool.ResourceVersion, memory.Written): // a pool's own status does not wake it
		return reconcile.Result{RequeueAfter: plan.MinRetry}, nil
	}
	snapshot := r.gather(ctx, cached.Object, memory)
	planned := snapshot.Plan()
	result := r.apply(ctx, snapshot, planned)
	return shared.Result(r.report(ctx, snapshot, planned, result))
}

// Wrote reports whether this version of a pool is no later than the last status that this manager gave it.
func (r *Reconciler) Wrote(pool *v1alpha1.SandboxPool) bool {
	written := r.memories.Get(client.ObjectKeyFromObject(pool)).Written
	return pool.ResourceVersion == written || shared.Older(pool.ResourceVersion, written)
}
