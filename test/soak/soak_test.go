// Package soak holds the one-minute version of make soak.
package soak

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sandbar.dev/sandbar/hack/soak"
)

// The manager has the race detector, since only here do its workers, informers and poller all run at once.
// Its flags are the RACE_FLAGS of the Makefile, so that no dependency is compiled again.
func TestSoak(t *testing.T) {
	dir, manager := t.TempDir(), filepath.Join(t.TempDir(), "sandbar")
	build := exec.CommandContext(t.Context(), "go", "build", "-race", "-gcflags=all=-l -dwarf=false", "-buildvcs=false", "-ldflags=-s", "-o", manager, "../../cmd/sandbar")
	build.Env = append(os.Environ(), "CGO_ENABLED=1")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the manager: %v\n%s", err, out)
	}
	tally, err := soak.Run(t.Context(), soak.Options{
		Seed: 1, Users: 12, Operations: 300, Kills: 3, Patience: 4 * time.Minute, Dir: dir, Manager: manager, Progress: t.Output(),
	})
	t.Log("\n", tally)
	expectNoRace(t, dir)
	if err != nil {
		t.Fatal(err)
	}
	// A run in which nothing became Ready, or nothing went wrong, would show nothing.
	for _, name := range []string{
		"checks of Ready", "operations: probe edits", "faults: conflicts", "faults: 429s", "faults: lost replies",
		"faults: dropped user-data", "faults: late reboots", "faults: lost disks", "faults: failing probes",
	} {
		if tally.Count(name) == 0 {
			t.Errorf("the run had no %s", name)
		}
	}
}

func expectNoRace(t *testing.T, dir string) {
	logs, _ := filepath.Glob(filepath.Join(dir, "manager*.log"))
	if len(logs) == 0 {
		t.Error("no manager left a log")
	}
	for _, path := range logs {
		log, err := os.ReadFile(path)
		if err != nil {
			t.Error(err)
		}
		if _, report, found := strings.Cut(string(log), "DATA RACE"); found {
			t.Errorf("%s has a data race:%.8000s", filepath.Base(path), report)
		}
	}
}
