// Package status turns observations into conditions, a phase and a message. It is pure, and is told the time.
package status

import (
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
)

// Observation is all that decides a Sandbox's status.
type Observation struct {
	Generation int64
	Previous   v1alpha1.SandboxStatus
	Binding    Binding
	Lifetime   Lifetime
	Goal       Goal
	// Problem is what kept this generation from being applied, if anything did.
	Problem *problem.Problem
	// Unsure is set while requests fail that could show the deadline to have been met.
	Unsure  bool
	Machine Machine
	// Guest is about Machine.Instance, and counts only while that runs.
	Guest Guest
	// Position is what NextPosition last returned.
	Position Position
	// Update is about what the Secret holds. Compute sets its InProgress.
	Update v1alpha1.UpdateStatus
	// Outdated has no Reason while the Sandbox runs what its sources say.
	Outdated Outdated
	// Job is nil for a Sandbox without one.
	Job *Job
	// Dependency is what keeps the Sandbox's own steps held, if anything still does.
	Dependency *problem.Problem
}

// Binding says which VM is the Sandbox's, and how it came to be.
type Binding struct {
	VirtualMachine, Pool, ColdStartReason string
	// Replaces is the VM that has to be gone before this one is created.
	Replaces string
}

// Outdated is the condition of that name.
type Outdated struct{ Reason, Message string }

// Goal is what the guest must reach.
type Goal struct {
	Image   string
	Mode    v1alpha1.AgentMode
	WaitFor v1alpha1.WaitMode
	Timeout time.Duration
	// UnreachableAfter is the silence that ends Ready.
	UnreachableAfter time.Duration
	// IdleTimeout is 0 for none.
	IdleTimeout time.Duration
	// Delivery is the number of the current script, or 0. A script without Steps brings only keys and a hostname.
	Delivery int64
	Steps    []Step
	Probes   []Probe
	// Held is set while the script lacks the Sandbox's own steps, HeldSteps, which wait for its dependencies.
	Held      bool
	HeldSteps []Step

	HasUserData, HasSecretUserData bool
	PersistentRoot                 bool
	TemplateGeneration             int64
	// Secrets are texts to redact.
	Secrets []string
	// Warnings are what is suspect in the user-data.
	Warnings []string
}

// Probe is one that the guest must pass.
type Probe struct {
	Name string
	agent.Probe
}

// Step names one step of the goal.
type Step struct {
	Run  int32
	Name string
}

// WaitsForSSH reports whether port 22 decides.
func (g Goal) WaitsForSSH() bool {
	return g.WaitFor == v1alpha1.WaitSSH || g.Mode == v1alpha1.AgentNone
}

// Machine is what KubeVirt says of the VM.
type Machine struct {
	// UID is the VM's, while there is one.
	UID string
	// Running is set while an instance runs, is not paused and is not being ended.
	Running bool
	// Off is set when the VM is halted and no instance is left.
	Off bool
	// MayHaveRun is set when there is a sign, now, that a guest runs or has run.
	MayHaveRun bool
	// Instance is the UID of an instance that has started. Pod and IP are the name and the address of its pod.
	Instance, Pod, IP string
	// Termination is the last that was seen, which may be old. Failed is the UID of an instance that could not start.
	Termination *v1alpha1.Termination
	Failed      string

	// Phase, Reason and Message say why it is not Running. Rejected means that waiting will not help.
	Phase           v1alpha1.Phase
	Reason, Message string
	Rejected        bool

	ImportedPercent int32
	// Importing is set while an import runs that may yet finish.
	Importing bool
	Warnings  []string
	// RestartRequired says what waits for the next start.
	RestartRequired string
	Resize          ResizeFailure
}
