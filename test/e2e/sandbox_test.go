package e2e

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/localvirt"
)

// sandbox drives one Sandbox of a lab.
type sandbox struct {
	t    testing.TB
	lab  *lab
	name string
}

// sandbox names one that the test makes by other means.
func (l *lab) sandbox(name string) *sandbox { return &sandbox{l.t, l, name} }

// create applies a spec as manifestOf takes it, once it is this guest's turn to boot.
func (l *lab) create(name, spec string) *sandbox {
	l.t.Helper()
	s := l.sandbox(name)
	s.awaitTurn()
	s.apply(spec)
	return s
}

var booting = make(chan struct{}, runtime.NumCPU()+1)

// awaitTurn bounds the container guests that boot at once. Call it just before the Sandbox is made.
func (s *sandbox) awaitTurn() {
	if s.lab.kind != localvirt.Container {
		return
	}
	booting <- struct{}{}
	before := len(s.lab.recorder.of(s.name))
	over := func(seen snapshot) bool {
		switch seen.reason() {
		case "", "Pending", "Starting", "WaitingForSSH", "WaitingForAgent", "WaitingForUserData":
			return false
		}
		return true
	}
	go func() {
		const longestTurn = 25 * time.Second // some guests never boot
		_ = wait.PollUntilContextTimeout(s.t.Context(), 100*time.Millisecond, longestTurn, false, func(context.Context) (bool, error) {
			return slices.ContainsFunc(s.lab.recorder.of(s.name)[before:], over), nil
		})
		<-booting
	}()
}

// apply replaces the spec, with kubectl apply.
func (s *sandbox) apply(spec string) {
	s.t.Helper()
	s.lab.apply(manifestOf(s.t, s.name, spec))
}

// patch merges YAML into the spec, with kubectl patch.
func (s *sandbox) patch(spec string) {
	s.t.Helper()
	s.lab.kubectl("patch", "sandbox", s.name, "--type=merge", "--patch=spec: {"+spec+"}")
}

// kubectlWait is kubectl wait for a condition.
func (s *sandbox) kubectlWait(condition string) {
	s.t.Helper()
	s.lab.kubectl("wait", "--for=condition="+condition, "sandbox/"+s.name, "--timeout="+patience.String())
}

// history is every version of the Sandbox, up to at least the one that the API server has now.
func (s *sandbox) history() (seen []snapshot) {
	s.t.Helper()
	var now v1alpha1.Sandbox
	s.lab.get(s.name, &now)
	eventually(s.t, "the recorder", func() error {
		seen = s.lab.recorder.of(s.name)
		if !slices.ContainsFunc(seen, func(v snapshot) bool { return v.ResourceVersion == now.ResourceVersion }) {
			return errors.New("it is behind")
		}
		return nil
	})
	return seen
}

func (s *sandbox) now() snapshot {
	s.t.Helper()
	seen := s.history()
	return seen[len(seen)-1]
}

// mark is the present, for awaitSince and neverSince.
func (s *sandbox) mark() int {
	s.t.Helper()
	return len(s.history()) - 1
}

// awaitSince returns the first status from a mark on that is about its own spec and meets the test.
func (s *sandbox) awaitSince(mark int, what string, met func(snapshot) bool) snapshot {
	s.t.Helper()
	for deadline := time.Now().Add(*patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		for seen := s.lab.recorder.of(s.name); mark < len(seen); mark++ {
			if seen[mark].current() && met(seen[mark]) {
				return seen[mark]
			}
		}
	}
	s.t.Fatalf("gave up waiting for %s to be %s; it is %s", s.name, what, s.now())
	return snapshot{}
}

func (s *sandbox) await(what string, met func(snapshot) bool) snapshot {
	s.t.Helper()
	return s.awaitSince(s.mark(), what, met)
}

func (s *sandbox) awaitCondition(kind string) snapshot {
	s.t.Helper()
	return s.await(kind, func(seen snapshot) bool { return seen.is(kind) })
}

func (s *sandbox) awaitPhase(phase v1alpha1.Phase) snapshot {
	s.t.Helper()
	return s.await(string(phase), func(seen snapshot) bool { return seen.Status.Phase == phase })
}

// awaitReady waits through a Stalled too.
func (s *sandbox) awaitReady() snapshot {
	s.t.Helper()
	return s.awaitCondition(v1alpha1.ConditionReady)
}

// expectReady fails as soon as the Sandbox settles in any other way.
func (s *sandbox) expectReady() snapshot {
	s.t.Helper()
	seen := s.awaitCondition(v1alpha1.ConditionSettled)
	if !seen.ready() {
		s.t.Fatalf("%s is not Ready: %s", s.name, seen)
	}
	return seen
}

