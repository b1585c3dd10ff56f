package status

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/bootlog"
)

// maxGuestWarnings keeps status.warnings to a few lines. guestWarning starts each.
const (
	maxGuestWarnings = 4
	guestWarning     = "cloud-init warns"
)

func (o Observation) judgeUserData(b bootstrap) verdict {
	cloudInit := o.Guest.Status.CloudInit
	switch failures := o.userDataFailures(); {
	case len(failures) > 0:
		return fail(v1alpha1.ReasonUserDataFailed, o.describeFailures(failures, b))
	case cloudInit.Interrupted && o.Goal.HasUserData:
		return fail(v1alpha1.ReasonUserDataFailed, "the first boot ended before cloud-init had finished the user-data, and it does not resume: "+
			"reboot with a recipe step or power_state instead, and create the Sandbox again")
	case o.Goal.Mode == v1alpha1.AgentExternal && o.Goal.WaitFor == v1alpha1.WaitUserData && !o.Guest.Status.UserDataRan:
		return wait(v1alpha1.PhaseWaitingForUserData,
			"waiting for the image's agent to report userdata_ran: have the user-data create /var/lib/grain/userdata-ran at its end")
	case cloudInit.Done, o.Goal.Mode == v1alpha1.AgentExternal:
		return succeed("the user-data ran")
	case b.state() == agent.StateRunning && o.Goal.WaitFor != v1alpha1.WaitUserData:
		return wait(v1alpha1.PhaseBootstrapping, b.summary())
	}
	return wait(v1alpha1.PhaseWaitingForUserData, "waiting for cloud-init to finish")
}

// userDataFailures makes what it can of the bare errors that the first release's agent gives.
func (o Observation) userDataFailures() (failures []agent.CloudInitFailure) {
	cloudInit := o.Guest.Status.CloudInit
	if len(cloudInit.Failures) > 0 {
		return cloudInit.Failures
	}
	for _, text := range cloudInit.Errors {
		failures = append(failures, bootlog.Explain(filter{o.Goal.Secrets}.redact(text), bootlog.Log{}, "")...)
	}
	return failures
}

func (o Observation) partWasDropped() bool {
	return slices.ContainsFunc(o.Guest.Status.CloudInit.Failures, func(f agent.CloudInitFailure) bool { return f.Dropped })
}

func (o Observation) describeFailures(failures []agent.CloudInitFailure, b bootstrap) string {
	text := filter{o.Goal.Secrets}
	var blocks []string
	for _, failure := range failures[:min(len(failures), 8)] {
		block := text.line(failure.Summary, maxLine)
		// Before the recipe has begun, the readiness files are those of the user's own script.
		if len(blocks) == 0 && b.journal == nil && b.state() == agent.StateRunning && b.readiness.Phase != "" && !failure.Dropped {
			block += fmt.Sprintf(" in phase %q", b.readiness.Phase)
		}
		// cloud-init and the scripts quote the user-data in pieces that cannot be recognised.
		if failure.Cause != "" && !o.Goal.HasSecretUserData {
			block += ": " + text.line(failure.Cause, maxLine)
		}
		if failure.Output != "" && !o.Goal.HasSecretUserData {
			block += "; last output:\n" + text.details(failure.Output)
		}
		blocks = append(blocks, block)
	}
	return cut(strings.Join(blocks, "\n\n"), maxDetails) + "\n\nsee kubectl sandbox logs --cloud-init"
}

func (o Observation) consoleReport() string {
	report := o.Guest.Console.Finding
	if lines := o.Guest.Console.Lines; lines != "" && !o.Goal.HasSecretUserData {
		report += ":\n" + filter{o.Goal.Secrets}.details(lines)
	}
	return report + "\n\nsee kubectl sandbox logs --console"
}

// warnings leaves out cloud-init's unless the user gave it something to warn of: many images warn by themselves.
func (o Observation) warnings() []string {
	warnings := slices.Concat(o.Machine.Warnings, o.Goal.Warnings)
	reported := o.Guest.Status.CloudInit.Warnings
	switch {
	case !o.Goal.HasUserData, o.Lifetime.Halted():
	case o.Guest.Agent != Up && meta.FindStatusCondition(o.Previous.Conditions, v1alpha1.ConditionAgentConnected) != nil:
		// They still hold while the guest is silent, and to lose them would repeat their events.
		return append(warnings, slices.DeleteFunc(slices.Clone(o.Previous.Warnings), func(w string) bool { return !strings.HasPrefix(w, guestWarning) })...)
	case o.Goal.HasSecretUserData && len(reported) > 0:
		return append(warnings, guestWarning+" of the user-data, which is secret: see kubectl sandbox logs --cloud-init")
	default:
		for _, text := range reported[:min(len(reported), maxGuestWarnings)] {
			warnings = append(warnings, guestWarning+": "+filter{o.Goal.Secrets}.line(text, maxLine))
		}
	}
	return warnings
}
