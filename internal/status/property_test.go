package status

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// disturb changes one thing about the world, or puts all of it right.
func disturb(random *rand.Rand, o *Observation) {
	files, journal := o.Guest.Status.Readiness, o.Guest.Status.Recipe
	states := []string{agent.StatePending, agent.StateRunning, agent.StateReady, agent.StateFailed, "\x1b[2Jready"}
	switch random.IntN(19) {
	case 0:
		o.Generation++
		o.Goal.Delivery += pick[int64](random, 0, 1)
	case 1:
		o.Generation++
		o.Lifetime.Stopped = !o.Lifetime.Stopped
	case 2:
		o.Problem = &problem.Problem{Reason: pick(random, v1alpha1.ReasonReferenceNotFound, v1alpha1.ReasonInvalidSpec), Message: "no"}
	case 3:
		o.Machine = Machine{Phase: v1alpha1.PhaseStarting, Reason: "Starting", Off: random.IntN(2) == 0, Rejected: random.IntN(4) == 0}
	case 4:
		if o.Machine.Running {
			o.Machine.Instance, o.Guest.Agent = o.Machine.Instance+"'", Untried
		}
	case 5:
		o.Guest.Agent = pick(random, Untried, Trying, Down)
	case 6:
		files.State, files.Message = pick(random, states...), pick(random, "", "a\r\x1b[1mb", "hunter2")
		files.UpdatedAt = pick(random, "", "soon", "0000-01-01T00:00:00Z", "2026-01-01T13:00:00.5+01:00")
	case 7:
		journal.State, journal.Error = pick(random, states...), "hunter2"
	case 8:
		journal.Delivery += pick[int64](random, -1, 1)
	case 9:
		journal.Machine = "other"
	case 10:
		o.Guest.Status.CloudInit = agent.CloudInit{Done: random.IntN(2) == 0, Errors: pick(random, nil, []string{"hunter2"})}
	case 11:
		o.Guest.Status.ShutdownPending = true
	case 12:
		o.Guest.Status.Probes = pick(random, nil, []agent.ProbeResult{{ID: "id", State: pick(random, states...), Error: "hunter2"}})
	default:
		good := finished()
		probeIs(agent.StateReady)(&good)
		good.Guest.Status.Recipe.Delivery = o.Goal.Delivery
		if !o.Machine.Running {
			o.Machine = good.Machine
		}
		o.Guest, o.Problem = good.Guest, nil
	}
}

// deserved is the promise, written without the code under test.
func deserved(o Observation) bool {
	s := o.Guest.Status
	return o.Problem == nil && !o.Lifetime.Stopped && o.Machine.Running && o.Guest.Agent == Up &&
		s.CloudInit.Done && len(s.CloudInit.Errors) == 0 && s.Readiness.State == agent.StateReady &&
		s.Recipe.Machine == "vm" && s.Recipe.Delivery == o.Goal.Delivery && s.Recipe.State == agent.StateReady &&
		!s.ShutdownPending && len(s.Probes) == 1 && s.Probes[0].State == agent.StateReady
}

func TestInvariantsHoldOverAnySequence(t *testing.T) {
	readies := 0
	for seed := range uint64(200) {
		random, o, now := rand.New(rand.NewPCG(seed, 0)), finished(), noon
		o.Goal.Secrets = []string{"hunter2"}
		probeIs(agent.StateReady)(&o)
		for step := range 60 {
			disturb(random, &o)
			now = now.Add(pick(random, time.Millisecond, time.Second, 4*time.Minute))
			status, _ := Compute(o, now)
			if fault := violation(o, status, now); fault != "" {
				t.Fatalf("seed %d, step %d: %s\nobserved %+v\nstatus %+v", seed, step, fault, o, status)
			}
			if status.Phase == v1alpha1.PhaseReady {
				readies++
			}
			o.Previous = stored(status)
		}
	}
	if readies < 1000 {
		t.Errorf("only %d of the statuses were Ready, so little was shown", readies)
	}
}

func violation(o Observation, status v1alpha1.SandboxStatus, now time.Time) string {
	is := func(condition string) bool { return meta.IsStatusConditionTrue(status.Conditions, condition) }
	// A manager that has not yet heard from the guest may repeat what its predecessor knew of the same spec and instance.
	inherited := o.Guest.Agent < Up && o.Machine.Running && o.Previous.Phase == v1alpha1.PhaseReady &&
		o.Previous.ObservedGeneration == o.Generation && o.Previous.Instance == o.Machine.Instance
	twice, _ := Compute(o, now)
	rested := o
	rested.Previous = stored(status)
	again, _ := Compute(rested, now)
	text, _ := json.Marshal(status)
	switch {
	case is(v1alpha1.ConditionReady) != deserved(o) && !inherited:
		return "Ready is wrong"
	case is(v1alpha1.ConditionReconciling) && is(v1alpha1.ConditionStalled):
		return "Reconciling with Stalled"
	case is(v1alpha1.ConditionSettled) == is(v1alpha1.ConditionReconciling):
		return "Settled is not the opposite of Reconciling"
	case is(v1alpha1.ConditionReady) != (status.Phase == v1alpha1.PhaseReady), is(v1alpha1.ConditionStalled) != (status.Phase == v1alpha1.PhaseFailed):
		return "the phase contradicts the conditions"
	case is(v1alpha1.ConditionReconciling) && o.Guest.Agent >= Up && now.Sub(status.AttemptStartedAt.Time) >= o.Goal.Timeout:
		return "still waiting after the deadline"
	case !equality.Semantic.DeepEqual(status, twice):
		return "the same observation gave another status"
	case !equality.Semantic.DeepEqual(rested.Previous, again):
		return "the stored status would be written again"
	case strings.Contains(string(text), "hunter2"):
		return "a secret shows"
	}
	return conditionViolation(status, o.Generation)
}

func conditionViolation(status v1alpha1.SandboxStatus, generation int64) string {
	if faults := validation.ValidateConditions(status.Conditions, nil); len(faults) > 0 {
		return faults.ToAggregate().Error()
	}
	for _, c := range status.Conditions {
		kstatus := c.Type == v1alpha1.ConditionReconciling || c.Type == v1alpha1.ConditionStalled
		switch {
		case c.ObservedGeneration != generation || status.ObservedGeneration != generation:
			return c.Type + " is about another generation"
		case kstatus && c.Status != metav1.ConditionTrue:
			return c.Type + " is present while false"
		case strings.ContainsFunc(c.Message, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }):
			return c.Type + " has a control character"
		}
	}
	return ""
}

func stored(status v1alpha1.SandboxStatus) (read v1alpha1.SandboxStatus) {
	text, err := json.Marshal(status)
	if err != nil || json.Unmarshal(text, &read) != nil {
		panic("a status does not survive JSON: " + string(text))
	}
	return read
}