// awaitReason waits for Ready's reason, with a message that has all the parts.
func (s *sandbox) awaitReason(reason string, parts ...string) snapshot {
	s.t.Helper()
	return s.await(fmt.Sprintf("%s with %q", reason, parts), func(seen snapshot) bool {
		return seen.reason() == reason && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(seen.message(), part) })
	})
}

// expectStalled waits for Stalled, which must have this reason and these parts in its message.
func (s *sandbox) expectStalled(reason string, parts ...string) snapshot {
	s.t.Helper()
	seen := s.awaitCondition(v1alpha1.ConditionStalled)
	s.t.Log(s.name, seen)
	if seen.reason() != reason {
		s.t.Fatalf("%s is Stalled, but not by %s: %s", s.name, reason, seen)
	}
	expectContains(s.t, seen.message(), parts...)
	return seen
}

// expectTimeout moves the deadline up, which a slow machine could have missed had it been near from the start.
func (s *sandbox) expectTimeout(parts ...string) snapshot {
	s.t.Helper()
	s.patch("readiness: {timeout: 1s}")
	return s.expectStalled(v1alpha1.ReasonTimeout, parts...)
}

// neverSince fails if a status from a mark on was about its own spec and met the test, such as snapshot.ready.
func (s *sandbox) neverSince(mark int, what string, met func(snapshot) bool) {
	s.t.Helper()
	for _, seen := range s.history()[mark:] {
		if seen.current() && met(seen) {
			s.t.Fatalf("%s was %s: %s", s.name, what, seen)
		}
	}
}

// neverForEditsSince leaves out what was still written about the spec of the mark itself.
func (s *sandbox) neverForEditsSince(mark int, what string, met func(snapshot) bool) {
	s.t.Helper()
	generation := s.lab.recorder.of(s.name)[mark].Generation
	s.neverSince(mark, what, func(seen snapshot) bool { return seen.Generation > generation && met(seen) })
}

func (s *sandbox) never(what string, met func(snapshot) bool) {
	s.t.Helper()
	s.neverSince(0, what, met)
}

// vmName waits until there is one.
func (s *sandbox) vmName() string {
	s.t.Helper()
	return s.await("given a VM", func(seen snapshot) bool { return seen.Status.VirtualMachine != "" }).Status.VirtualMachine
}

// instance waits until a guest runs. That may be before it has booted.
func (s *sandbox) instance() (instance *localvirt.Instance) {
	s.t.Helper()
	name := s.vmName()
	eventually(s.t, "a guest", func() (err error) {
		if instance, err = s.lab.cluster.Virt.Instance(s.lab.namespace, name); err == nil && !instance.Alive() {
			return errors.New("it does not run")
		}
		return err
	})
	return instance
}

// sh runs a script as root in the guest, not through the agent, and returns its trimmed output.
func (s *sandbox) sh(script string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), *patience)
	defer cancel()
	out, err := s.instance().Exec(ctx, "sh", "-ec", script)
	check(s.t, err)
	return strings.TrimSpace(out)
}

// gate is a command that waits for open. It is safe as a plain YAML scalar.
func gate(name string) string {
	return "until test -e /var/tmp/gate-" + name + "; do sleep 0.3; done"
}

func (s *sandbox) open(gate string) {
	s.t.Helper()
	s.sh("touch /var/tmp/gate-" + gate)
}

// awaitStep waits until the status shows a step of the current spec running.
func (s *sandbox) awaitStep(name string) snapshot {
	s.t.Helper()
	return s.await("in step "+name, func(seen snapshot) bool {
		return slices.ContainsFunc(seen.Status.Steps, func(step v1alpha1.StepStatus) bool {
			return step.Name == name && step.State == v1alpha1.StepRunning
		})
	})
}

func (s *sandbox) events() []corev1.Event {
	s.t.Helper()
	var events corev1.EventList
	s.lab.list(&events)
	return slices.DeleteFunc(events.Items, func(e corev1.Event) bool {
		return e.InvolvedObject.Kind != "Sandbox" || e.InvolvedObject.Name != s.name
	})
}

func (s *sandbox) awaitEvent(kind, reason string) (event corev1.Event) {
	s.t.Helper()
	eventually(s.t, "an event", func() error {
		for _, event = range s.events() {
			if event.Type == kind && event.Reason == reason {
				return nil
			}
		}
		return fmt.Errorf("%s has no %s %s", s.name, kind, reason)
	})
	return event
}
