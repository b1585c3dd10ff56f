package simulation

import (
	"testing"
	"time"

	"sandbar.dev/sandbar/api/v1alpha1"
)

var idling = jobManifest{lifetime: v1alpha1.Lifetime{IdleTimeout: "5m"}}

// expectExpiryIn wants ci to be Ready until shortly before then, and Expired shortly after.
func (l *jobLab) expectExpiryIn(left time.Duration) {
	l.t.Helper()
	l.run(left - moment)
	l.expect("ci", v1alpha1.ReasonReady)
	l.run(2 * moment)
	l.expect("ci", string(v1alpha1.PhaseExpired), "lifetime.idleTimeout has passed")
}

func TestActivityPutsOffAnExpiryAndCostsNoWrite(t *testing.T) {
	l := newJobLab(t, 0)
	l.apply(idling, moment)
	writes := l.writes()
	for range 10 {
		l.guest().use(time.Second)
		l.run(4 * time.Minute)
	}
	l.guest().use(time.Hour)
	l.restart(20 * time.Minute)
	l.run(42 * time.Minute)
	l.restart(time.Minute)
	l.run(time.Minute)
	l.expectEqual("writes", l.writes(), writes)
	l.expectExpiryIn(time.Minute)
	l.restart(0)
	l.audit.checkAtRest()

	stopped := idling
	stopped.stopped = true
	l.apply(stopped, moment)
	l.apply(idling, 0)
	l.expectExpiryIn(5 * time.Minute)
}

func TestASilentGuestIsNotIdle(t *testing.T) {
	l := newJobLab(t, 0)
	l.apply(idling, 4*time.Minute)
	l.guest().silence(time.Hour, false)
	l.run(59 * time.Minute)
	l.expect("ci", v1alpha1.ReasonTimeout)
	l.run(time.Minute)
	l.expectExpiryIn(5 * time.Minute)
}

func TestASpareThatWasIdleForLongGivesItsSandboxTheWholeTimeout(t *testing.T) {
	l := newJobLab(t, 1)
	l.run(time.Hour)
	l.apply(idling, 0)
	l.expectExpiryIn(5 * time.Minute)
	l.expectEqual("the pool", l.status("ci").Pool, "spares")
}

func TestAnOldAgentServesNeitherAJobNorAnIdleTimeout(t *testing.T) {
	for field, m := range map[string]jobManifest{"job": {job: "1"}, "lifetime.idleTimeout": idling} {
		t.Run(field, func(t *testing.T) {
			l := newJobLab(t, 0)
			l.virt.oldAgents = true
			l.putJobTemplate(1)
			l.run(moment)
			l.apply(m, time.Hour)
			l.expectJob(0, v1alpha1.PhaseFailed, v1alpha1.ReasonAgentRequired, "from before "+field)
			l.expectEqual("the pool", l.status("ci").Pool, "")
			l.virt.oldAgents, m.stopped = false, true
			l.apply(m, moment)
			m.stopped = false
			l.apply(m, wholeJob)
			l.expectEqual("the phase and the starts", []any{l.status("ci").Phase, l.tally["starts of a job"]}, []any{v1alpha1.PhaseReady, len(m.job)})
		})
	}
}
