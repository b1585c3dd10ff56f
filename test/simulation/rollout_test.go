package simulation

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func followed(recipe string) templateManifest {
	return templateManifest{recipe: recipe, updates: follow}
}

func startFollowers(t *testing.T, count int) *updateLab {
	l := newUpdateLab(t, followed("1"))
	l.start(count, sandboxManifest{})
	l.expectTemplate(v1alpha1.ReasonReady)
	return l
}

func (l *updateLab) roll(template templateManifest) {
	l.putTemplate("base", template)
	l.run(time.Minute)
}

func TestABadEditBreaksOneOfTwentyAndARevertHeals(t *testing.T) {
	for recipe, cause := range map[string]string{"bad": `step "base" failed: no such package`, "lacking": `ConfigMap "absent"`} {
		t.Run(recipe, func(t *testing.T) {
			l := startFollowers(t, 20)
			l.roll(followed(recipe))
			l.expectTemplate(v1alpha1.ReasonRolloutFailed, `Sandbox "box-0"`, cause)
			l.expectEvent("base Warning RolloutFailed")

			// Neither of these is an edit of what a follower runs.
			l.roll(templateManifest{recipe: recipe, updates: follow, maxUnavailable: 10})
			edit(l.api, tokenName, func(secret *corev1.Secret) { secret.Labels = map[string]string{"team": "a"} })
			l.run(time.Minute)
			l.restart(0)
			l.run(time.Minute)
			l.expectTemplate(v1alpha1.ReasonRolloutFailed, `Sandbox "box-0"`, cause)
			l.audit.checkAtRest()

			l.roll(followed("1"))
			l.expectTemplate(v1alpha1.ReasonReady, "20 of 20")
			l.expectNeverStalled()
			l.expectAll("1", "1")
			l.expectEqual("the most that were not Ready", l.mostDown, 1)
		})
	}
}

func TestASecondBadEditBreaksOneMoreAndAGoodOneHealsBoth(t *testing.T) {
	l := startFollowers(t, 20)
	l.roll(followed("bad1"))
	l.roll(followed("bad2"))
	l.expectTemplate(v1alpha1.ReasonRolloutFailed, `Sandbox "box-1"`)
	l.expectEqual("not Ready", l.down(), "[box-0 box-1]")
	l.roll(followed("2"))
	l.expectNeverStalled()
	l.expectAll("2", "1")
}

func TestAGoodEditReachesTwentyAcrossKillsAndAnotherEdit(t *testing.T) {
	l := startFollowers(t, 20)
	l.killAtEveryWrite()
	l.putTemplate("base", followed("2"))
	l.runUntil("a third is updated", func() bool {
		return l.template().Status.ObservedGeneration == 2 && l.template().Status.UpdatedFollowers >= 6
	})
	l.expectTemplate(v1alpha1.ReasonRollingOut)
	l.putTemplate("base", followed("3"))
	l.runUntil("all are updated", func() bool {
		return l.template().Status.ObservedGeneration == 3 && l.template().Status.UpdatedFollowers == 20
	})
	l.intercept = nil
	l.run(moment)
	l.expectNeverStalled()
	l.expectAll("3", "1")
	if l.mostDown < 2 || l.mostDown > 5 || l.tally["kills"] < 100 {
		t.Errorf("%d were not Ready at once, with %d kills", l.mostDown, l.tally["kills"])
	}
}

func TestATemplateHasAtMostOneStatusASecond(t *testing.T) {
	l := startFollowers(t, 20)
	l.audit.takes = func() time.Duration { return l.upTo(3 * time.Second) }
	began, before := l.now, len(l.statuses)
	l.putTemplate("base", templateManifest{recipe: "2", updates: follow, maxUnavailable: 20})
	l.runUntil("all are updated", func() bool {
		return l.template().Status.ObservedGeneration == 2 && l.template().Status.UpdatedFollowers == 20
	})
	if written, took := len(l.statuses)-before, l.Since(began); written < 3 || time.Duration(written-1)*time.Second > took {
		t.Errorf("there were %d in %s", written, took)
	}
}

func TestATemplateWithoutFollowersGetsNoStatus(t *testing.T) {
	l := newUpdateLab(t, followed("1"))
	l.start(2, sandboxManifest{updates: pinned})
	l.applyPool("base", 1)
	l.roll(followed("2"))
	l.expectEqual("statuses", len(l.statuses), 0)
	l.apply("box-0", sandboxManifest{})
	l.run(moment)
	l.expectTemplate(v1alpha1.ReasonReady, "1 of 1")
	l.fail(l.api.delete(l.api.store["Sandbox"]["box-0"], "", ""))
	l.roll(followed("3"))
	l.expectTemplate(v1alpha1.ReasonReady, "0 of 0")
}

func TestASandboxThatBeginsToFollowInItsWindowWaitsForItsTurn(t *testing.T) {
	l := startFollowers(t, 2)
	for _, m := range []sandboxManifest{{updates: pinned}, {updates: pinned, revision: "2"}, {revision: "2"}} {
		l.apply("box-1", m)
		l.run(moment)
	}
	l.roll(followed("bad"))
	l.expectEqual("not Ready", l.down(), "[box-0]")
}

func TestARevertThatOvertakesAFollowersWriteLeavesItItsPlace(t *testing.T) {
	l := startFollowers(t, 2)
	l.intercept = func(_ *process, r *request) error {
		if r.verb == "update" && r.kind == "Secret" && l.ran("box-0").recipe == "2" && l.status("box-0").Phase == v1alpha1.PhaseReady {
			r.delay, l.intercept = 2500*time.Millisecond, nil
			l.putTemplate("base", followed("1"))
		}
		return nil
	}
	l.audit.takes = func() time.Duration { return 5 * time.Second }
	l.roll(followed("2"))
	l.expectAll("1", "1")
	l.expectEqual("the generation, and the most that were not Ready", []any{l.template().Generation, l.mostDown}, "[3 1]")
}

func TestAFollowerWhoseOwnEditIsRefusedStallsItsTemplate(t *testing.T) {
	l := newUpdateLab(t, followed("1"))
	l.start(2, sandboxManifest{image: "1"})
	l.apply("box-0", sandboxManifest{image: "2", updates: ifNeeded})
	l.apply("box-0", sandboxManifest{image: "2"})
	l.run(moment)
	l.expectTemplate(v1alpha1.ReasonReady)
	l.roll(followed("2"))
	l.expectTemplate(v1alpha1.ReasonRolloutFailed, `Sandbox "box-0"`, "updates.replace: IfNeeded")
	l.expectEqual("what the other ran", l.ran("box-1").recipe, "2")
	l.apply("box-0", sandboxManifest{image: "1", updates: ifNeeded})
	l.run(moment)
	l.expectAll("2", "1")
}

func TestAStalledCanaryThatCannotTakeItsOwnConfigMapStillHalts(t *testing.T) {
	l := startFollowers(t, 2)
	l.roll(followed("bad"))
	l.fail(l.api.delete(l.api.store["Secret"][tokenName], "", ""))
	l.putValue("box-0", "2")
	l.run(time.Minute)
	l.expectTemplate(v1alpha1.ReasonRolloutFailed, `Sandbox "box-0"`, `Secret "token"`)
	l.putToken("1")
	l.roll(followed("1"))
	l.expectAll("1", "1")
	l.expectEqual("the most that were not Ready", l.mostDown, 1)
}
