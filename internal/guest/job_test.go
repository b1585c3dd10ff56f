package guest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/status"
)

func (r *rig) wantJob(id int64, boot string) {
	r.target.Job = &Job{ID: id, BootID: boot, Script: func(context.Context) ([]byte, error) { return fmt.Append(nil, id), nil }}
}

func TestAGuestLacksAJobOnlyInItsBootAndUntilItHasHadIt(t *testing.T) {
	target := Target{Job: &Job{ID: 5, BootID: "first"}}
	for _, c := range []struct {
		status agent.Status
		want   bool
	}{
		{agent.Status{BootID: "first"}, true},
		{agent.Status{BootID: "first", Job: &agent.Job{ID: 4}}, true},
		{agent.Status{BootID: "first", Job: &agent.Job{ID: 5, State: agent.StateInterrupted}}, false},
		{agent.Status{BootID: "first", Job: &agent.Job{ID: 6}}, false},
		{agent.Status{BootID: "second"}, false},
	} {
		if LacksJob(c.status, target) != c.want || LacksJob(c.status, Target{}) {
			t.Errorf("%+v: want %v", c.status, c.want)
		}
	}
}

func TestAJobIsSentUntilItIsTakenAndNotAfterAReboot(t *testing.T) {
	r := newRig(t)
	r.guest.status.BootID, r.guest.refusal = "first", errors.New("no room")
	r.serve(r.guest.server.Routes(), &r.agentKeys)
	r.wantJob(5, "first")
	r.await("refused", func(r status.Guest) bool { return r.JobError == "no room" })
	r.guest.edit(func() { r.guest.refusal = nil })
	r.await("taken", func(r status.Guest) bool { return r.Status.Job != nil && r.JobError == "" })

	r.guest.edit(func() { r.guest.status = agent.Status{BootID: "second"} })
	r.await("rebooted", func(r status.Guest) bool { return r.Status.BootID == "second" })
	r.wantJob(6, "second")
	r.await("taken", func(r status.Guest) bool { return r.Status.Job != nil && r.Status.Job.ID == 6 })
	r.guest.edit(func() {
		// A report may be slower than the pause after a request, and it is the agent that passes over the second.
		if got := fmt.Sprint(slices.Compact(r.guest.scripts)); got != "[5 6]" {
			t.Errorf("the guest was sent %s", got)
		}
	})
}

func TestIdleFor(t *testing.T) {
	for _, c := range []struct {
		idleMS                 int64
		timeout, idleFor, left time.Duration
	}{
		{59_999, time.Minute, 0, time.Millisecond},
		{60_000, time.Minute, time.Minute, 0},
		{math.MaxInt64, time.Minute, time.Minute, 0},
		{math.MinInt64 / 1000, time.Minute, 0, time.Minute},
		{-1, time.Minute, 0, time.Minute},
		{60_000, 0, 0, 0},
	} {
		if idleFor, left := IdleFor(&agent.Status{IdleMS: c.idleMS}, c.timeout); idleFor != c.idleFor || left != c.left {
			t.Errorf("%+v: got %s and %s", c, idleFor, left)
		}
	}
}

func TestIdlenessWakesOnceAndActivityNever(t *testing.T) {
	r := newRig(t)
	var polls, idleMS atomic.Int64
	r.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"version": "same", "idle_ms": %d}`, idleMS.Load()+polls.Add(1)%7*1000)
	}), &r.agentKeys)
	r.target.IdleTimeout = time.Hour
	expectWakes := func(want int32, idleFor time.Duration) {
		t.Helper()
		r.await("reported", func(r status.Guest) bool { return up(r) && r.IdleFor == idleFor })
		from := polls.Load()
		r.await("polled again", func(status.Guest) bool { return polls.Load() > from+3 })
		if got := r.wakes.Load(); got != want {
			t.Errorf("woke the reconciler %d times, want %d", got, want)
		}
	}
	expectWakes(1, 0)
	idleMS.Store(time.Hour.Milliseconds())
	expectWakes(2, time.Hour)
	idleMS.Store(0)
	expectWakes(3, 0)
}
