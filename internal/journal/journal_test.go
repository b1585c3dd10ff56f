package journal_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/journal"
	"sandbar.dev/sandbar/internal/journal/journaltest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

// guest is in boot "now", has accepted the delivery for the machine "lab", and runs process 7 and the zombie 8.
func guest(t testing.TB, accepted int64, text string) string {
	root := t.TempDir()
	write(t, root+"/proc/sys/kernel/random/boot_id", "now\n")
	write(t, root+"/proc/7/stat", "7 (sh) x) S"+strings.Repeat(" 0", 18)+" 100 0 0\n")
	write(t, root+"/proc/8/stat", "8 (sh) Z"+strings.Repeat(" 0", 18)+" 100 0 0\n")
	write(t, journal.ScriptPath(root), journal.FormatHeader("lab", accepted)+"main\n")
	write(t, journal.Path(root), text)
	return root
}

func read(t testing.TB, root string) *agent.Recipe {
	t.Helper()
	recipe, err := journal.Read(root)
	check(t, err)
	return recipe
}

// The file was written by a script in a guest that rebooted, and must stay readable as it is.
func TestFormat1StaysReadable(t *testing.T) {
	text, err := os.ReadFile("testdata/journal-1")
	check(t, err)
	root := guest(t, 2, string(text))
	want := &agent.Recipe{
		Machine: "lab", Accepted: 2, Delivery: 2, State: agent.StateFailed,
		Error: "step \"check\" failed with exit code 7; last output:\none\n  two",
		Steps: []agent.Step{
			{Run: 0, Name: "base", State: agent.StepSucceeded, DurationMS: 40, Changed: true},
			{Run: 1, Name: `say "héllo"`, State: agent.StepSkipped},
			{Run: 1, Name: "reboot", State: agent.StepSucceeded, Changed: true},
			{Run: 1, Name: "check", State: agent.StepFailed, DurationMS: 210, Changed: true},
			{Run: 1, Name: "last", State: agent.StepPending},
		},
	}
	if got := read(t, root); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
	logs, err := journal.Logs(root)
	check(t, err)
	if len(logs) != len(want.Steps) || logs[1].Step != want.Steps[1] || logs[1].Path != root+"/var/log/sandbar/c62b9231645949e0.log" {
		t.Errorf("the logs are %+v", logs)
	}
}

const head = "sandbar-journal 1\ndelivery lab 2 0\nstep 1 a \"first\"\nstep 1 b \"second\"\n"

