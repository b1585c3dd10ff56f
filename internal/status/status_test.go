package status

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/recipe"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// finished is a Sandbox whose two steps have ended well under delivery 7.
func finished() Observation {
	return Observation{
		Generation: 1, Previous: v1alpha1.SandboxStatus{ObservedGeneration: -1}, Binding: Binding{VirtualMachine: "vm"},
		Goal: Goal{
			Mode: v1alpha1.AgentManaged, WaitFor: v1alpha1.WaitAuto, Timeout: 10 * time.Minute,
			Delivery: 7, Steps: []Step{{1, "build"}, {1, "test"}},
		},
		Machine: Machine{Running: true, Instance: "first", IP: "192.0.2.1"},
		Guest: Guest{Agent: Up, Status: agent.Status{
			Health:    agent.Health{Readiness: &agent.Readiness{State: agent.StateReady, Phase: "done"}},
			CloudInit: agent.CloudInit{Done: true},
			Recipe: &agent.Recipe{Machine: "vm", Accepted: 7, Delivery: 7, State: agent.StateReady, Steps: []agent.Step{
				{Run: 1, Name: "build", State: agent.StepSucceeded}, {Run: 1, Name: "test", State: agent.StepSucceeded},
			}},
		}},
	}
}

func noRecipe(o *Observation) {
	o.Goal.Delivery, o.Goal.Steps, o.Guest.Status.Recipe, o.Guest.Status.Readiness = 0, nil, nil, nil
}

func external(o *Observation) {
	o.Goal.Mode, o.Guest.Status = v1alpha1.AgentExternal, agent.Status{Health: o.Guest.Status.Health}
}

func testStepIs(o *Observation, recipeState, stepState string) {
	o.Guest.Status.Recipe.State, o.Guest.Status.Recipe.Steps[1].State = recipeState, stepState
}

