package agent

import (
	"context"
	"net/url"
	"strconv"
)

// FeatureJobs is in the Features of an agent that serves PUT /v1/job, and says for how long it has been idle.
const FeatureJobs = "jobs"

// StateInterrupted is the state of a Job whose runner has gone before its end.
const StateInterrupted = "interrupted"

// Job is the guest's account of the last attempt that it was given in this boot.
type Job struct {
	ID int64 `json:"id"`
	// State is running until finally has ended too. It is then ready or failed.
	State string `json:"state"`
	// Error has a paragraph for each step that has failed so far, in order, with the last lines of its output.
	Error string `json:"error,omitempty"`
	// ExitCode is that of the first step that failed, or 0 if that did not end by itself.
	ExitCode int32 `json:"exit_code,omitempty"`
	// TimedOut is set when the job's timeout ended the steps.
	TimedOut bool   `json:"timed_out,omitempty"`
	Steps    []Step `json:"steps,omitempty"`
	// Outputs has the last line of $SANDBAR_OUTPUT for each name, once the job has ended. OutputsCut is set if any did not fit.
	Outputs    string `json:"outputs,omitempty"`
	OutputsCut bool   `json:"outputs_cut,omitempty"`
}

// StartJob hands the guest a job's script. The guest runs it only in the boot that is named, and only if it has been
// given neither this id nor a higher one, so it is safe to repeat. Status tells how it goes.
func (c *Client) StartJob(ctx context.Context, id int64, bootID string, script []byte) error {
	return c.put(ctx, "/v1/job?"+url.Values{"id": {strconv.FormatInt(id, 10)}, "boot": {bootID}}.Encode(), script)
}
