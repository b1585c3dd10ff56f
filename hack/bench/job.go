package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/simulated"
	"sandbar.dev/sandbar/internal/journal"
)

// measureJob times a job on a warm spare, from the create until its guest has been given it. Its baseline is the warm
// start of the same Sandbox without a job, plus one patch of a VM's Secret, which is how an attempt is recorded.
func (b *bench) measureJob(ctx context.Context, l *lab) error {
	b.say("timing %d jobs on warm spares", b.Samples)
	var given atomic.Pointer[time.Time]
	l.Simulated.Decide(l.served, func(delivery simulated.Delivery) simulated.Outcome {
		if delivery.Machine == journal.JobMachine {
			given.Store(new(time.Now()))
		}
		return simulated.Outcome{}
	})
	bare, err := newBareSandbox(newSandbox(numbered(l.bare, "job", 0), "true"))
	if err != nil {
		return err
	}
	if err := errors.Join(l.Client.Create(ctx, bare.Sandbox), bare.createParts(ctx, l)); err != nil {
		return err
	}
	pool, err := l.fillPool(ctx, "base")
	if err != nil {
		return err
	}
	ours, baseline, err := b.alternate(ctx, func(n int) (time.Duration, error) {
		key := numbered(l.served, "job", n)
		sandbox := newTaker(key, pool)
		sandbox.Spec.Job = &v1alpha1.Job{Steps: []v1alpha1.Step{{Name: "test", Run: "true"}}}
		sandbox.Spec.Lifetime = &v1alpha1.Lifetime{TTLAfterFinished: "24h"} // no expiry falls into a later sample
		began := time.Now()
		if _, err := l.startWarm(ctx, pool, sandbox); err != nil {
			return 0, err
		}
		if err := await(ctx, key.Name+" to be Complete", func() bool { return l.sighting(key).Status.Job.State == v1alpha1.JobComplete }); err != nil {
			return 0, err
		}
		return given.Load().Sub(began), nil
	}, func(n int) (time.Duration, error) {
		began := time.Now()
		noWrite := l.operator.Patch(ctx, bare.secret, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"stringData":{"sample":"%d"}}`, n)))
		write := time.Since(began)
		pause(ctx, gap)
		warm, noWarm := l.startWarm(ctx, pool, newTaker(numbered(l.served, "plain", n), pool))
		return warm + write, cmp.Or(noWrite, noWarm)
	})
	if err != nil {
		return err
	}
	b.add(latencyRow("job on a warm spare, until its guest has it", ours, baseline, 50, 1))
	return nil
}