func TestVerdicts(t *testing.T) {
	verdicts{
		"finished":               {func(*Observation) {}, "Ready", "the recipe finished"},
		"an earlier delivery":    {func(o *Observation) { o.Goal.Delivery = 8 }, "Bootstrapping", "waiting for the recipe to start"},
		"a later delivery":       {func(o *Observation) { o.Goal.Delivery = 6 }, "Bootstrapping", "change spec.revision"},
		"a copied disk":          {func(o *Observation) { o.Guest.Status.Recipe.Machine = "other" }, "Bootstrapping", "waiting for the recipe"},
		"a baked ready":          {func(o *Observation) { o.Guest.Status.Recipe = nil }, "Bootstrapping", "waiting for the recipe"},
		"a step stamps ready":    {func(o *Observation) { testStepIs(o, agent.StateRunning, agent.StepRunning) }, "Bootstrapping", "test"},
		"the files were removed": {func(o *Observation) { o.Guest.Status.Readiness = nil }, "Bootstrapping", "missing"},
		"a reboot":               {func(o *Observation) { o.Guest.Status.CloudInit.Done = false }, "WaitingForUserData", "cloud-init"},
		"a silent agent":         {func(o *Observation) { o.Guest.Agent = Down }, "WaitingForAgent", "does not answer"},
		"a volume":               {func(o *Observation) { o.Guest.Status.VolumeError = "not blank" }, "BootstrapFailed", "volumes: not blank"},
		"a killed runner": {func(o *Observation) {
			testStepIs(o, agent.StateFailed, agent.StepFailed)
			o.Guest.Status.Recipe.Error = "the runner was killed"
		}, "BootstrapFailed", "test: the runner was killed"},
		"a failure that has been fixed": {func(o *Observation) {
			testStepIs(o, agent.StateFailed, agent.StepFailed)
			o.Guest.Status.Readiness.State, o.Goal.Delivery = agent.StateFailed, 8
		}, "Bootstrapping", "waiting for the recipe"},
		"failed is never Ready, whatever is waited for": {func(o *Observation) {
			o.Guest.Status.Readiness.State, o.Goal.Delivery, o.Goal.WaitFor = agent.StateFailed, 8, v1alpha1.WaitAgent
		}, "Bootstrapping", "waiting for the recipe"},
		"the guest says failed later": {func(o *Observation) {
			o.Guest.Status.Readiness = &agent.Readiness{State: agent.StateFailed, Message: "the database died"}
		}, "BootstrapFailed", "the database died"},
		"the image's own bootstrap fails first": {func(o *Observation) {
			o.Guest.Status.Recipe.Delivery = 0
			o.Guest.Status.Readiness = &agent.Readiness{State: agent.StateFailed, Phase: "image", Error: "no licence"}
		}, "BootstrapFailed", "image: no licence"},
		"the script is refused": {func(o *Observation) {
			o.Goal.Delivery, o.Guest.DeliveryError, o.Guest.Status.DiskFull = 8, "no room", true
		}, "Bootstrapping", "the guest's disk is full; the guest did not take the recipe: no room"},
		"cloud-init fails": {func(o *Observation) {
			o.Guest.Status.CloudInit.Errors = []string{`('scripts_user', RuntimeError('1 failures'))`}
		}, "UserDataFailed", "cloud-init's module scripts_user failed: 1 failures\n"},
		"a first boot cut short": {func(o *Observation) {
			o.Guest.Status.CloudInit.Interrupted, o.Goal.HasUserData = true, true
		}, "UserDataFailed", "first boot ended"},
		"a first boot cut short, with no user-data to lose": {func(o *Observation) { o.Guest.Status.CloudInit.Interrupted = true }, "Ready", ""},
		"a stock image":  {noRecipe, "Ready", "the guest is up"},
		"no files":       {func(o *Observation) { noRecipe(o); o.Goal.WaitFor = v1alpha1.WaitBootstrap }, "Bootstrapping", "readiness/state"},
		"keys not there": {func(o *Observation) { noRecipe(o); o.Goal.Delivery = 2 }, "Bootstrapping", "waiting"},
		"an unknown state": {func(o *Observation) {
			noRecipe(o)
			o.Guest.Status.Readiness = &agent.Readiness{State: "warming"}
		}, "Bootstrapping", "the guest says warming"},
		"a state that cleans to ready": {func(o *Observation) {
			noRecipe(o)
			o.Guest.Status.Readiness = &agent.Readiness{State: "re\x00ady"}
		}, "Bootstrapping", `"ready"`},
		"External, a step's ready": {external, "Bootstrapping", "done"},
		"External, the recipe's ready": {func(o *Observation) {
			external(o)
			o.Guest.Status.Readiness.Message = recipe.FinalMessage("vm", 7)
		}, "Ready", ""},
		"External, user-data": {func(o *Observation) { external(o); o.Goal.WaitFor = v1alpha1.WaitUserData }, "WaitingForUserData", "userdata-ran"},
		"SSH, no banner":      {func(o *Observation) { o.Goal.WaitFor = v1alpha1.WaitSSH }, "WaitingForSSH", "port 22"},
		"a spare without its keys": {func(o *Observation) {
			o.Binding.Pool, o.Goal.WaitFor, o.Guest.SSH, o.Guest.Status.Recipe.Delivery = "pool", v1alpha1.WaitSSH, Up, 1
		}, "Bootstrapping", "waiting for the recipe"},
		"a spare with its keys": {func(o *Observation) {
			o.Binding.Pool, o.Goal.WaitFor = "pool", v1alpha1.WaitAgent
			testStepIs(o, agent.StateRunning, agent.StepRunning)
		}, "Ready", "the agent answers"},
		"an edit that cannot be applied": {func(o *Observation) {
			o.Problem = &problem.Problem{Reason: v1alpha1.ReasonInvalidSpec, Message: "bad"}
		}, "InvalidSpec", "bad"},
	}.check(t)
}

// verdicts are edits of a finished Sandbox, with the reason of Ready and a part of its message.
type verdicts map[string]struct {
	edit            func(*Observation)
	reason, message string
}

