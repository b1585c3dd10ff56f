package pool

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/controllers/shared"
	"sandbar.dev/sandbar/internal/plan"
	"sandbar.dev/sandbar/internal/problem"
)

// apply offers the spares, and makes the plan's writes in its order.
func (r *Reconciler) apply(ctx context.Context, snapshot plan.Pool, planned plan.PoolPlan) plan.PoolResult {
	if planned.Counted {
		offered := shared.Offered{TemplateHash: snapshot.TemplateHash(), Available: planned.Available(), OldAgents: planned.OldAgents()}
		r.manager.Spares.Offer(client.ObjectKeyFromObject(snapshot.Object), offered, snapshot.Names())
	}
	result := plan.PoolResult{SpareFailures: map[string]*problem.Problem{}}
	for _, spare := range planned.Spares {
		var written plan.Result
		r.manager.Apply(ctx, &written, spare.Writes...)
		result.SpareFailures[spare.Name] = written.Failure()
	}
	var deleted plan.Result
	r.manager.Apply(ctx, &deleted, planned.Deletes...)
	for result.Failure = deleted.Failure(); result.Failure == nil && result.Created < planned.Create; {
		if result.Failure = r.createSpare(ctx, snapshot, planned); result.Failure == nil {
			result.Created++
		}
	}
	return result
}

// createSpare builds one Secret at a time, since each can be large.
func (r *Reconciler) createSpare(ctx context.Context, snapshot plan.Pool, planned plan.PoolPlan) *problem.Problem {
	keys, p := shared.NewKeys()
	if p != nil {
		return p
	}
	write, p := snapshot.NewSpare(planned, r.manager.NewUID(), keys)
	if p != nil {
		return p
	}
	var written plan.Result
	r.manager.Apply(ctx, &written, write)
	return written.Failure()
}
