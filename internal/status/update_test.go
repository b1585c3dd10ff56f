package status

import (
	"testing"
	"time"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
)

func TestAnUpdateCountsAsAnEdit(t *testing.T) {
	l := timeline{Observation: finished()}
	expect := func(offset time.Duration, reason string, inProgress bool) {
		t.Helper()
		if l.at(t, offset, reason); l.Previous.Update.InProgress != inProgress {
			t.Errorf("at %s inProgress is %t", offset, !inProgress)
		}
	}
	expect(0, "Ready", false)
	l.Update.Count, l.Guest = 1, Guest{} // a new manager may not let Ready stand
	expect(time.Hour, "WaitingForAgent", true)
	l.Guest.Agent = Down
	expect(time.Hour+9*time.Minute, "WaitingForAgent", true)
	expect(time.Hour+10*time.Minute, "Timeout", false)
	l.Update.Count = 2
	expect(2*time.Hour, "WaitingForAgent", true)
	l.Guest = finished().Guest
	expect(2*time.Hour, "Ready", false)
	l.Guest.Agent = Down
	expect(3*time.Hour, "WaitingForAgent", false)
	l.Update.Refused, l.Problem = "v3", &problem.Problem{Reason: v1alpha1.ReasonReferenceNotFound}
	expect(4*time.Hour, "ReferenceNotFound", true)
	expect(4*time.Hour+30*time.Second, "ReferenceNotFound", false)
}

// The rejection may be of the spec that the update has just mended.
func TestARejectedVMGetsTheSameGraceAfterAnUpdateAsAfterAnEdit(t *testing.T) {
	for name, change := range map[string]func(*Observation){
		"an edit":   func(o *Observation) { o.Generation++ },
		"an update": func(o *Observation) { o.Update.Count++ },
	} {
		l := timeline{Observation: finished()}
		l.Machine = Machine{Phase: v1alpha1.PhasePending, Rejected: true}
		l.at(t, 0, "MachineRejected")
		change(&l.Observation)
		if l.at(t, time.Hour, "MachineRejected"); l.Previous.Phase != v1alpha1.PhasePending {
			t.Errorf("right after %s the phase is %s", name, l.Previous.Phase)
		}
	}
}

func TestTheDeadlineStopsOnlyWhileNothingButADependencyIsAwaited(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Goal.Held, l.Dependency, l.Guest.Agent = true, problem.Hopeless.New(v1alpha1.ReasonWaitingForDependency, ""), Down
	l.at(t, 0, "WaitingForAgent")
	l.at(t, 10*time.Minute, "Timeout")
	l.Guest.Agent = Up
	if l.at(t, time.Hour, "WaitingForDependency"); !l.recheck.IsZero() || IsOverdue(l.Previous, l.Generation, l.Goal.Timeout, noon.Add(time.Hour)) {
		t.Errorf("the wait is overdue, or ends at %s", l.recheck)
	}
	l.Dependency = nil // the script has yet to get the steps
	l.at(t, 2*time.Hour, "Bootstrapping")
	l.at(t, 2*time.Hour+10*time.Minute, "Timeout")
}

func TestNeverStartedEndsForGood(t *testing.T) {
	for name, test := range map[string]struct {
		vm                    string
		was, mayHaveRun, want bool
	}{
		"no VM yet":                        {"", false, false, true},
		"a VM that has not run":            {"vm", true, false, true},
		"a guest":                          {"vm", true, true, false},
		"one that is gone, or an older VM": {"vm", false, false, false},
	} {
		o := finished()
		o.Binding.VirtualMachine, o.Previous.NeverStarted, o.Machine = test.vm, test.was, Machine{MayHaveRun: test.mayHaveRun}
		if got, _ := Compute(o, noon); got.NeverStarted != test.want {
			t.Errorf("%s: neverStarted is %t", name, got.NeverStarted)
		}
	}
}
