package recipe

import (
	"fmt"
	"slices"
	"time"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/journal"
)

// Job is everything that the script of one attempt does.
type Job struct {
	ID int64
	// Env holds literal values, and is that of both lists of steps.
	Env            []v1alpha1.EnvVar
	Steps, Finally []Step
	Timeout        v1alpha1.Duration
	// Secrets are as in a Delivery.
	Secrets []string
}

// Runs returns the steps and those of finally.
func (j Job) Runs() []Run {
	return []Run{{Index: v1alpha1.RunJob, Env: j.Env, Steps: j.Steps}, {Index: v1alpha1.RunFinally, Steps: j.Finally}}
}

// FinallyLimit is how long the steps of finally may take in all, for a job's timeout. It is 0 for none.
func FinallyLimit(timeout time.Duration) time.Duration {
	if timeout == 0 {
		return 0
	}
	return max(timeout, 10*time.Minute)
}

// RenderJob returns a job's script. As root, `sh FILE --detach` starts it in the background, each time that it is called.
func RenderJob(j Job) []byte {
	s := &script{delivery: Delivery{Machine: journal.JobMachine, Number: j.ID, Runs: j.Runs(), Secrets: j.Secrets}, uses: []string{"job_main"}}
	s.describe()
	n := 0
	for _, run := range s.delivery.Runs {
		for _, step := range run.Steps {
			n++
			s.step(n, run, step)
		}
	}
	timeout := j.Timeout.Or(0)
	settings := []string{
		assign("run_env", exports(append(slices.Clip(j.Env), v1alpha1.EnvVar{Name: "SANDBAR_OUTPUT", Value: journal.OutputFile}))),
		assign("output_file", journal.OutputFile),
		assign("last_job_step", fmt.Sprint(len(j.Steps))),
		assign("job_limit", fmt.Sprint(timeout.Milliseconds())),
		assign("job_limit_text", string(j.Timeout)),
		assign("finally_limit", fmt.Sprint(FinallyLimit(timeout).Milliseconds())),
	}
	s.function("describe_job", append(settings, s.programs()...)...)
	return s.whole("job_main")
}