func (cases verdicts) check(t *testing.T) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			o := finished()
			c.edit(&o)
			status, _ := Compute(o, noon)
			ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
			if ready.Reason != c.reason || !strings.Contains(ready.Message, c.message) || (ready.Status == metav1.ConditionTrue) != (c.reason == "Ready") {
				t.Errorf("Ready is %s/%s %q, want %s %q", ready.Status, ready.Reason, ready.Message, c.reason, c.message)
			}
		})
	}
}

// timeline feeds each status back as the next observation's previous one.
type timeline struct {
	Observation
	recheck time.Time
}

func (l *timeline) at(t *testing.T, offset time.Duration, reason string) {
	t.Helper()
	l.Previous, l.recheck = Compute(l.Observation, noon.Add(offset))
	if settled := meta.FindStatusCondition(l.Previous.Conditions, v1alpha1.ConditionSettled); settled.Reason != reason {
		t.Fatalf("at %s the reason is %s (%s), want %s", offset, settled.Reason, settled.Message, reason)
	}
}

func TestOnlyCreationEditsAndLossMoveTheDeadline(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Guest.Agent = Down
	l.at(t, 0, "WaitingForAgent")
	if want := noon.Add(10 * time.Minute); !l.recheck.Equal(want) {
		t.Errorf("recheck at %s, want %s", l.recheck, want)
	}
	l.Machine.Instance = "second"
	l.at(t, 9*time.Minute, "WaitingForAgent")
	l.at(t, 10*time.Minute, "Timeout")
	if l.Previous.Restarts != 1 {
		t.Errorf("restarts = %d, want 1", l.Previous.Restarts)
	}
	l.Guest.Agent = Up
	l.at(t, time.Hour, "Ready")
	l.Guest.Agent = Down
	l.at(t, 2*time.Hour, "WaitingForAgent")
	l.at(t, 2*time.Hour+10*time.Minute, "Timeout")
	l.Generation++
	l.at(t, 3*time.Hour, "WaitingForAgent")
}

func TestAMissingReferenceGetsThirtySeconds(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Problem = &problem.Problem{Reason: v1alpha1.ReasonReferenceNotFound, Message: "no Secret"}
	for offset, want := range []v1alpha1.Phase{v1alpha1.PhasePending, v1alpha1.PhasePending, v1alpha1.PhaseFailed} {
		if l.at(t, time.Duration(offset)*15*time.Second, "ReferenceNotFound"); l.Previous.Phase != want {
			t.Errorf("after %d s the phase is %s, want %s", offset*15, l.Previous.Phase, want)
		}
	}
}

func TestOnlyAnAdvancingImportHoldsTheDeadline(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Machine = Machine{Phase: v1alpha1.PhasePreparingDisk, Reason: "PreparingDisk"}
	for i, percent := range []int32{0, 30, 60} {
		l.Machine.ImportedPercent = percent
		l.at(t, time.Duration(i)*9*time.Minute, "PreparingDisk")
	}
	l.Machine.ImportedPercent = 5
	l.at(t, 23*time.Minute, "PreparingDisk")
	l.Machine.ImportedPercent = 50
	l.at(t, 28*time.Minute, "Timeout")
}

func TestANewManagerWaitsForItsFirstPoll(t *testing.T) {
	l := timeline{Observation: finished()}
	l.at(t, 0, "Ready")
	l.Guest = Guest{}
	l.at(t, time.Hour, "Ready")
	l.Guest.Agent = Trying
	l.at(t, time.Hour, "Ready")

	edited, replaced := l, l
	edited.Generation++
	edited.at(t, time.Hour, "WaitingForAgent")
	replaced.Machine.Instance = "second"
	replaced.at(t, time.Hour, "WaitingForAgent")
	l.Guest.Agent = Down
	l.at(t, time.Hour, "WaitingForAgent")
}

func TestAnOutageAloneIsNoTimeout(t *testing.T) {
	l := timeline{Observation: finished()}
	running := l.Machine
	l.Machine, l.Guest = Machine{Phase: v1alpha1.PhaseStarting, Reason: "Starting"}, Guest{}
	l.at(t, 0, "Starting")
	l.Machine = running
	l.at(t, time.Hour, "WaitingForAgent")
	l.Guest.Agent = Trying
	l.at(t, time.Hour, "Timeout")
}

