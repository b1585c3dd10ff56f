package simulation

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/gz"
)

func TestOneCommitEndsTheSameInAnyOrder(t *testing.T) {
	for name, test := range map[string]struct {
		updates v1alpha1.Updates
		after   sandboxManifest
	}{"Pinned": {after: sandboxManifest{revision: "2"}}, "Follow": {follow, sandboxManifest{job: "2"}}} {
		// The parts are the Sandboxes, the template and the Secret's and ConfigMaps' values.
		for _, order := range []string{"stv", "svt", "tsv", "tvs", "vst", "vts"} {
			for _, gap := range []time.Duration{0, 15 * time.Second} {
				t.Run(fmt.Sprint(name, " ", order, " ", gap), func(t *testing.T) {
					l := newUpdateLab(t, templateManifest{recipe: "1", updates: test.updates})
					l.start(2, sandboxManifest{})
					parts := map[rune]func(){
						's': func() { l.apply("box-0", test.after); l.apply("box-1", test.after) },
						't': func() { l.putTemplate("base", templateManifest{recipe: "2", updates: test.updates}) },
						'v': func() { l.putToken("2"); l.putValue("box-0", "2") },
					}
					for _, part := range order {
						l.run(gap)
						parts[part]()
					}
					l.run(100 * time.Millisecond)
					if test.updates != follow && l.status("box-0").Phase == v1alpha1.PhaseReady {
						t.Errorf("it is Ready before it can have run the last part, on %+v", l.ran("box-0"))
					}
					l.run(time.Minute)
					l.expectAll("2", "2")
					l.expectEqual("the value", l.ran("box-0").value, "2")
				})
			}
		}
	}
}

func TestTheWindowOfARevision(t *testing.T) {
	for name, test := range map[string]struct {
		// These are seconds from the revision.
		stop, edit, start int
		taken             bool
	}{
		"outlasts a restart":                    {5, 29, 40, true},
		"is kept by the next manager":           {5, 29, 10, true},
		"is not begun again by the next":        {5, 35, 25, false},
		"ends while no manager runs":            {5, 34, 60, false},
		"takes an early edit after a long time": {5, 10, 600, true},
		"ends for a manager that runs":          {50, 34, 51, false},
	} {
		t.Run(name, func(t *testing.T) {
			l := newUpdateLab(t, templateManifest{recipe: "1"})
			l.start(1, sandboxManifest{})
			l.apply("box-0", sandboxManifest{revision: "2"})
			l.after(time.Duration(test.stop)*time.Second, l.stop)
			l.after(time.Duration(test.edit)*time.Second, func() { l.putTemplate("base", templateManifest{recipe: "2"}); l.putToken("2") })
			l.after(time.Duration(test.start)*time.Second, func() { l.startManager() })
			if l.run(11 * time.Minute); test.taken {
				l.expectAll("2", "2")
				l.putToken("3")
				l.run(moment)
				l.expectOutdated("box-0", `Secret "token"`)
				return
			}
			l.expectEqual("what ran", ofTemplate(l.ran("box-0")), words{recipe: "1", token: "1"})
			l.expectOutdated("box-0", "the template's recipe", `Secret "token"`, "change spec.revision")
			l.audit.checkAtRest()
		})
	}
}

func TestASlowReconcileDoesNotStretchTheWindow(t *testing.T) {
	l := newUpdateLab(t, templateManifest{recipe: "1"})
	l.start(1, sandboxManifest{})
	l.apply("box-0", sandboxManifest{revision: "2"})
	l.run(30 * time.Second)
	l.intercept = func(_ *process, r *request) error {
		if r.verb == "get" && r.kind == "SandboxTemplate" {
			r.delay, l.intercept = 10*time.Second, nil
		}
		return nil
	}
	l.putTemplate("base", templateManifest{recipe: "2"})
	l.run(8 * time.Second)
	l.roll(templateManifest{recipe: "3"})
	l.expectEqual("what ran", l.ran("box-0").recipe, "1")
	l.expectOutdated("box-0", "the template's recipe")
}

func TestARotatedSecretReachesFollowersAndOutdatesTheRest(t *testing.T) {
	l := newUpdateLab(t, templateManifest{recipe: "1"})
	l.apply("pinned", sandboxManifest{})
	l.start(2, sandboxManifest{updates: follow})
	l.fail(l.api.delete(&corev1.Secret{ObjectMeta: named(tokenName)}, "", ""))
	l.run(time.Minute)
	l.expectAll("1", "1")
	l.running[0].loseSources("Secret")
	l.putToken("2")
	l.run(time.Minute)
	l.expectEqual("the tokens", []string{l.ran("box-0").token, l.ran("box-1").token, l.ran("pinned").token}, "[2 2 1]")
	l.expectOutdated("pinned", `Secret "token" has changed`)
	l.putToken("1")
	l.run(time.Minute)
	l.expectAll("1", "1")
}

// asFirstRelease takes from a Sandbox's Secret what the first release did not write.
func (l *updateLab) asFirstRelease(name string) {
	edit(l.api, l.status(name).VirtualMachine, func(secret *corev1.Secret) {
		var applied map[string]json.RawMessage
		unzipped, err := gzip.NewReader(bytes.NewReader(secret.Data["pinned.json.gz"]))
		if err != nil || json.NewDecoder(unzipped).Decode(&applied) != nil || applied["used"] == nil || applied["own"] == nil {
			l.t.Fatalf("the Secret holds %s: %v", applied, err)
		}
		delete(applied, "used")
		delete(applied, "own")
		text, _ := json.Marshal(applied)
		secret.Data["pinned.json.gz"] = gz.Compress(text)
	})
}

func TestASecretOfAnEarlierReleaseIsComparedAndNotWritten(t *testing.T) {
	for name, rotatedAt := range map[string]time.Duration{"rotated before the upgrade": 0, "rotated after it": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			l := newUpdateLab(t, templateManifest{recipe: "1"})
			l.start(1, sandboxManifest{})
			l.stop()
			l.asFirstRelease("box-0")
			writes, updates := l.writes(), l.tally["update"]
			l.after(rotatedAt, func() {
				l.expectEqual("writes before the rotation", l.writes(), writes)
				l.putToken("2")
			})
			l.restart(time.Second)
			l.run(3 * time.Minute)
			l.expectOutdated("box-0", `Secret "token"`)
			l.audit.checkAtRest()
			l.putToken("1")
			l.run(moment)
			l.expectAll("1", "1")
			l.putTemplate("base", templateManifest{recipe: "2"})
			l.run(moment)
			l.expectOutdated("box-0", "the template's recipe")
			l.expectEqual("writes of the Secret", l.tally["update"], updates)
			l.apply("box-0", sandboxManifest{revision: "2"})
			l.run(time.Minute)
			l.expectAll("2", "1")
		})
	}
}
