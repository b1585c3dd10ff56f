package status

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/recipe"
)

// bootstrap is the guest's report, held against the current delivery. Its texts are safe to show.
type bootstrap struct {
	// readiness is nil when there is no recipe and the guest does not use the protocol.
	readiness *v1alpha1.GuestReadiness
	// stale is set when the guest says failed about an earlier delivery.
	stale bool
	// delivered is set when the current script, if any, has ended well.
	delivered bool
	// journal is nil unless it describes the current delivery.
	journal *agent.Recipe
}

func (b bootstrap) state() string {
	if b.readiness == nil {
		return ""
	}
	return b.readiness.State
}

// summary is "phase: message".
func (b bootstrap) summary() string {
	r := b.readiness
	if r == nil {
		return "no report from the guest"
	}
	text := r.Message
	if r.State == agent.StateFailed {
		text = cmp.Or(headline(r.Error), text)
	}
	if r.Phase != "" && text != "" {
		return r.Phase + ": " + text
	}
	return cmp.Or(r.Phase, text, "the guest says "+r.State)
}

func (o Observation) readBootstrap() bootstrap {
	text := filter{o.Goal.Secrets}
	b := bootstrap{readiness: text.readiness(o.Guest.Status.Readiness), delivered: o.Goal.Delivery == 0}
	switch {
	case o.Goal.Delivery == 0:
	case o.Goal.Mode == v1alpha1.AgentManaged:
		o.holdToJournal(&b, text)
	default:
		o.holdToFinalStamp(&b)
	}
	if failure := o.Guest.Status.VolumeError; failure != "" {
		b.readiness = &v1alpha1.GuestReadiness{State: agent.StateFailed, Phase: "volumes", Error: text.details(failure)}
	}
	return b
}

// holdToJournal lets the journal overrule the files, which any step and any image can write.
func (o Observation) holdToJournal(b *bootstrap, text filter) {
	journal := o.Guest.Status.Recipe
	if journal == nil || journal.Machine != o.Binding.VirtualMachine {
		journal = &agent.Recipe{}
	}
	if journal.Delivery != o.Goal.Delivery {
		// Before the first script begins, the files are those of the image's or the user's own bootstrap.
		foreign := journal.Delivery == 0 && b.readiness != nil && b.state() != agent.StateReady
		if !foreign {
			b.stale = b.state() == agent.StateFailed
			b.readiness = &v1alpha1.GuestReadiness{State: agent.StatePending, Message: o.awaitedDelivery(journal, text)}
		}
		return
	}
	b.journal, b.delivered = journal, journal.State == agent.StateReady
	if b.readiness == nil && (len(o.Goal.Steps) > 0 || !b.delivered) {
		b.readiness = &v1alpha1.GuestReadiness{State: agent.StatePending, Message: "the readiness files are missing"}
	}
	switch {
	case b.delivered:
	case journal.State == agent.StateFailed:
		b.readiness.State, b.readiness.Error = agent.StateFailed, text.details(journal.Error)
		b.readiness.Phase = cmp.Or(o.stepIn(journal, agent.StepFailed), b.readiness.Phase)
	default:
		if stamped := b.state(); stamped == agent.StateReady || stamped == agent.StateFailed || len(o.Goal.Steps) == 0 {
			b.readiness.Phase, b.readiness.Message = o.stepIn(journal, agent.StepRunning), ""
		}
		b.readiness.State, b.readiness.Error = agent.StateRunning, ""
		if b.readiness.Phase == "" && b.readiness.Message == "" {
			b.readiness.Message = "the recipe is starting"
		}
	}
}

// holdToFinalStamp believes only the recipe's own last stamp, since an External agent shows no journal.
func (o Observation) holdToFinalStamp(b *bootstrap) {
	switch files := o.Guest.Status.Readiness; {
	case files == nil:
		b.readiness = &v1alpha1.GuestReadiness{State: agent.StatePending, Message: "waiting for the recipe to start"}
	case files.Message == recipe.FinalMessage(o.Binding.VirtualMachine, o.Goal.Delivery):
		b.delivered = true
	case b.state() == agent.StateReady:
		b.readiness.State = agent.StateRunning
	}
}

