package status

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/bootlog"
	"sandbar.dev/sandbar/internal/recipe"
)

func probeIs(state string) func(*Observation) {
	return func(o *Observation) {
		o.Goal.Probes, o.Guest.Status.Features = []Probe{{"web", agent.Probe{ID: "id"}}}, []string{agent.FeatureProbes}
		o.Guest.Status.Probes = []agent.ProbeResult{{ID: "id", State: state, Error: "failed: refused"}}
	}
}

func TestProbes(t *testing.T) {
	and := func(edit func(*Observation)) func(*Observation) {
		return func(o *Observation) { probeIs(agent.StateReady)(o); edit(o) }
	}
	verdicts{
		"passed":    {probeIs(agent.StateReady), "Ready", "the recipe finished, and the probes pass"},
		"pending":   {probeIs(agent.StatePending), "Bootstrapping", `the first result of probe "web"`},
		"failed":    {probeIs(agent.StateFailed), "ProbeFailed", `probe "web" failed: refused`},
		"edited":    {and(func(o *Observation) { o.Goal.Probes[0].ID = "new" }), "Bootstrapping", "the first result"},
		"rebooted":  {and(func(o *Observation) { o.Guest.Status.Probes = nil }), "Bootstrapping", "the first result"},
		"no recipe": {func(o *Observation) { probeIs(agent.StateFailed)(o); noRecipe(o) }, "ProbeFailed", "web"},
		"a failure is named first": {func(o *Observation) {
			probeIs(agent.StateFailed)(o)
			o.Goal.Probes = slices.Insert(o.Goal.Probes, 0, Probe{Name: "db"})
		}, "ProbeFailed", "web"},
		"an old agent":             {and(func(o *Observation) { o.Guest.Status.Features = nil }), "AgentRequired", "stop the Sandbox and start it, which discards its root"},
		"on a persistent root":     {and(func(o *Observation) { o.Guest.Status.Features, o.Goal.PersistentRoot = nil, true }), "AgentRequired", "keeps its root"},
		"that may yet be replaced": {and(func(o *Observation) { o.Guest.Status.Features, o.Guest.Status.CloudInit.Done = nil, false }), "WaitingForUserData", ""},
	}.check(t)
}

func TestAFailingProbeHasUntilTheDeadlineAndCanComeBack(t *testing.T) {
	l := timeline{Observation: finished()}
	for i, step := range [][2]string{{"ready", "Ready"}, {"failed", "ProbeFailed"}, {"failed", "ProbeFailed"}, {"failed", "Timeout"}, {"ready", "Ready"}} {
		probeIs(step[0])(&l.Observation)
		l.at(t, time.Duration(i)*9*time.Minute, step[1])
	}
}

func TestAPendingShutdownIsNeverReady(t *testing.T) {
	cases := verdicts{}
	for _, mode := range []v1alpha1.WaitMode{v1alpha1.WaitAuto, v1alpha1.WaitBootstrap, v1alpha1.WaitUserData, v1alpha1.WaitAgent, v1alpha1.WaitSSH} {
		for _, errors := range [][]string{nil, {"broken"}} {
			c := cases[""]
			c.edit = func(o *Observation) {
				o.Goal.WaitFor, o.Guest.SSH, o.Guest.Status.ShutdownPending, o.Guest.Status.CloudInit.Errors = mode, Up, true, errors
			}
			if c.reason, c.message = "Bootstrapping", "shutdown or reboot"; errors != nil && mode != v1alpha1.WaitAgent && mode != v1alpha1.WaitSSH {
				c.reason, c.message = "UserDataFailed", "broken"
			}
			cases[fmt.Sprint(mode, errors)] = c
		}
	}
	cases.check(t)
}

func TestAFailureInUserDataReadsLikeOneInAStep(t *testing.T) {
	script := func(o *Observation) {
		o.Guest.Status.CloudInit.Failures = []agent.CloudInitFailure{{Summary: "runcmd failed with exit code 127", Output: "frob: not found"}}
	}
	dropped := func(o *Observation) {
		o.Guest.Status.CloudInit.Failures = []agent.CloudInitFailure{{Summary: "a part was dropped", Cause: "no such variable", Dropped: true}}
	}
	verdicts{
		"a script":         {script, "UserDataFailed", "runcmd failed with exit code 127; last output:\nfrob: not found\n\nsee kubectl sandbox logs --cloud-init"},
		"secret user-data": {func(o *Observation) { script(o); o.Goal.HasSecretUserData = true }, "UserDataFailed", "exit code 127\n\nsee"},
		"in a phase": {func(o *Observation) {
			script(o)
			o.Guest.Status.Recipe, o.Guest.Status.Readiness = nil, &agent.Readiness{State: agent.StateRunning, Phase: "packages"}
		}, "UserDataFailed", `exit code 127 in phase "packages"; last output`},
		"a dropped part":       {dropped, "UserDataFailed", "a part was dropped: no such variable"},
		"that ends the recipe": {func(o *Observation) { dropped(o); testStepIs(o, agent.StateFailed, agent.StepPending) }, "UserDataFailed", "a part was dropped"},
		"an include": {func(o *Observation) {
			o.Guest = Guest{Agent: Down, Console: bootlog.Console{Finding: "no include", Lines: "404 for http://a.example/b", UserDataFailed: true}}
		}, "UserDataFailed", "no include:\n404 for http://a.example/b"},
	}.check(t)
}

