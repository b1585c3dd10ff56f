package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"sandbar.dev/sandbar/agent"
)

const (
	maxJournalSize = 256 << 10
	maxErrorSize   = 8 << 10
)

// Read returns the guest's account of its scripts, or nil when none was ever started. Root is "/" in a guest; the
// boot id and processes are read from root/proc.
func Read(root string) (*agent.Recipe, error) {
	recipe, _, err := read(root)
	return recipe, err
}

// Log is where one step's output is. The file holds what the step printed when it last acted, which for a pending
// step was in an earlier delivery. It is missing if the step never had anything to do.
type Log struct {
	agent.Step
	Path string
}

// Logs returns the logs of the steps that Read returns, in order, and then those of the last job of this boot.
func Logs(root string) (logs []Log, err error) {
	recipe, ids, err := read(root)
	for i, id := range ids {
		logs = append(logs, Log{Step: recipe.Steps[i], Path: LogPath(root, id)})
	}
	job, noJob := readJobJournal(root)
	for i, id := range job.ids {
		logs = append(logs, Log{Step: job.steps[i], Path: LogPath(root, id)})
	}
	return logs, errors.Join(err, noJob)
}

func read(root string) (*agent.Recipe, []string, error) {
	head, err := readFile(ScriptPath(root), maxHeaderSize)
	if err != nil || head == "" {
		return nil, nil, err
	}
	machine, latest, err := Header([]byte(head))
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", ScriptPath(root), err)
	}
	// Asked first: a runner that ends in between has by then written the journal that is read below.
	waiting, _, err := readRunner(root, machine, latest)
	if err != nil {
		return nil, nil, err
	}
	e, alive, err := readSettled(root)
	if err != nil {
		return nil, nil, err
	}
	recipe := &agent.Recipe{Machine: machine, State: agent.StatePending}
	if e.machine != machine {
		e = entries{}
	} else if err := describe(root, recipe, e, alive); err != nil {
		return nil, nil, err
	}
	if waiting {
		recipe.Accepted = max(recipe.Accepted, latest)
	}
	return recipe, e.ids, nil
}

// readSettled reads the journal and says whether its runner lives. A runner that is found dead may have ended well a
// moment ago, so only a journal that is the same afterwards counts.
func readSettled(root string) (e entries, alive bool, err error) {
	var previous string
	for range 8 {
		text, err := readFile(Path(root), maxJournalSize)
		if err != nil {
			return e, false, err
		}
		if text == previous {
			return e, false, nil
		}
		if e, err = parse(text); err != nil || e.result == agent.StateReady || e.result == agent.StateFailed {
			return e, false, err
		}
		if alive, err = e.runner.alive(root); alive || err != nil {
			return e, alive, err
		}
		previous = text
	}
	return e, false, errors.New("the journal keeps changing although its runner is gone")
}

func describe(root string, recipe *agent.Recipe, e entries, alive bool) error {
	thisBoot, err := e.runner.ofThisBoot(root)
	if err != nil {
		return err
	}
	recipe.Delivery, recipe.Accepted, recipe.Steps = e.number, e.number, e.steps
	switch {
	case e.result == agent.StateReady:
		recipe.State = agent.StateReady
	case e.result == agent.StateFailed:
		recipe.State, recipe.Error = agent.StateFailed, strings.Join(e.errors, "\n")
		settleRunningStep(e.steps, agent.StepFailed)
	case alive:
		recipe.State = agent.StateRunning
	case !thisBoot:
		recipe.Accepted = 0
		settleRunningStep(e.steps, agent.StepPending)
	case e.result == resultPaused:
		settleRunningStep(e.steps, agent.StepPending)
	default:
		recipe.State = agent.StateFailed
		recipe.Error, err = causeOfDeath(root, e, settleRunningStep(e.steps, agent.StepFailed))
	}
	recipe.Error = strings.ToValidUTF8(recipe.Error[:min(len(recipe.Error), maxErrorSize)], "\uFFFD")
	return err
}

// settleRunningStep gives a state to the step that a runner left unfinished, and returns it, or nil.
func settleRunningStep(steps []agent.Step, state string) *agent.Step {
	for i := range steps {
		if steps[i].State == agent.StepRunning {
			steps[i].State = state
			return &steps[i]
		}
	}
	return nil
}

func causeOfDeath(root string, e entries, step *agent.Step) (string, error) {
	_, lastWords, err := readRunner(root, e.machine, e.number)
	switch {
	case lastWords != "":
		return lastWords, err
	case step != nil:
		return `the recipe's runner was killed during step "` + step.Name + `"`, err
	default:
		return "the recipe's runner was killed", err
	}
}

func readRunner(root, machine string, number int64) (alive bool, lastWords string, err error) {
	text, err := readFile(RunnerPath(root, machine, number), maxErrorSize)
	first, rest, _ := strings.Cut(text, "\n")
	runner, ok := parseProcess(first)
	if !ok {
		return false, "", err
	}
	alive, err = runner.alive(root)
	return alive, strings.TrimSpace(rest), err
}

// readFile returns the start of a regular file, and "" for one that is missing or whose process has just gone.
func readFile(path string, limit int64) (string, error) {
	data, err := readRegular(path, limit)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return "", nil
	}
	return string(data), err
}

func readRegular(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not block the open
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return io.ReadAll(io.LimitReader(file, limit))
}
