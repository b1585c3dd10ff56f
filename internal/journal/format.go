// Package journal reads what a recipe script leaves on a guest's disk: which delivery ran, and how each step ended.
//
// The journal is stored data: a guest's agent reads what scripts of any release wrote. A reader skips the lines that
// it does not know, so new kinds of line need no new version.
//
//	sandbar-journal 1
//	delivery MACHINE NUMBER CLOCK
//	step RUN ID "NAME"               one for each step, in order; steps are counted from 1
//	runner BOOT PID START            a process took the delivery up, at first or after a reboot
//	begin STEP
//	end STEP STATE MILLISECONDS CHANGED
//	error TEXT                       one for each line of the error
//	result ready|failed|paused       paused: for a shutdown or a later delivery
//
// A job has a journal of its own, which does not outlive the boot. Each of its failures ends with a result, and it adds:
//
//	exit CODE                        of the step that has just failed, or 0 if that did not end by itself
//	timeout                          the job's timeout ended the steps
//	finished ready|failed            once finally has ended too
package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
)

// Where a script keeps its files, below the guest's root.
const (
	stateDir = "var/lib/sandbar/recipe"
	runDir   = "run/sandbar/recipe"
	logDir   = "var/log/sandbar"
	jobDir   = "run/sandbar/job"
)

// FirstLine starts every journal and names its format.
const FirstLine = "sandbar-journal 1"

// Path is where the journal is.
func Path(root string) string { return filepath.Join(root, stateDir, "journal") }

// ScriptPath is where the last accepted script is.
func ScriptPath(root string) string { return filepath.Join(root, stateDir, "script") }

// RunnerPath is where the process that runs a delivery, or waits to, names itself as "BOOT PID START". Any further
// lines are an error that did not fit on the disk.
func RunnerPath(root, machine string, number int64) string {
	return filepath.Join(root, runDir, fmt.Sprintf("runner-%s-%d", machine, number))
}

// LogPath is where the output of the step with this id is.
func LogPath(root, id string) string { return filepath.Join(root, logDir, id+".log") }

// WatchDirs are the directories in which a change can alter what Read or ReadJob returns. A watcher may create them, with mode
// 0700. A runner that is killed changes no file, so a watcher must also read at intervals.
func WatchDirs(root string) []string {
	return []string{filepath.Join(root, stateDir), filepath.Join(root, runDir), filepath.Join(root, jobDir)}
}

// StepLine is the line that announces a step.
func StepLine(run int32, id, name string) string {
	return fmt.Sprintf("step %d %s %q", run, id, name)
}

// FormatHeader returns the lines that a script starts with.
func FormatHeader(machine string, number int64) string {
	return fmt.Sprintf("#!/bin/sh\n# sandbar delivery %d to %s\n", number, machine)
}

const maxHeaderSize = 512

var headerPattern = regexp.MustCompile(`^#!/bin/sh\n# sandbar delivery ([0-9]{1,18}) to ([-.\w]{1,253})\n`)

// Header returns the machine and the delivery number that a script's first lines name.
func Header(script []byte) (machine string, number int64, err error) {
	match := headerPattern.FindSubmatch(script)
	if match == nil {
		return "", 0, errors.New("not a recipe script: it does not start with the two lines that Sandbar writes")
	}
	number, err = strconv.ParseInt(string(match[1]), 10, 64)
	return string(match[2]), number, err
}
