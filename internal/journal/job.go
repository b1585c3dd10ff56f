package journal

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"sandbar.dev/sandbar/agent"
)

const (
	// JobMachine stands where a recipe's script names its VM. A job's files are in no image, so they need none.
	JobMachine = "job"
	// OutputFile is $SANDBAR_OUTPUT.
	OutputFile = "/run/sandbar-step/job-output"
	// maxOutputs keeps a status within what a client reads, however JSON escapes them.
	maxOutputs    = 16 << 10
	maxOutputFile = 256 << 10
)

// jobEntries is what a job's journal says.
type jobEntries struct {
	entries
	finished string
	exitCode int32
	timedOut bool
	failures int
}

func (e jobEntries) endedWell() bool {
	return e.failures == 0 && len(e.steps) > 0 && !slices.ContainsFunc(e.steps, func(step agent.Step) bool {
		return step.State != agent.StepSucceeded && step.State != agent.StepSkipped
	})
}

func readJobJournal(root string) (e jobEntries, err error) {
	text, err := readFile(filepath.Join(root, jobDir, "journal"), maxJournalSize)
	for line := range strings.Lines(text[:strings.LastIndex(text, "\n")+1]) {
		switch kind, fields, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); kind {
		case "exit":
			if e.failures++; e.failures == 1 {
				e.exitCode = int32(digits(fields) & 0xff)
			}
			e.add("error", "")
		case "timeout":
			e.timedOut = true
		case "finished":
			e.finished = fields
		default:
			e.add(kind, fields)
		}
	}
	return e, err
}

// ReadJob returns the account of an attempt that has been started.
func ReadJob(root string, id int64) *agent.Job {
	// Asked first: a runner that ends in between has by then written the journal that is read below.
	text, noRunner := readFile(filepath.Join(root, jobDir, fmt.Sprintf("runner-%s-%d", JobMachine, id)), maxErrorSize)
	first, _, _ := strings.Cut(text, "\n")
	runner, _ := parseProcess(first)
	alive, unknown := runner.alive(root)
	e, noJournal := readJobJournal(root)
	if e.number != id {
		e = jobEntries{}
	}
	job := &agent.Job{ID: id, State: agent.StateRunning, Steps: e.steps, ExitCode: e.exitCode, TimedOut: e.timedOut}
	job.Error = strings.TrimSpace(strings.Join(e.errors, "\n"))
	job.Error = strings.ToValidUTF8(job.Error[:min(len(job.Error), maxErrorSize)], "\uFFFD")
	ended := e.finished == agent.StateReady || e.finished == agent.StateFailed
	if !ended && (alive || cmp.Or(noRunner, unknown, noJournal) != nil) {
		return job
	}
	job.State = e.finished
	settleRunningStep(e.steps, agent.StepFailed)
	if !ended {
		job.State = agent.StateInterrupted
	} else if !e.endedWell() {
		job.State = agent.StateFailed
	}
	outputs, _ := readFile(filepath.Join(root, OutputFile), maxOutputFile+1) // a step may have removed it
	job.Outputs, job.OutputsCut = lastLines(outputs)
	return job
}

// lastLines keeps the last line for each name, where that fits. No earlier one may pass for it, so a file whose end was
// not read gives none.
func lastLines(text string) (kept string, cut bool) {
	if len(text) > maxOutputFile {
		return "", true
	}
	var lines []string
	seen, size := map[string]bool{}, 0
	for _, line := range slices.Backward(slices.Collect(strings.Lines(strings.TrimPrefix(text, "\uFEFF")))) {
		name, _, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch {
		case seen[name]:
		case size+len(line) > maxOutputs:
			cut = true
		default:
			lines, size = append(lines, line), size+len(line)
		}
		seen[name] = true
	}
	slices.Reverse(lines)
	return strings.Join(lines, ""), cut
}
