package v1alpha1

// Condition types.
const (
	// ConditionReady is True when the VM is up, its agent answers, the user-data and the recipe now in the spec
	// finished with no failure, and the probes pass. When False it carries the blocking reason and message. It is absent
	// once Stopped or Expired.
	ConditionReady = "Ready"
	// ConditionSettled is True when the Sandbox is Ready, Stalled, Stopped or Expired, or with a job when it is Complete or
	// Failed. Its message is one line.
	ConditionSettled = "Settled"
	// ConditionReconciling is present while Sandbar is waiting for something that may still happen in time.
	ConditionReconciling = "Reconciling"
	// ConditionStalled is present after a failure or a missed deadline. A later fix clears it.
	ConditionStalled = "Stalled"
	// ConditionBootstrapped is the guest's report. Its message is "phase: message".
	ConditionBootstrapped = "Bootstrapped"
	// ConditionMachineRunning is True while the VM's instance runs, and otherwise passes on KubeVirt's reason.
	ConditionMachineRunning = "MachineRunning"
	// ConditionAgentConnected is True while the agent answers. It is absent with agent.mode None.
	ConditionAgentConnected = "AgentConnected"
	// ConditionRestartRequired is present while a machine edit waits for the next start.
	ConditionRestartRequired = "RestartRequired"
	// ConditionOutdated is present while a Sandbox runs something other than what its template, ConfigMaps and Secrets
	// now say. It does not affect Ready.
	ConditionOutdated = "Outdated"
	// ConditionDiskResizeFailed is present while the root's claim cannot be expanded to a raised machine.disk.size, which
	// may then be lowered again. It does not affect Ready.
	ConditionDiskResizeFailed = "DiskResizeFailed"
	// ConditionComplete is present once a job has ended well.
	ConditionComplete = "Complete"
	// ConditionFailed is present beside Stalled in a Sandbox with a job: for good once that has failed, and until the
	// cause is mended if it has not begun.
	ConditionFailed = "Failed"
)

// Reasons of Bootstrapped.
const (
	ReasonPending = "Pending"
	ReasonRunning = "Running"
	ReasonReady   = "Ready"
	ReasonFailed  = "Failed"
)

// Reasons of Stalled, which Ready and Settled repeat. While a Sandbox is Reconciling, their reason is the name of
// the phase, unless one of the next group or one of KubeVirt's says more.
const (
	ReasonBootstrapFailed   = "BootstrapFailed"
	ReasonUserDataFailed    = "UserDataFailed"
	ReasonInvalidSpec       = "InvalidSpec"
	ReasonInvalidUserData   = "InvalidUserData"
	ReasonUserDataTooBig    = "UserDataTooBig"
	ReasonAgentRequired     = "AgentRequired"
	ReasonNameConflict      = "NameConflict"
	ReasonMachineRejected   = "MachineRejected"
	ReasonCredentialsLost   = "CredentialsLost"
	ReasonReferenceNotFound = "ReferenceNotFound"
	ReasonDependencyFailed  = "DependencyFailed"
	ReasonTimeout           = "Timeout"
)

// Reasons for waiting.
const (
	// ReasonKubeVirtMissing means that the cluster does not serve KubeVirt's API.
	ReasonKubeVirtMissing = "KubeVirtMissing"
	// ReasonRequestFailed means that the API server refused or failed a request, which is being tried again.
	ReasonRequestFailed = "RequestFailed"
	// ReasonAgentUnreachable means that the agent has not answered yet, or has stopped answering.
	ReasonAgentUnreachable = "AgentUnreachable"
	// ReasonProbeFailed means that one of readiness.probes fails.
	ReasonProbeFailed = "ProbeFailed"
	// ReasonWaitingForDependency means that one of dependsOn has yet to be Ready. No deadline runs meanwhile.
	ReasonWaitingForDependency = "WaitingForDependency"
	// ReasonReplacing means that the Sandbox is to get a new VM, and something has to happen first.
	ReasonReplacing = "Replacing"
)

// Reasons of a Sandbox with a job.
const (
	// ReasonWaitingForQuota means that a ResourceQuota has no room for the VM yet. No deadline runs meanwhile.
	ReasonWaitingForQuota = "WaitingForQuota"
	ReasonJobRunning      = "JobRunning"
	ReasonJobComplete     = "JobComplete"
	ReasonJobFailed       = "JobFailed"
	ReasonJobTimeout      = "JobTimeout"
	// ReasonJobInterrupted means that the attempt did not reach its end, or that its end is not known.
	ReasonJobInterrupted = "JobInterrupted"
)

// Reasons of DiskResizeFailed: the API server refused the request, or the storage driver did not fulfil it.
const (
	ReasonExpansionRefused = "ExpansionRefused"
	ReasonExpansionFailed  = "ExpansionFailed"
)

// Reasons of Outdated, and of a SandboxTemplate's conditions.
const (
	// ReasonSourcesChanged means that a Sandbox has yet to take up an edit of its sources.
	ReasonSourcesChanged = "SourcesChanged"
	// ReasonReplacementPending means that the Sandbox gets a new VM when it takes that edit up.
	ReasonReplacementPending = "ReplacementPending"
	// ReasonReplacementRequired means that all that is left to take up needs a new VM, which updates.replace does not allow.
	ReasonReplacementRequired = "ReplacementRequired"
	// ReasonRollingOut means that a template's followers are being updated.
	ReasonRollingOut = "RollingOut"
	// ReasonRolloutFailed means that a follower has stalled on a template's sources as they are now.
	ReasonRolloutFailed = "RolloutFailed"
)

// ReasonConnected is the reason of AgentConnected when it is True.
const ReasonConnected = "Connected"

// ReasonFilling is the reason of a SandboxPool's conditions while it boots, replaces or removes spares.
const ReasonFilling = "Filling"

// ReasonDiskReset is the reason of the Warning event for a replaced instance whose root was ephemeral.
const ReasonDiskReset = "DiskReset"
