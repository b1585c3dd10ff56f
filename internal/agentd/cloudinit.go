package agentd

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/bootlog"
)

const (
	cloudInitDir     = "run/cloud-init"
	cloudInitLog     = "var/log/cloud-init.log"
	keptCloudInitLog = "var/lib/sandbar/boot/cloud-init.log"
	cloudInitOutput  = "var/log/cloud-init-output.log"
	maxCloudInitFile = 4 << 20
)

// stage is a part of cloud-init's status.json.
type stage struct {
	name            string
	Start, Finished *float64
	Errors          []string
	Recoverable     map[string][]string `json:"recoverable_errors"`
}

// readStages takes a missing or half-written file for one that says nothing yet.
func (h *Host) readStages() (stages []stage) {
	var status struct{ V1 map[string]json.RawMessage }
	data, _ := readRegular(h.path(cloudInitDir+"/status.json"), maxCloudInitFile)
	_ = json.Unmarshal(data, &status)
	for _, name := range []string{"init-local", "init", "modules-config", "modules-final"} {
		if s := (stage{name: name}); json.Unmarshal(status.V1[name], &s) == nil {
			stages = append(stages, s)
		}
	}
	return stages
}

// readCloudInit takes errors from the status, which has them as each stage ends, and the end from the result.
func (h *Host) readCloudInit() (state agent.CloudInit) {
	var result struct{ V1 *stage }
	units := h.cloudInit.units // from before the result is read, since cloud-final also fails after it has written one
	data, _ := readRegular(h.path(cloudInitDir+"/result.json"), maxCloudInitFile)
	if state.Done = json.Unmarshal(data, &result) == nil && result.V1 != nil; state.Done {
		state.Errors = result.V1.Errors
	}
	var recoverable, unfinished []string
	for _, s := range h.readStages() {
		if !state.Done {
			state.Errors = append(state.Errors, s.Errors...)
		}
		for _, level := range slices.Sorted(maps.Keys(s.Recoverable)) {
			recoverable = append(recoverable, s.Recoverable[level]...)
		}
		// Where each stage is a process, the later ones run after one was killed, and nothing says that it was.
		if state.Done && s.Start != nil && s.Finished == nil {
			unfinished = append(unfinished, "its stage "+s.name+" was cut short")
		}
	}
	log := h.readLog().With(recoverable)
	if !state.Done && units.failed != "" {
		state.Done, unfinished = true, []string{units.failed}
	}
	state.Failures, state.Warnings = log.Dropped(), log.Warnings()
	if !state.Done {
		state.Awaited = cmp.Or(log.Running(), units.running)
	}
	h.explain(&state, log, unfinished)
	return state
}

// explain gives each error its failure, and each failure its error, which is all that earlier clients look at.
func (h *Host) explain(state *agent.CloudInit, log bootlog.Log, unfinished []string) {
	if len(state.Errors)+len(state.Failures)+len(unfinished) == 0 {
		return
	}
	reported, output := state.Errors, readEnd(h.path(cloudInitOutput), maxCloudInitFile)
	for _, why := range unfinished {
		failure := agent.CloudInitFailure{Summary: "cloud-init did not finish: " + why, Output: bootlog.LastOutput(output)}
		if running := log.Running(); running != "" {
			failure.Summary += " during " + running
		}
		state.Failures = append(state.Failures, failure)
	}
	for i, failure := range state.Failures {
		if failure.Dropped && failure.Cause+failure.Output == "" { // a boothook, whose output 25.1 does not catch
			state.Failures[i].Output = bootlog.OutputOfBoothook(output)
		}
		state.Errors = append(state.Errors, failure.Summary)
	}
	for _, text := range reported {
		state.Failures = append(state.Failures, bootlog.Explain(text, log, output)...)
	}
	if h.memoryKills() > h.memoryKillsAtStart {
		state.Failures[0].Summary += outOfMemory
	}
}

// readLog starts with the boothook's link to the log if that has been deleted since. cloud-init may still write to it.
func (h *Host) readLog() bootlog.Log {
	var paths []string
	var size int64
	var last os.FileInfo
	for _, path := range []string{h.path(keptCloudInitLog), h.path(cloudInitLog)} {
		if info, err := os.Stat(path); err == nil && !os.SameFile(info, last) {
			paths, size, last = append(paths, path), size+info.Size(), info
		}
	}
	record := &h.cloudInit
	if len(paths) > 0 && size != record.logSize {
		var text strings.Builder
		for _, path := range paths {
			text.WriteString(readEnd(path, maxCloudInitFile))
		}
		record.log, record.logSize, record.logGrew = bootlog.ParseLog(text.String()), size, time.Now()
	}
	return record.log
}