func TestWarnings(t *testing.T) {
	l := timeline{Observation: finished()}
	l.Goal.Warnings, l.Guest.Status.CloudInit.Warnings = []string{"ours"}, []string{"a\x1b[1m\nb", "c", "d", "e", "f"}
	const all = "[ours cloud-init warns: a b cloud-init warns: c cloud-init warns: d cloud-init warns: e]"
	for _, step := range []struct {
		edit         func()
		reason, want string
	}{
		{func() {}, "Ready", "[ours]"},
		{func() { l.Goal.HasUserData = true }, "Ready", all},
		{func() { l.Guest = Guest{Agent: Down} }, "WaitingForAgent", all},
		{func() { l.Guest = finished().Guest }, "Ready", "[ours]"},
		{func() { l.Goal.HasSecretUserData, l.Guest.Status.CloudInit.Warnings = true, []string{"hunter2"} }, "Ready",
			"[ours cloud-init warns of the user-data, which is secret: see kubectl sandbox logs --cloud-init]"},
	} {
		step.edit()
		if l.at(t, 0, step.reason); fmt.Sprint(l.Previous.Warnings) != step.want {
			t.Errorf("got %q, want %s", l.Previous.Warnings, step.want)
		}
	}
}

// timedOut makes the deadline pass as the observation is made.
func timedOut(edit func(*Observation)) func(*Observation) {
	return func(o *Observation) { o.Goal.Timeout = 0; edit(o) }
}

func TestATimeoutNamesWhatIsAwaited(t *testing.T) {
	panicked := func(o *Observation) {
		o.Guest = Guest{Agent: Down, Console: bootlog.ReadConsole("\x1b]0;title\a\x00Kernel\b panic\u202e\r\n")}
	}
	verdicts{
		"a script":                 {timedOut(func(o *Observation) { o.Guest.Status.CloudInit = agent.CloudInit{Awaited: "runcmd"} }), "Timeout", "it is waiting for runcmd"},
		"a probe":                  {timedOut(probeIs(agent.StateFailed)), "Timeout", `probe "web" failed: refused`},
		"an External agent's file": {timedOut(func(o *Observation) { external(o); o.Goal.WaitFor = v1alpha1.WaitUserData }), "Timeout", "/var/lib/grain/userdata-ran"},
		"the console, cleaned":     {timedOut(panicked), "Timeout", ":\nKernel panic\n\nsee kubectl sandbox logs --console"},
		"or withheld":              {timedOut(func(o *Observation) { panicked(o); o.Goal.HasSecretUserData = true }), "Timeout", "must run\n\nsee"},
	}.check(t)

	l := timeline{Observation: finished()}
	l.Guest = Guest{Agent: Down}
	l.at(t, 0, "WaitingForAgent")
	l.Guest.ReadingConsole = true
	l.at(t, time.Hour, "WaitingForAgent")
	l.Guest.ReadingConsole = false
	l.at(t, time.Hour, "Timeout")
}

func TestOnceReadyNothingSaysWhatTheLastStepWasDoing(t *testing.T) {
	l := timeline{Observation: finished()}
	testStepIs(&l.Observation, agent.StateRunning, agent.StepRunning)
	l.Guest.Status.Readiness = &agent.Readiness{State: agent.StateRunning, Phase: "test", Message: "compiling"}
	l.at(t, 0, "Bootstrapping")
	l.Guest = finished().Guest
	l.Guest.Status.Readiness.Message = recipe.FinalMessage("vm", 7)
	l.at(t, time.Second, "Ready")
	if text, _ := json.Marshal(l.Previous); strings.Contains(string(text), "compiling") || l.Previous.Readiness.Message != "the recipe finished" {
		t.Errorf("the status is %s", text)
	}
}

