package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Job is work that runs once, when its Sandbox is Ready. It is never resumed and never runs again by itself: there is
// one attempt at creation, and one for each change of revision or job.
type Job struct {
	// The steps, in order, with the recipe's env. The first one that fails ends them. A line NAME=VALUE that one appends
	// to the file $SANDBAR_OUTPUT goes to status.job.outputs.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:XValidation:rule="self.all(s, self.exists_one(t, t.name == s.name))",message="two steps have the same name: give each its own"
	// +kubebuilder:validation:XValidation:rule="self.all(s, !has(s.reboot) && !has(s.watch))",message="a job runs each step once and is never resumed, so it has no reboot and no watch: move that step to the recipe"
	// +listType=atomic
	Steps []Step `json:"steps"`

	// Steps that each run afterwards, whether the steps succeeded, failed or timed out, which $SANDBAR_JOB_RESULT says.
	// One that fails also fails the job, and never hides an earlier failure.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:XValidation:rule="self.all(s, self.exists_one(t, t.name == s.name))",message="two steps have the same name: give each its own"
	// +kubebuilder:validation:XValidation:rule="self.all(s, !has(s.reboot) && !has(s.watch))",message="a job runs each step once and is never resumed, so it has no reboot and no watch: move that step to the recipe"
	// +listType=atomic
	// +optional
	Finally []Step `json:"finally,omitempty"`

	// How long the steps may take in all. finally then gets as long again, and at least 10m. Default: no limit;
	// readiness.timeout does not cover a job.
	// +optional
	Timeout Duration `json:"timeout,omitempty"`
}

// JobStatus is the present attempt at a job. Once that has ended it never changes, also when the VM stops.
type JobStatus struct {
	// Pending, Running, Complete or Failed.
	State JobState `json:"state"`

	// A hash of the job and the revision that this attempt is for.
	SpecHash string `json:"specHash"`

	// Why it failed: JobFailed, JobTimeout or JobInterrupted. A step's failure is here while finally still runs.
	// +optional
	Reason string `json:"reason,omitempty"`

	// How it ended. After a failure it has the step and its last output.
	// +optional
	Message string `json:"message,omitempty"`

	// 0 once it is Complete, or the exit code of the step that failed. Absent after a timeout or an interruption.
	// +optional
	ExitCode *int32 `json:"exitCode,omitempty"`

	// The first step that failed, timed out or was interrupted.
	// +optional
	Step string `json:"step,omitempty"`

	// The steps, with run 2, and those of finally, with run 3.
	// +listType=atomic
	// +optional
	Steps []StepStatus `json:"steps,omitempty"`

	// What the steps wrote to $SANDBAR_OUTPUT: at most 4 KiB in all, with Secret values redacted.
	// +optional
	Outputs map[string]string `json:"outputs,omitempty"`

	// When the attempt was recorded, just before the guest was asked to run it.
	// +optional
	StartedAt *metav1.Time `json:"startedAt,omitempty"`

	// When Sandbar learnt of its end.
	// +optional
	FinishedAt *metav1.Time `json:"finishedAt,omitempty"`
}

// JobState is how far an attempt has come.
type JobState string

// The states of a job.
const (
	JobPending  JobState = "Pending"
	JobRunning  JobState = "Running"
	JobComplete JobState = "Complete"
	JobFailed   JobState = "Failed"
)

// The values of a StepStatus's Run.
const (
	RunTemplate int32 = iota
	RunSandbox
	RunJob
	RunFinally
)
