package agentd

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sandbar.dev/sandbar/agent"
)

func TestAProbeFollowsItsThresholdAndItsRecipe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := NewHost(t.TempDir())
		var failure atomic.Value
		check := func(context.Context, agent.Probe) string { return failure.Load().(string) }
		host.prober.check = check
		status := agent.Status{CloudInit: agent.CloudInit{Done: true}, Recipe: &agent.Recipe{Delivery: 2, State: agent.StateRunning}}
		expect := func(why, fails string, after time.Duration, want string) {
			t.Helper()
			failure.Store(fails)
			host.prober.follow(status)
			time.Sleep(after)
			synctest.Wait()
			if got := host.prober.follow(status)[0]; strings.TrimSpace(got.State+" "+got.Error) != want {
				t.Errorf("%s: got %+v, want %s", why, got, want)
			}
		}
		web := agent.Probe{ID: "web", Delivery: 2, PeriodMS: 5000, TimeoutMS: 3000, FailureThreshold: 3}
		host.SetProbes([]agent.Probe{web})
		expect("the recipe runs", "", time.Minute, "pending")
		status.Recipe.State = agent.StateReady
		expect("it has never passed", "down", 0, "failed down")
		expect("one pass", "", 5*time.Second, "ready")
		expect("two failures", "down", 10*time.Second, "ready")
		host.SetProbes([]agent.Probe{web, {ID: "other", Delivery: 3}})
		expect("another probe was added", "down", 0, "ready")
		expect("three failures", "down", 5*time.Second, "failed down")
		expect("it is back", "", 5*time.Second, "ready")

		restart := func(after time.Duration) {
			host.prober.probes[0].stop()
			time.Sleep(after)
			host = NewHost(host.root)
			host.prober.check = check
		}
		restart(time.Second)
		expect("one failure after a restart of the agent", "down", 0, "ready")
		restart(time.Minute)
		expect("one failure after a long absence", "down", 0, "failed down")
		status.Recipe.Delivery = 3
		host.SetProbes([]agent.Probe{web})
		expect("a later recipe has run", "", time.Minute, "pending")
	})
}

func TestChecksSayWhyTheyFailed(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/broken", http.StatusFound)
		case "/slow":
			<-r.Context().Done()
		default:
			http.Error(w, "no database", http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	open, closed := uint16(server.Listener.Addr().(*net.TCPAddr).Port), uint16(gone.Listener.Addr().(*net.TCPAddr).Port)
	for probe, want := range map[agent.Probe]string{
		{Port: open}:                               "",
		{Port: open, Path: "/moved"}:               "",
		{Port: closed}:                             fmt.Sprintf("failed on port %d: connection refused", closed),
		{Port: open, Path: "/broken"}:              fmt.Sprintf("failed on port %d: GET /broken gave 503 Service Unavailable; last output:\nno database", open),
		{Port: open, Path: "/slow", TimeoutMS: 50}: "timed out after 50ms",
		{Run: "echo why; (exit 4); true"}:          "failed with exit code 4; last output:\nwhy",
		{Run: "sleep 300", TimeoutMS: 50}:          "timed out after 50ms",
	} {
		if probe.TimeoutMS == 0 {
			probe.TimeoutMS = 60_000
		}
		if got := (&checker{host: NewHost(t.TempDir())}).check(t.Context(), probe); got != want {
			t.Errorf("%+v: got %q, want %q", probe, got, want)
		}
	}
}

func TestAScheduledShutdownIsPendingOnceItIsNear(t *testing.T) {
	for _, c := range []struct {
		in         time.Duration
		mode       string
		powerState bool
		want       bool
	}{{time.Minute, "reboot", false, true}, {time.Hour, "poweroff", false, false}, {time.Hour, "reboot", true, true}, {time.Minute, "dry-reboot", false, false}} {
		host := NewHost(t.TempDir())
		write(t, host, map[string]string{scheduledShutdown: fmt.Sprintf("USEC=%d\nWARN_WALL=1\nMODE=%s\n", time.Now().Add(c.in).UnixMicro(), c.mode)})
		if got := host.shutdownPending(c.powerState, nil); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