func TestABannerDoesNotOutvoteAFailure(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Goal.WaitFor, l.Guest.SSH = v1alpha1.WaitSSH, Up
	testStepIs(&l.Observation, agent.StateFailed, agent.StepFailed)
	l.at(t, 0, "BootstrapFailed")
	l.Guest = Guest{Agent: Down, SSH: Up}
	l.at(t, time.Second, "WaitingForAgent")
	l.Generation, l.Machine.Instance = 2, "second"
	l.at(t, 2*time.Second, "WaitingForAgent")
	l.at(t, 3*time.Second, "WaitingForAgent")
}

func TestKubeVirtGetsTimeToTakeAMendedSpec(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Machine = Machine{Phase: v1alpha1.PhaseStarting, Reason: "FailedCreate", Rejected: true}
	for i, want := range []v1alpha1.Phase{v1alpha1.PhaseFailed, v1alpha1.PhaseStarting, v1alpha1.PhaseFailed} {
		l.Generation = int64(min(i, 1)) + 1
		if l.at(t, time.Duration(i)*rejectionGrace, "MachineRejected"); l.Previous.Phase != want {
			t.Errorf("look %d: the phase is %s, want %s", i, l.Previous.Phase, want)
		}
	}
}

func TestExpiryGivesTheGuestTimeToStop(t *testing.T) {
	sandbox := &v1alpha1.Sandbox{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(noon)}}
	l := timeline{Observation: finished()}
	l.Guest.Agent = Down
	l.Lifetime = LifetimeOf(sandbox, time.Hour, noon)
	l.at(t, 0, "WaitingForAgent")
	l.at(t, 10*time.Minute, "Timeout")
	if want := noon.Add(time.Hour); !l.recheck.Equal(want) {
		t.Errorf("recheck at %s, want %s", l.recheck, want)
	}
	l.Lifetime = LifetimeOf(sandbox, time.Hour, noon.Add(time.Hour))
	l.at(t, time.Hour, "Stopping")
	l.Machine = Machine{Off: true}
	l.at(t, time.Hour+time.Second, "Expired")
	if meta.FindStatusCondition(l.Previous.Conditions, v1alpha1.ConditionReady) != nil {
		t.Error("an expired Sandbox still has Ready")
	}
}

func TestAGuestsTextIsCleanedRedactedAndBounded(t *testing.T) {
	o := finished()
	o.Goal.Secrets, o.Goal.HasSecretUserData = []string{"hunter2", "hunter2-and-more"}, true
	testStepIs(&o, agent.StateFailed, agent.StepFailed)
	o.Guest.Status.Recipe.Error = "step \"test\" failed; last output:\n\x1b[31mhun\x1b[0mter2\x1b]0;title\a hunter2-and-more\u202e\n" +
		strings.Repeat("é", maxDetails)
	status, _ := Compute(o, noon)
	message := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionStalled).Message
	if want := "step \"test\" failed; last output:\n[redacted] [redacted]\néé"; !strings.HasPrefix(message, want) || len(message) > maxDetails {
		t.Errorf("the message has %d bytes and starts %q, want %q", len(message), message[:80], want)
	}

	o = finished()
	o.Goal.HasSecretUserData, o.Guest.Status.CloudInit.Errors = true, []string{`('runcmd', TypeError("login hunter2"))`}
	status, _ = Compute(o, noon)
	if message := status.Conditions[0].Message; strings.Contains(message, "hunter2") || !strings.Contains(message, "module runcmd") {
		t.Errorf("an error that quotes a Secret's user-data became %q", message)
	}
}

func TestHeadline(t *testing.T) {
	for message, want := range map[string]string{
		"one line":                          "one line",
		"a failure\nand a hint":             "a failure",
		"failed; last output:\nnoise\n why": "failed; last output: why",
		"failed:\nwhy\n\nsee the log":       "failed: why",
	} {
		if got := headline(message); got != want {
			t.Errorf("headline(%q) = %q, want %q", message, got, want)
		}
	}
}
