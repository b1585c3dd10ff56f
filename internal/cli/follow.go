package cli

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"sandbar.dev/sandbar/api/v1alpha1"
)

const (
	// retryInterval spaces the tries while the API server or a guest is away.
	retryInterval = time.Second
	// watchSeconds is how long one watch lasts.
	watchSeconds int64 = 30
)

// follow passes each new state of a Sandbox to see, until see returns true.
func (c *cluster) follow(ctx context.Context, sandbox *v1alpha1.Sandbox, see func(*v1alpha1.Sandbox) bool) error {
	return c.followOne(ctx, sandbox, func(o object) bool { return see(o.(*v1alpha1.Sandbox)) })
}

// followOne passes each new state of an object to see, until see returns true. It outlasts an API server's restart,
// and for someone who may get but not watch, it polls.
func (c *cluster) followOne(ctx context.Context, first object, see func(object) bool) error {
	r := refTo(first)
	for latest := first; !isGone(first, latest); {
		if see(latest) || c.watchOne(ctx, latest, func(o object) bool { return !isGone(first, o) && see(o) }) {
			return nil
		}
		var err error
		if latest, err = askAgain(ctx, func() (object, error) { return c.getObject(ctx, r) }); apierrors.IsNotFound(err) {
			break
		} else if err != nil {
			return err
		}
	}
	return deleted(r)
}

// watchOne reports whether see returned true before the watch ended, for whatever reason.
func (c *cluster) watchOne(ctx context.Context, known object, see func(object) bool) bool {
	// Without a resource version, the first event is the newest state.
	watcher, err := c.client(refTo(known).kind).Watch(ctx, metav1.ListOptions{
		FieldSelector: "metadata.name=" + known.GetName(), TimeoutSeconds: new(watchSeconds),
	})
	if err != nil {
		return false
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		latest, ok := event.Object.(object)
		if !ok || event.Type == watch.Deleted || latest.GetDeletionTimestamp() != nil {
			return false
		}
		if latest.GetGeneration() >= known.GetGeneration() && see(latest) {
			return true
		}
	}
	return false
}

// observer is given each new state of an object, or nil once it is gone. It returns true when it has seen enough of it.
type observer func(ref, object) bool

// followKind follows chosen objects of one kind. A few names get a watch each, which needs no right to list.
func (c *cluster) followKind(ctx context.Context, k *kind, s selection, objects []object, see observer) error {
	if !s.byName() || len(objects) > few && c.mayList(ctx, k) {
		return c.followList(ctx, k, s.selector, objects, see)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, first := range objects {
		group.Go(func() error { return c.followOne(ctx, first, func(o object) bool { return see(refTo(o), o) }) })
	}
	return group.Wait()
}

func (c *cluster) mayList(ctx context.Context, k *kind) bool {
	_, err := c.client(k).List(ctx, metav1.ListOptions{Limit: 1})
	return !apierrors.IsForbidden(err)
}

// followList follows any number of objects with one watch, or by polling, until ctx ends. One that stops matching the
// selector is gone too.
func (c *cluster) followList(ctx context.Context, k *kind, selector string, objects []object, see observer) error {
	firsts := map[string]object{}
	for _, o := range objects {
		firsts[o.GetName()] = o
	}
	pass := func(name string, latest object) {
		if first, wanted := firsts[name]; wanted {
			if isGone(first, latest) {
				latest = nil
			}
			if see(ref{k, name}, latest) {
				delete(firsts, name)
			}
		}
	}
	list := func() (listing, error) { return c.list(ctx, k, selector) }
	listed, err := list()
	if err != nil {
		listed, err = askAgain(ctx, list)
	}
	for ; err == nil; listed, err = askAgain(ctx, list) {
		present := map[string]object{}
		for _, o := range listed.items {
			present[o.GetName()] = o
		}
		for _, o := range objects {
			pass(o.GetName(), present[o.GetName()])
		}
		c.watchList(ctx, k, metav1.ListOptions{LabelSelector: selector, ResourceVersion: listed.version, TimeoutSeconds: new(watchSeconds)}, pass)
	}
	return err
}

// watchList passes on each change, with nil for a deletion, until the watch ends for whatever reason.
func (c *cluster) watchList(ctx context.Context, k *kind, options metav1.ListOptions, pass func(name string, latest object)) {
	watcher, err := c.client(k).Watch(ctx, options)
	if err != nil {
		return
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		switch latest, ok := event.Object.(object); {
		case !ok:
			return
		case event.Type == watch.Deleted:
			pass(latest.GetName(), nil)
		default:
			pass(latest.GetName(), latest)
		}
	}
}

// isGone reports whether an object is missing, on its way out, or another of the same name.
func isGone(first, latest object) bool {
	return latest == nil || latest.GetUID() != first.GetUID() || latest.GetDeletionTimestamp() != nil
}

func deleted(r ref) error { return fmt.Errorf("%s was deleted", r) }

// askAgain pauses, then asks until the API server gives an answer that will not change by itself.
func askAgain[T any](ctx context.Context, ask func() (T, error)) (answer T, err error) {
	// An API server that is starting refuses everyone for a moment.
	for refusals := 0; ; {
		if err := sleep(ctx, retryInterval); err != nil {
			return answer, err
		}
		answer, err = ask()
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) && apierrors.IsUnexpectedServerError(err) {
			if refusals++; refusals < 5 {
				continue
			}
			return answer, err
		}
		if err == nil || apierrors.IsNotFound(err) {
			return answer, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
