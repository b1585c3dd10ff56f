package simulation

import (
	"fmt"
	"slices"
	"time"

	"sandbar.dev/sandbar/agent"
)

// activity is how a guest has been used.
type activity struct {
	idleSince, sessionUntil time.Time
	// rests are the spans of idleness that are over, each as far as the agent could tell of it.
	rests []rest
}

type rest struct {
	length time.Duration
	end    time.Time
}

func (g *guestModel) bootID() string { return fmt.Sprint(g.instance, "/", g.boots) }

func (g *guestModel) runsJob() bool { return g.Job != nil && g.Job.State == agent.StateRunning }

// startJob starts an id once, and only in the boot that it is for. A later one ends the one that runs.
func (g *guestModel) startJob(id int64, bootID string, script []byte) {
	if bootID != g.bootID() || g.Job != nil && g.Job.ID >= id {
		return
	}
	script = withoutLibrary(script)
	g.touch()
	g.BeginJob(id, stepsOf(script))
	began := g.Job
	takes, failure := g.world.beginJob(g, id, script)
	g.later(takes, func() {
		if g.Job == began {
			g.touch()
			g.EndJob(failure)
			g.Job.Outputs = "job=" + wordsIn(script).job + "\n"
		}
	})
}

func (g *guestModel) idle() time.Duration {
	if now := g.world.now; g.journal.State != agent.StateRunning && !g.runsJob() && now.After(g.sessionUntil) {
		return max(min(now.Sub(g.idleSince), now.Sub(g.sessionUntil)), 0)
	}
	return 0
}

func (g *guestModel) endRest() {
	if g.up {
		g.rests = append(g.rests, rest{g.idle(), g.world.now})
	}
}

// touch comes before the start and the end of any activity.
func (g *guestModel) touch() {
	g.endRest()
	g.idleSince = g.world.now
}

// use opens a command, a forward or an SSH session. That is no news to a poll.
func (g *guestModel) use(duration time.Duration) {
	if g.up {
		g.touch()
		g.sessionUntil = g.world.now.Add(duration)
	}
}

// couldSayIdle reports whether the agent has answered, at any time since then, when it had been idle for that long.
func (g *guestModel) couldSayIdle(length time.Duration, since time.Time) bool {
	return g.up && g.idle() >= length || slices.ContainsFunc(g.rests, func(r rest) bool { return r.length >= length && r.end.After(since) })
}
