// Package soak works a local cluster with a seeded mix of edits and faults, and holds what the Sandboxes say against
// what their guests really did.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/invariants"
	"sandbar.dev/sandbar/hack/simulated"
)

// roundSize is the most operations between two checks of the whole cluster.
const roundSize = 1000

// Options size a run.
type Options struct {
	// Seed fixes every random draw. How the operations interleave is up to the machine.
	Seed uint64
	// Users each work on one Sandbox name, and share Operations among them.
	Users, Operations int
	// Kills is how often the manager is killed. Failovers and API server restarts come on top.
	Kills int
	// Patience is how long the cluster may take to settle once the faults have stopped.
	Patience time.Duration
	// Dir keeps the logs, and Manager replaces the binary built from the checkout. Both may be empty.
	Dir, Manager string
	Progress     io.Writer
}

// Tally counts what a run did, by name.
type Tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *Tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[name]++
}

// Count is how often something was done.
func (t *Tally) Count(name string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[name]
}

func (t *Tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "%7d %s\n", t.counts[name], name)
	}
	return text.String()
}

type soak struct {
	Options
	cluster   *cluster.Cluster
	namespace string
	client    client.Client // keeps to the namespace
	tally     *Tally
	truth     *invariants.Truth
	proxy     *proxy
	managers  *managers
	users     []*user

	// serial numbers every job, value and template, and owners every Sandbox. template is the last that was surely stored.
	serial, owners, template atomic.Int64
	// faulted holds the guests that have a fault. faults gives the kinds in turn, so that a short run has each.
	faulted sync.Map
	faults  atomic.Int64
	// done counts the operations so far.
	done atomic.Int64
	// editingTemplate keeps its numbers rising.
	editingTemplate sync.Mutex
}

// Run starts a cluster of its own, and returns the first broken promise as its error.
func Run(ctx context.Context, options Options) (*Tally, error) {
	s := &soak{Options: options, tally: &Tally{counts: map[string]int{}}}
	if options.Users < 1 || options.Operations < 1 || options.Kills < 0 {
		return s.tally, errors.New("a soak needs at least one user and one operation, and no fewer than 0 kills")
	}
	var err error
	if s.cluster, err = cluster.Start(ctx, cluster.Options{Dir: options.Dir, Guest: simulated.Kind, NoManager: true, NoCDI: true}); err != nil {
		return s.tally, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	s.truth = invariants.NewTruth(time.Now, fail)
	fail(s.run(ctx, fail))
	if err = context.Cause(ctx); errors.Is(err, errPassed) {
		err = nil
	}
	return s.tally, errors.Join(err, s.cluster.Stop())
}

var errPassed = errors.New("the soak has passed")

func (s *soak) run(ctx context.Context, fail func(error)) (err error) {
	if s.namespace, err = s.cluster.Namespace(ctx, "soak", ""); err != nil {
		return err
	}
	s.client = client.NewNamespacedClient(s.cluster.Client, s.namespace)
	s.cluster.Simulated.Decide(s.namespace, s.begin)
	if s.proxy, err = startProxy(ctx, s.cluster, s.random(1), s.tally); err != nil {
		return err
	}
	defer s.proxy.Close()
	s.managers = &managers{cluster: s.cluster, options: cluster.ManagerOptions{
		Server: s.proxy.URL, Binary: s.Manager, Args: []string{"--leader-elect"},
	}}
	for n := range s.Users {
		s.users = append(s.users, &user{soak: s, name: fmt.Sprintf("user-%d", n), random: s.random(uint64(3 + n))})
	}
	if err := errors.Join(s.watch(ctx, fail), s.managers.start(ctx)); err != nil {
		return err
	}
	idle, err := s.idleGoroutines(ctx)
	if err != nil {
		return err
	}
	disruptions := planDisruptions(s.random(2), s.Kills, s.Operations)
	for end := 0; end < s.Operations; {
		end = min(end+roundSize, s.Operations)
		due := slices.DeleteFunc(slices.Clone(disruptions), func(d disruption) bool { return d.at >= end })
		disruptions = disruptions[len(due):]
		if err := s.round(ctx, end, due); err != nil {
			return err
		}
	}
	// A leak shows only in a manager that has lived for a while.
	if err := s.round(ctx, s.Operations+s.Operations/10, nil); err != nil {
		return err
	}
	if err := s.checkNothingIsLeft(ctx, idle); err != nil {
		return err
	}
	return errPassed
}

func (s *soak) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(s.Seed, stream)) }

// round goes on until end operations are done, then stops the faults and waits for all to be as it should.
func (s *soak) round(ctx context.Context, end int, disruptions []disruption) error {
	began := time.Now()
	s.proxy.faulty.Store(true)
	group, working := errgroup.WithContext(ctx)
	for _, user := range s.users {
		group.Go(func() error { return user.work(working, end) })
	}
	group.Go(func() error { return s.disrupt(working, disruptions, end) })
	if err := group.Wait(); err != nil {
		return err
	}
	s.proxy.faulty.Store(false)
	calmed := time.Now()
	if err := s.await(ctx, s.checkSettled); err != nil {
		return err
	}
	fmt.Fprintf(s.Progress, "%d operations and %d kills so far; this round took %s, and settled in %s\n",
		s.done.Load(), s.tally.Count(kill), calmed.Sub(began).Round(time.Second), time.Since(calmed).Round(time.Second))
	return nil
}

// await returns the last complaint of a check that does not pass within Patience.
func (s *soak) await(ctx context.Context, check func(context.Context) error) error {
	for deadline := time.Now().Add(s.Patience); ; {
		if err := s.managers.revive(ctx); err != nil {
			return err
		}
		complaint := check(ctx)
		if complaint == nil {
			return nil
		}
		if time.Now().After(deadline) || !sleep(ctx, 500*time.Millisecond) {
			return fmt.Errorf("%s after the last fault: %w", s.Patience, complaint)
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
