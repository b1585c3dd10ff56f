package localvirt

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// recheck is how often something that is stuck looks again.
const recheck = time.Second

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// waker is a controller's source for events that do not come from the API server.
type waker struct{ queue atomic.Pointer[queue] }

func (w *waker) Start(_ context.Context, q queue) error {
	w.queue.Store(&q)
	return nil
}

// wake does nothing before the controller has started, when it will look at everything anyway.
func (w *waker) wake(key types.NamespacedName, after time.Duration) {
	if q := w.queue.Load(); q != nil {
		(*q).AddAfter(reconcile.Request{NamespacedName: key}, after)
	}
}

// errStuck asks for another look soon, for a cause that is already in the object's status.
var errStuck = errors.New("stuck")

// reconciler keeps what a stale cache causes out of the log, and retries without ever backing off far.
func (h *Host) reconciler(sync func(context.Context, types.NamespacedName) error) reconcile.Func {
	return func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		err := sync(ctx, request.NamespacedName)
		if err == nil {
			return reconcile.Result{}, nil
		}
		if !errors.Is(err, errStuck) && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			h.log.Error(err, "Will try again", "object", request.NamespacedName)
		}
		return reconcile.Result{RequeueAfter: recheck}, nil
	}
}

// sleep reports whether the whole time has passed.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// backOff is the kubelet's wait after a number of failures in a row.
func backOff(failures int) time.Duration {
	return min(10*time.Second<<min(failures-1, 5), 5*time.Minute)
}