func TestThreeInstancesThatEndInOneStepHaltTheVM(t *testing.T) {
	inTest := func(o *Observation) { testStepIs(o, agent.StateRunning, agent.StepRunning) }
	doings := map[rune]func(*Observation){
		't': inTest,
		'b': func(o *Observation) { testStepIs(o, agent.StateRunning, agent.StepPending) },
		'r': func(o *Observation) { o.Guest.Status.UserDataRan = true },
		'e': func(o *Observation) { inTest(o); o.Generation++ },
		'u': func(o *Observation) {
			o.Goal.HasUserData, o.Guest.Status.Recipe, o.Guest.Status.ShutdownPending = true, nil, true
		},
		'h': func(o *Observation) { // this manager hangs in the step, while another sees Ready come and go
			inTest(o)
			next, _ := Compute(*o, noon)
			o.Previous, o.Position, o.Guest = stored(next), o.NextPosition(), Guest{Agent: Down}
			meta.FindStatusCondition(o.Previous.Conditions, v1alpha1.ConditionReady).LastTransitionTime.Time = noon.Add(time.Minute)
		},
		'l': func(o *Observation) { // only the agent's last words show the step
			inTest(o)
			o.Guest = Guest{Agent: Down, LastWords: new(o.Guest.Status)}
		},
	}
	const halted = `BootstrapFailed: 3 instances in a row ended in step "test"`
	for instances, want := range map[string]string{
		"ttt": halted, "tlt": halted, "bttt": halted, "uuu": "UserDataFailed: 3 instances in a row ended in the user-data",
		"tt": "Starting", "ttbt": "Starting", "ttrt": "Starting", "rrr": "Starting", "ttte": "Starting", "tth": "Starting",
	} {
		o := finished()
		look := func() {
			next, _ := Compute(o, noon)
			o.Previous, o.Position = stored(next), o.NextPosition()
		}
		for i, doing := range instances {
			o.Machine, o.Guest = Machine{UID: "vm", Running: true, Instance: fmt.Sprint(i)}, finished().Guest
			doings[doing](&o)
			look()
			o.Machine = Machine{UID: "vm", Phase: v1alpha1.PhaseStarting, Reason: "Starting"}
			look()
			look()
		}
		ready := meta.FindStatusCondition(o.Previous.Conditions, v1alpha1.ConditionReady)
		if got := ready.Reason + ": " + ready.Message; !strings.HasPrefix(got, want) || IsInterrupted(o.Previous, o.Generation) == (want == "Starting") ||
			(o.Previous.Steps[1].State == v1alpha1.StepFailed) != (want == halted) {
			t.Errorf("%s: got %s with %+v and %+v, want %s", instances, got, o.Previous.Interruptions, o.Previous.Steps, want)
		}
	}
}

func TestNoPartOfASecretReachesAnyField(t *testing.T) {
	files := func(o *Observation, state, text string) {
		noRecipe(o)
		o.Guest.Status.Readiness = &agent.Readiness{State: state, Phase: text, Message: text, ReadyName: text, Error: text, UpdatedAt: text}
	}
	places := map[string]func(o *Observation, text string){
		"the readiness files": func(o *Observation, text string) { files(o, text, text) },
		"their error":         func(o *Observation, text string) { files(o, agent.StateFailed, text) },
		"the journal": func(o *Observation, text string) {
			o.Guest.Status.Recipe.State, o.Guest.Status.Recipe.Error = agent.StateFailed, text
		},
		"a damaged journal": func(o *Observation, text string) { o.Guest.Status.Recipe, o.Guest.Status.JournalError = nil, text },
		"a refused script":  func(o *Observation, text string) { o.Guest.Status.Recipe, o.Guest.DeliveryError = nil, text },
		"a volume":          func(o *Observation, text string) { o.Guest.Status.VolumeError = text },
		"a probe": func(o *Observation, text string) {
			probeIs(agent.StateFailed)(o)
			o.Guest.Status.Probes[0].Error = text
		},
		"a warning":       func(o *Observation, text string) { o.Guest.Status.CloudInit.Warnings = []string{text} },
		"what is awaited": func(o *Observation, text string) { o.Guest.Status.CloudInit = agent.CloudInit{Awaited: text} },
		"the console":     func(o *Observation, text string) { o.Guest = Guest{Agent: Down, Console: bootlog.ReadConsole(text)} },
		"an old agent's error": func(o *Observation, text string) {
			o.Guest.Status.CloudInit.Errors = []string{fmt.Sprintf("('runcmd', TypeError(%q))", text)}
		},
		"a failure of user-data": func(o *Observation, text string) {
			o.Guest.Status.CloudInit.Failures = []agent.CloudInitFailure{{Summary: text, Cause: text, Output: bootlog.Tail(text)}}
		},
	}
	const letters = "JKQXYZ" // no status has four of these in a row
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		var lines []string
		for _, length := range []int{4 + random.IntN(30), 4500, 12} {
			line := make([]byte, length)
			for i := range line {
				line[i] = letters[random.IntN(len(letters))]
			}
			lines = append(lines, string(line[:2])+"' "+string(line[2:]))
		}
		text := "using" + strings.Repeat(".", random.IntN(250)) + strings.Join(lines, "\n")
		// As it is, as a shell quotes it, and as the first release's agent cuts it.
		text = []string{text, strings.NewReplacer("'", `'\''`, "\n", `\n`).Replace(text), text[:4096]}[seed%3]
		for place, put := range places {
			o := finished()
			o.Goal.Secrets, o.Goal.HasUserData, o.Goal.Timeout = lines, true, 0
			put(&o, text)
			status, _ := Compute(o, noon)
			shown, _ := json.Marshal(status)
			runs := strings.FieldsFunc(strings.ReplaceAll(string(shown), "' ", ""), func(c rune) bool { return !strings.ContainsRune(letters, c) })
			if slices.ContainsFunc(runs, func(run string) bool { return len(run) >= 4 }) || !strings.Contains(string(shown), "using") {
				t.Errorf("seed %d, %s: the status is %.1500s", seed, place, shown)
			}
		}
	}
}