func (o Observation) awaitedDelivery(journal *agent.Recipe, text filter) string {
	switch {
	case max(journal.Delivery, journal.Accepted) > o.Goal.Delivery:
		return "the guest has run a later recipe than its Secret knows of, as after a restore: change spec.revision"
	case o.Guest.Status.JournalError != "":
		return text.line("the guest's journal cannot be read: "+o.Guest.Status.JournalError, maxLine)
	case journal.Accepted != o.Goal.Delivery && o.Guest.DeliveryError != "":
		return text.line("the guest did not take the recipe: "+o.Guest.DeliveryError, maxLine)
	}
	for _, step := range journal.Steps {
		if step.State == agent.StepRunning && journal.State == agent.StateRunning {
			return fmt.Sprintf("the new recipe starts when step %q of the previous one ends; "+
				"if the edit changed or dropped it, it is ended after 30s, once it holds no package manager's lock", text.line(step.Name, maxWord))
		}
	}
	return "waiting for the recipe to start"
}

// stepIn names the goal's first step that the journal has in this state.
func (o Observation) stepIn(journal *agent.Recipe, state string) string {
	for _, step := range o.Goal.Steps {
		if recorded(journal, step).State == state {
			return step.Name
		}
	}
	return ""
}

func recorded(journal *agent.Recipe, step Step) agent.Step {
	if journal != nil {
		for _, entry := range journal.Steps {
			if entry.Run == step.Run && entry.Name == step.Name {
				return entry
			}
		}
	}
	return agent.Step{}
}

var stepStates = map[string]v1alpha1.StepState{
	agent.StepRunning: v1alpha1.StepRunning, agent.StepSucceeded: v1alpha1.StepSucceeded,
	agent.StepSkipped: v1alpha1.StepSkipped, agent.StepFailed: v1alpha1.StepFailed,
}

// steps lists the goal's steps, so a guest can add none of its own.
func (o Observation) steps(journal *agent.Recipe) (steps []v1alpha1.StepStatus, progress string) {
	all := slices.Concat(o.Goal.Steps, o.Goal.HeldSteps)
	if len(all) == 0 || o.Goal.Mode != v1alpha1.AgentManaged {
		return nil, ""
	}
	finished := 0
	for _, step := range all {
		status := stepStatus(journal, step)
		if isDone(status) {
			finished++
		}
		steps = append(steps, status)
	}
	return steps, fmt.Sprintf("%d/%d", finished, len(steps))
}

func stepStatus(journal *agent.Recipe, step Step) v1alpha1.StepStatus {
	entry := recorded(journal, step)
	status := v1alpha1.StepStatus{Run: step.Run, Name: step.Name, State: cmp.Or(stepStates[entry.State], v1alpha1.StepPending)}
	if status.State != v1alpha1.StepPending && status.State != v1alpha1.StepRunning {
		const maxMS = int64(365 * 24 * time.Hour / time.Millisecond)
		status.Duration = &metav1.Duration{Duration: time.Duration(min(max(entry.DurationMS, 0), maxMS)) * time.Millisecond}
		status.Changed = entry.Changed
	}
	return status
}

func isDone(step v1alpha1.StepStatus) bool {
	return step.State == v1alpha1.StepSucceeded || step.State == v1alpha1.StepSkipped
}

const recipeFinished = "the recipe finished"

// finalMessage matches recipe.FinalMessage, which is worded for the manager and not for people.
var finalMessage = regexp.MustCompile(`^recipe finished \(delivery \d+ to [-a-z0-9]+\)$`)

func (f filter) readiness(files *agent.Readiness) *v1alpha1.GuestReadiness {
	if files == nil {
		return nil
	}
	readiness := &v1alpha1.GuestReadiness{
		State: files.State, Phase: f.line(files.Phase, maxWord), Message: f.line(files.Message, maxLine), ReadyName: f.line(files.ReadyName, maxWord),
	}
	if finalMessage.MatchString(files.Message) {
		readiness.Message = recipeFinished
	}
	switch files.State {
	case agent.StatePending, agent.StateRunning, agent.StateReady:
	case agent.StateFailed: // the error file outlives its failure
		readiness.Error = f.details(files.Error)
	default:
		// Quoted when cleaning changed it, so that it cannot turn into a state that means something.
		if readiness.State = f.line(files.State, maxWord); readiness.State != files.State {
			readiness.State = `"` + readiness.State + `"`
		}
	}
	// The API server cannot store every time that Go can parse.
	if updated, err := time.Parse(time.RFC3339, files.UpdatedAt); err == nil && updated.Year() >= 1970 && updated.Year() < 9999 {
		readiness.UpdatedAt = stamp(updated)
	}
	return readiness
}
