package guest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/status"
)

const (
	deliveryTimeout = 2 * time.Minute
	// A rollout begins hundreds of deliveries at once, each with a script and a handshake in memory, so they take turns.
	// A turn is short, so that a slow guest delays no other for long.
	deliveriesAtOnce = 8
	deliveryTurn     = 500 * time.Millisecond
)

// Lacks reports whether a guest needs the target's script. That one rule gives live edits, retries and warm starts,
// and rescues a recipe that the user's user-data displaced.
func Lacks(status agent.Status, target Target) bool {
	if target.Mode != v1alpha1.AgentManaged || target.Delivery == 0 || !status.CloudInit.Done {
		return false
	}
	recipe := status.Recipe
	return recipe == nil || recipe.Machine != target.Name || max(recipe.Accepted, recipe.Delivery-1) < target.Delivery
}

func (w *watch) deliverIfNeeded() {
	if w.report.Agent != status.Up || !Lacks(w.report.Status, w.target) || w.target.Script == nil {
		return
	}
	if !w.delivering && w.justSent != w.target.Delivery {
		w.delivering, w.justSent = true, w.target.Delivery
		go w.deliver(w.target)
	}
}

func (w *watch) deliver(target Target) {
	failure := w.send(target.Script, w.client.Deliver)
	w.publish(func(r *status.Guest) {
		w.delivering = false
		if w.target.Delivery == target.Delivery {
			r.DeliveryError = failure
		}
	})
	// The same script is not sent again before the guest has had time to show it. A newer one need not wait.
	number := target.Delivery
	time.AfterFunc(w.poller.timing.settledInterval, func() {
		w.publish(func(*status.Guest) {
			if w.justSent == number {
				w.justSent = 0
			}
		})
	})
}

// send returns why it failed, or "".
func (w *watch) send(fetch func(context.Context) ([]byte, error), hand func(context.Context, []byte) error) string {
	w.poller.delivering <- struct{}{}
	endTurn := sync.OnceFunc(func() { <-w.poller.delivering })
	defer endTurn()
	defer time.AfterFunc(deliveryTurn, endTurn).Stop()
	ctx, cancel := context.WithTimeout(w.ctx, deliveryTimeout)
	defer cancel()
	script, err := fetch(ctx)
	if err != nil {
		return "cannot read the script from the VM's Secret: " + err.Error()
	}
	switch err := hand(ctx, script); {
	case err == nil:
		return ""
	case errors.As(err, new(*agent.ReplyError)):
		return err.Error()
	default:
		return describe(err)
	}
}

// LacksProbes reports whether an agent that can run probes has others than the target's.
func LacksProbes(status agent.Status, target Target) bool {
	return slices.Contains(status.Features, agent.FeatureProbes) &&
		!slices.EqualFunc(status.Probes, target.Probes, func(has agent.ProbeResult, wants agent.Probe) bool { return has.ID == wants.ID })
}

func (w *watch) sendProbesIfNeeded() {
	if w.sendingProbes || w.report.Agent != status.Up || !LacksProbes(w.report.Status, w.target) {
		return
	}
	w.sendingProbes = true
	go func(probes []agent.Probe) {
		ctx, cancel := context.WithTimeout(w.ctx, w.poller.timing.longPoll)
		defer cancel()
		// Either way the next report tells whether the guest has them, and one that never does is not flooded.
		_ = w.client.SetProbes(ctx, probes)
		w.sleep(w.poller.timing.interval / 2)
		w.publish(func(*status.Guest) { w.sendingProbes = false })
	}(w.target.Probes)
}
