package agentd

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"sandbar.dev/sandbar/agent"
)

const (
	// probesFile lets the probes outlive a restart of the agent, and no boot. Its directory is not watched.
	probesFile = runDir + "/probes/state.json"
	// restartAllowance is how overdue a result may be, and still count after such a restart.
	restartAllowance = 10 * time.Second
)

// probe is one that the agent was given, and how it has fared.
type probe struct {
	agent.Probe
	State, Error string
	Failures     int32
	CheckedAt    time.Time

	// stop is nil while the probe is not running.
	stop context.CancelFunc
}

func (p *probe) halt() {
	if p.stop != nil {
		p.stop()
	}
	*p = probe{Probe: p.Probe, State: agent.StatePending}
}

// record counts a check, whose failure is "" if it passed.
func (p *probe) record(failure string, now time.Time) {
	p.CheckedAt = now
	if failure == "" {
		p.State, p.Error, p.Failures = agent.StateReady, "", 0
	} else if p.Failures++; p.State != agent.StateReady || p.Failures >= p.FailureThreshold {
		p.State, p.Error = agent.StateFailed, failure
	}
}

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }

// prober runs each probe for as long as the guest is otherwise ready.
type prober struct {
	path  string
	check func(context.Context, agent.Probe) (failure string)

	mu      sync.Mutex
	probes  []*probe
	changed func()
}

func (r *prober) restore(h *Host) {
	r.path, r.check, r.changed = h.path(probesFile), (&checker{host: h}).check, func() {}
	data, _ := readRegular(r.path, 2*maxProbesSize)
	if json.Unmarshal(data, &r.probes) != nil || slices.Contains(r.probes, nil) {
		r.probes = nil
	}
	for _, p := range r.probes {
		if time.Since(p.CheckedAt) > milliseconds(p.PeriodMS+p.TimeoutMS)+restartAllowance {
			p.halt()
		}
	}
}

// save is called with the lock held. Without the file, the probes are sent again.
func (r *prober) save() {
	data, _ := json.Marshal(r.probes) // plain data, which always marshals
	_, _ = os.MkdirAll(filepath.Dir(r.path), 0o700), os.WriteFile(r.path, data, 0o600)
}

func (r *prober) notify(changed func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed = changed
}

// SetProbes implements Guest.
func (h *Host) SetProbes(wanted []agent.Probe) {
	r := &h.prober
	r.mu.Lock()
	defer r.mu.Unlock()
	former := r.probes
	r.probes = nil
	for _, want := range wanted {
		next := &probe{Probe: want, State: agent.StatePending}
		if at := slices.IndexFunc(former, func(p *probe) bool { return p.Probe == want }); at >= 0 {
			next = former[at]
			former = slices.Delete(former, at, at+1)
		}
		r.probes = append(r.probes, next)
	}
	for _, p := range former {
		p.halt()
	}
	r.save()
}

// follow starts the probes whose recipe has finished, forgets the results of the others, and returns how all stand.
func (r *prober) follow(status agent.Status) (results []agent.ProbeResult) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.probes {
		if !isDue(p.Probe, status) {
			p.halt()
		} else if p.stop == nil {
			var ctx context.Context
			ctx, p.stop = context.WithCancel(context.Background())
			go r.repeat(ctx, p, p.Probe)
		}
		results = append(results, agent.ProbeResult{ID: p.ID, State: p.State, Error: p.Error})
	}
	return results
}

func isDue(p agent.Probe, status agent.Status) bool {
	recipe, files := status.Recipe, status.Readiness
	finished := p.Delivery == 0 || recipe != nil && recipe.Delivery == p.Delivery && recipe.State == agent.StateReady
	return status.CloudInit.Done && finished && (files == nil || files.State == agent.StateReady)
}

func (r *prober) repeat(ctx context.Context, p *probe, what agent.Probe) {
	period := time.NewTicker(milliseconds(what.PeriodMS))
	defer period.Stop()
	for {
		failure := r.check(ctx, what)
		r.mu.Lock()
		if state, text := p.State, p.Error; ctx.Err() == nil {
			p.record(failure, time.Now())
			if r.save(); p.State != state || p.Error != text {
				r.changed()
			}
		}
		r.mu.Unlock()
		select {
		case <-period.C:
		case <-ctx.Done():
			return
		}
	}
}
