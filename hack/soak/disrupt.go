package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/hack/cluster"
)

// The kinds of disruption.
const (
	kill       = "disruptions: manager kills"
	failover   = "disruptions: failovers"
	twoLeaders = "disruptions: failovers from a leader that hangs and comes back"
	apiRestart = "disruptions: API server restarts"
)

// disruption is due once at operations are done.
type disruption struct {
	at   int
	kind string
}

// planDisruptions spreads them evenly, with at least one of each kind besides the kills.
func planDisruptions(random *rand.Rand, kills, operations int) []disruption {
	kinds := slices.Concat(
		slices.Repeat([]string{kill}, kills),
		slices.Repeat([]string{failover, twoLeaders}, max(1, kills/10)),
		slices.Repeat([]string{apiRestart}, max(1, kills/25)),
	)
	random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	var plan []disruption
	for i, kind := range kinds {
		plan = append(plan, disruption{at: (i + 1) * operations / (len(kinds) + 1), kind: kind})
	}
	return plan
}

// disrupt carries out the plan, and keeps a manager running until end operations are done.
func (s *soak) disrupt(ctx context.Context, plan []disruption, end int) error {
	actions := map[string]func(context.Context) error{
		kill: s.managers.kill, failover: s.managers.failOver, twoLeaders: s.managers.hang, apiRestart: s.cluster.RestartAPIServer,
	}
	for (len(plan) > 0 || s.done.Load() < int64(end)) && sleep(ctx, 20*time.Millisecond) {
		if err := s.managers.revive(ctx); err != nil {
			return err
		}
		if len(plan) > 0 && s.done.Load() >= int64(plan[0].at) {
			if err := actions[plan[0].kind](ctx); err != nil {
				return fmt.Errorf("%s: %w", plan[0].kind, err)
			}
			s.tally.add(plan[0].kind)
			plan = plan[1:]
		}
	}
	return ctx.Err()
}

// managers plays the Deployment.
type managers struct {
	cluster *cluster.Cluster
	options cluster.ManagerOptions
	current *cluster.Manager
}

func (m *managers) start(ctx context.Context) (err error) {
	m.current, err = m.cluster.StartManager(ctx, m.options)
	return err
}

// revive replaces a manager that gave up its lease, as one does when the API server is away. No other exit is in order.
func (m *managers) revive(ctx context.Context) error {
	if !m.current.Exited() {
		return nil
	}
	if log := m.current.Log(); !strings.Contains(log, "leader election lost") {
		return fmt.Errorf("the manager has exited:\n%s", log[max(0, len(log)-4000):])
	}
	return m.kill(ctx)
}

// retire ends a manager. controller-runtime recovers from a panic in Reconcile, so only the log tells of one.
func retire(manager *cluster.Manager) error {
	manager.Kill()
	if _, panicked, found := strings.Cut(manager.Log(), "Observed a panic"); found {
		return fmt.Errorf("the manager panicked: %.4000s", panicked)
	}
	return nil
}

// expireLease saves waiting 15 seconds for that.
func (m *managers) expireLease(ctx context.Context) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.ManagerNamespace, Name: "sandbar.dev"}}
	return client.IgnoreNotFound(m.cluster.Client.Delete(ctx, lease))
}

func (m *managers) kill(ctx context.Context) error {
	if err := retire(m.current); err != nil {
		return err
	}
	if err := m.expireLease(ctx); err != nil {
		return err
	}
	return m.start(ctx)
}

// failOver is a rollout: the new manager waits for the lease, and the old one hands it back.
func (m *managers) failOver(ctx context.Context) error {
	old := m.current
	if err := m.start(ctx); err != nil {
		return err
	}
	old.Stop()
	return retire(old)
}

// hang stops the leader dead while another takes over. For a while afterwards both act, one on what it knew before.
func (m *managers) hang(ctx context.Context) error {
	old := m.current
	old.Signal(syscall.SIGSTOP)
	if err := m.expireLease(ctx); err != nil {
		return err
	}
	if err := m.start(ctx); err != nil {
		return err
	}
	sleep(ctx, 2*time.Second)
	old.Signal(syscall.SIGCONT)
	sleep(ctx, 3*time.Second)
	return retire(old)
}
