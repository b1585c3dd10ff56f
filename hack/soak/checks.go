package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/invariants"
	"sandbar.dev/sandbar/hack/simulated"
)

// spareGoroutines allows for those that libraries start on first use.
const spareGoroutines = 8

func (s *soak) begin(delivery simulated.Delivery) simulated.Outcome {
	outcome := s.truth.Begin(delivery.Machine, delivery.Instance, delivery.Script)
	if outcome.Dropped {
		s.tally.add("faults: dropped user-data")
	}
	return outcome
}

// watch shows the Sandboxes to the truth until ctx ends.
func (s *soak) watch(ctx context.Context, fail func(error)) error {
	informers, err := cache.New(s.cluster.Config, cache.Options{Scheme: cluster.Scheme()})
	if err != nil {
		return err
	}
	informer, err := informers.GetInformer(ctx, &v1alpha1.Sandbox{})
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    s.see,
		UpdateFunc: func(_, object any) { s.see(object) },
	})
	go func() {
		fail(errors.Join(errors.New("the watch of Sandboxes has ended"), informers.Start(ctx)))
	}()
	return err
}

func (s *soak) see(object any) {
	if sandbox := object.(*v1alpha1.Sandbox); s.truth.See(sandbox) {
		if s.tally.add("checks of Ready"); sandbox.Status.Pool != "" {
			s.tally.add("checks of Ready, after a warm start")
		}
	}
}

func (s *soak) checkSettled(ctx context.Context) error {
	return s.truth.Settled(ctx, s.client, func(vm string) (found invariants.Guest, err error) {
		guest, err := s.cluster.Simulated.Guest(s.namespace, vm)
		if err != nil {
			return found, err
		}
		return invariants.Guest{Instance: guest.Instance(), Status: guest.Observe()}, nil
	})
}

// empty deletes every Sandbox and pool, and waits until all their objects have followed.
func (s *soak) empty(ctx context.Context) error {
	if err := errors.Join(s.client.DeleteAllOf(ctx, &v1alpha1.Sandbox{}), s.client.DeleteAllOf(ctx, &v1alpha1.SandboxPool{})); err != nil {
		return err
	}
	return s.await(ctx, s.checkSettled)
}

// idleGoroutines counts those of a manager that has served one Sandbox and one pool. It leaves the pool filling.
func (s *soak) idleGoroutines(ctx context.Context) (count int, err error) {
	u := s.users[0]
	if err := errors.Join(u.editTemplate(ctx, nil), u.editPool(ctx, nil), u.create(ctx, &v1alpha1.Sandbox{})); err != nil {
		return 0, err
	}
	if err := s.await(ctx, s.checkSettled); err != nil {
		return 0, err
	}
	if err := s.empty(ctx); err != nil {
		return 0, err
	}
	err = s.await(ctx, func(ctx context.Context) (err error) {
		count, _, err = s.goroutines(ctx)
		return err
	})
	return count, cmp.Or(err, u.editPool(ctx, nil))
}

func (s *soak) checkNothingIsLeft(ctx context.Context, idle int) error {
	if err := s.empty(ctx); err != nil {
		return err
	}
	err := s.await(ctx, func(ctx context.Context) error {
		count, stacks, err := s.goroutines(ctx)
		if err == nil && count > idle+spareGoroutines {
			return fmt.Errorf("leaked goroutines: %d, where an idle manager had %d:\n%s", count, idle, stacks)
		}
		return err
	})
	return cmp.Or(err, retire(s.managers.current))
}

// goroutines counts the manager's, which must by now have none for a guest.
func (s *soak) goroutines(ctx context.Context) (count int, stacks string, err error) {
	// Each idle connection to the proxy holds two.
	s.proxy.Config.SetKeepAlivesEnabled(false)
	s.proxy.Config.SetKeepAlivesEnabled(true)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.managers.current.ProfileAddress+"/debug/pprof/goroutine?debug=1", nil)
	if err != nil {
		return 0, "", err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if stacks = string(text); err == nil && strings.Contains(stacks, "internal/guest.(*watch)") {
		return 0, "", fmt.Errorf("leaked goroutines: a guest that is gone is still polled:\n%s", stacks)
	}
	_, unreadable := fmt.Sscanf(stacks, "goroutine profile: total %d", &count)
	return count, stacks, cmp.Or(err, unreadable)
}