func TestStates(t *testing.T) {
	const midway = "begin 1\nend 1 succeeded 10 1\nbegin 2\n"
	const killed = `2 2 failed [succeeded failed] the recipe's runner was killed during step "second"`
	for name, c := range map[string]struct {
		accepted           int64
		text, runner, want string
	}{
		"waiting for its turn":    {2, "", "now 7 100\n", "2 0 pending []"},
		"killed while waiting":    {2, "", "now 9 100\n", "0 0 pending []"},
		"running":                 {2, head + "runner now 7 100\n" + midway, "", "2 2 running [succeeded running]"},
		"killed":                  {2, head + "runner now 9 100\n" + midway, "", killed},
		"its pid is reused":       {2, head + "runner now 7 99\n" + midway, "", killed},
		"a zombie":                {2, head + "runner now 8 100\n" + midway, "", killed},
		"no room for the error":   {2, head + "runner now 9 100\n", "now 9 100\nthe disk is full\n", "2 2 failed [pending pending] the disk is full"},
		"power cut":               {2, head + "runner before 7 100\n" + midway, "", "0 2 pending [succeeded pending]"},
		"about to resume":         {2, head + "runner before 7 100\n" + midway, "now 7 100\n", "2 2 pending [succeeded pending]"},
		"about to reboot":         {2, head + "runner now 7 100\n" + midway + "result paused\n", "", "2 2 running [succeeded running]"},
		"shutting down":           {2, head + "runner now 9 100\n" + midway + "result paused\n", "", "2 2 pending [succeeded pending]"},
		"killed after resuming":   {2, head + "runner before 7 100\n" + midway + "result paused\nrunner now 9 100\n", "", killed},
		"ready before a reboot":   {2, head + "runner before 7 100\nend 1 skipped 0 0\nend 2 succeeded 0 0\nresult ready\n", "", "2 2 ready [skipped succeeded]"},
		"failed before a reboot":  {2, head + "runner before 7 100\n" + midway + "error a\nerror  b\nresult failed\n", "", "2 2 failed [succeeded failed] a\n b"},
		"a later one waits":       {3, head + "runner now 7 100\n" + midway, "now 7 100\n", "3 2 running [succeeded running]"},
		"a later one has died":    {3, head + "runner now 9 100\nresult paused\n", "now 9 100\n", "2 2 pending [pending pending]"},
		"a copied disk's journal": {2, "sandbar-journal 1\ndelivery other 2 0\nresult ready\n", "now 7 100\n", "2 0 pending []"},
		"a torn last line":        {2, head + "runner now 7 100\nresult ready", "", "2 2 running [pending pending]"},
		"torn and unknown lines":  {2, head + "end 1 succ\x00\x00\nresult rea\nnovelty 1\nbegin 9\nrunner now 7 100\n", "", "2 2 running [pending pending]"},
	} {
		t.Run(name, func(t *testing.T) {
			root := guest(t, c.accepted, c.text)
			write(t, journal.RunnerPath(root, "lab", c.accepted), c.runner)
			if got := summary(read(t, root)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func summary(r *agent.Recipe) string {
	var states []string
	for _, step := range r.Steps {
		states = append(states, step.State)
	}
	return strings.TrimSpace(fmt.Sprintln(r.Accepted, r.Delivery, r.State, states, r.Error))
}

func TestNoScriptWasEverStarted(t *testing.T) {
	if got := read(t, t.TempDir()); got != nil {
		t.Errorf("got %+v", got)
	}
}

func TestUnreadableJournalsAreErrors(t *testing.T) {
	if _, err := journal.Read(guest(t, 2, "sandbar-journal 2\n")); err == nil || !strings.Contains(err.Error(), "too old") {
		t.Errorf("a later format gave %v", err)
	}
	root := guest(t, 2, "")
	check(t, os.Remove(journal.Path(root)))
	check(t, syscall.Mkfifo(journal.Path(root), 0o600))
	if _, err := journal.Read(root); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a FIFO gave %v", err)
	}
}

func TestARunThatEndsDuringAReadIsNotTakenForKilled(t *testing.T) {
	root := guest(t, 2, "")
	stat, err := os.ReadFile(root + "/proc/7/stat")
	check(t, err)
	for range 300 {
		write(t, root+"/proc/7/stat", string(stat))
		write(t, journal.Path(root), head+"runner now 7 100\n")
		file, err := os.OpenFile(journal.Path(root), os.O_WRONLY|os.O_APPEND, 0)
		check(t, err)
		ended := make(chan error)
		go func() {
			_, err := file.WriteString("result ready\n")
			ended <- errors.Join(err, os.Remove(root+"/proc/7/stat"), file.Close())
		}()
		state := agent.StateRunning
		for state == agent.StateRunning {
			state = read(t, root).State
		}
		check(t, <-ended)
		if state != agent.StateReady {
			t.Fatalf("the run showed as %s", state)
		}
	}
}

func TestJournaltestWritesWhatReadReads(t *testing.T) {
	root := t.TempDir()
	d := journaltest.Delivery{Machine: "lab", Number: 4, Steps: []agent.Step{{Name: "a", State: agent.StepSkipped}, {Name: "b"}}}
	for want, write := range map[string]func(string) error{
		"4 4 running [skipped pending]":                               d.Running,
		"4 4 ready [skipped succeeded]":                               d.Finished,
		"4 4 failed [skipped pending] the recipe's runner was killed": d.Killed,
		"4 4 failed [skipped pending] a\nb":                           func(root string) error { return d.Failed(root, "a\nb") },
	} {
		check(t, write(root))
		if got := summary(read(t, root)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestHeaderRefusesOtherText(t *testing.T) {
	for _, script := range []string{"", "#!/bin/sh\necho\n", journal.FormatHeader("../x", 1), journal.FormatHeader("lab", -1), "\n" + journal.FormatHeader("lab", 1)} {
		if _, _, err := journal.Header([]byte(script)); err == nil {
			t.Errorf("%q was taken for a script", script)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(head + "runner now 7 100\nbegin 0\nbegin 1\nend 99999999999999999999 failed 1 1\n")
	f.Add(head + "error " + strings.Repeat("é\xff", 9000) + "\nresult failed\n")
	f.Add(head + strings.Repeat("step 1 a \"x\"\n", 50000))
	f.Add(head + "step 1 ../../etc/shadow \"x\"\nrunner now ../7 100\n")
	f.Fuzz(func(t *testing.T, text string) {
		root := guest(t, 2, text)
		recipe, err := journal.Read(root)
		if err != nil {
			return
		}
		if len(recipe.Steps) > 256 || len(recipe.Error) > 32<<10 || !utf8.ValidString(recipe.Error) {
			t.Errorf("%d steps, and an error of %d bytes", len(recipe.Steps), len(recipe.Error))
		}
		if recipe.State == agent.StateReady && !strings.Contains(text, "result ready\n") {
			t.Error("ready without saying so")
		}
		logs, _ := journal.Logs(root)
		for _, log := range logs {
			if filepath.Dir(log.Path) != root+"/var/log/sandbar" {
				t.Errorf("a log is at %s", log.Path)
			}
		}
	})
}
