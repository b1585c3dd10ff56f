package journal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"sandbar.dev/sandbar/agent"
)

const (
	maxSteps      = 256
	maxErrorLines = 64
	resultPaused  = "paused"
)

// entries is what a journal says, before asking whether its runner lives.
type entries struct {
	machine string
	number  int64
	steps   []agent.Step
	ids     []string
	runner  process
	errors  []string
	result  string
}

var (
	deliveryPattern = regexp.MustCompile(`^([-.\w]{1,253}) ([0-9]{1,18}) `)
	stepPattern     = regexp.MustCompile(`^([0-9]) (\w{1,64}) (".*")$`)
	endPattern      = regexp.MustCompile(`^([0-9]+) (succeeded|skipped|failed) ([0-9]{1,15}) ([01])$`)
)

// parse passes over lines that it cannot read, since a power cut can tear one and a resumed run then appends to it.
func parse(text string) (entries, error) {
	var e entries
	for line := range strings.Lines(text) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole {
			break
		}
		kind, fields, _ := strings.Cut(line, " ")
		if kind == "sandbar-journal" && line != FirstLine {
			return entries{}, fmt.Errorf("the journal has format %.20q, which this agent is too old to read", fields)
		}
		e.add(kind, fields)
	}
	return e, nil
}

func (e *entries) add(kind, fields string) {
	switch kind {
	case "delivery":
		if match := deliveryPattern.FindStringSubmatch(fields); match != nil {
			e.machine, e.number = match[1], digits(match[2])
		}
	case "step":
		e.addStep(fields)
	case "runner":
		if runner, ok := parseProcess(fields); ok {
			e.runner, e.result, e.errors = runner, "", nil
		}
	case "begin":
		if step := e.step(fields); step != nil {
			step.State = agent.StepRunning
		}
	case "end":
		e.endStep(fields)
	case "error":
		if len(e.errors) < maxErrorLines {
			e.errors = append(e.errors, fields)
		}
	case "result":
		if fields == agent.StateReady || fields == agent.StateFailed || fields == resultPaused {
			e.result = fields
		}
	}
}

func (e *entries) addStep(fields string) {
	match := stepPattern.FindStringSubmatch(fields)
	if match == nil || len(e.steps) == maxSteps {
		return
	}
	if name, err := strconv.Unquote(match[3]); err == nil {
		e.steps = append(e.steps, agent.Step{Run: int32(digits(match[1])), Name: name, State: agent.StepPending})
		e.ids = append(e.ids, match[2])
	}
}

func (e *entries) endStep(fields string) {
	match := endPattern.FindStringSubmatch(fields)
	if match == nil {
		return
	}
	if step := e.step(match[1]); step != nil {
		step.State, step.DurationMS, step.Changed = match[2], digits(match[3]), match[4] == "1"
	}
}

// step returns the step with this number, or nil.
func (e *entries) step(number string) *agent.Step {
	n, err := strconv.Atoi(number)
	if err != nil || n < 1 || n > len(e.steps) {
		return nil
	}
	return &e.steps[n-1]
}

// digits converts text that a pattern has already limited to a number that fits.
func digits(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}
