package journal_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/journal"
)

const (
	jobHead     = "sandbar-journal 1\ndelivery job 5 0\nstep 2 aa \"test\"\nstep 3 bb \"upload\"\nrunner now 7 100\n"
	jobFirstEnd = jobHead + "begin 1\nend 1 succeeded 10 1\n"
	jobReady    = jobFirstEnd + "begin 2\nend 2 skipped 10 0\nfinished ready\n"
	livingPid   = "now 7 100\n"
	deadPid     = "now 8 100\n"
)

// jobGuest has been given job 5.
func jobGuest(t testing.TB, runner, text string) string {
	root := guest(t, 1, "")
	write(t, root+"/run/sandbar/job/runner-job-5", runner)
	write(t, root+"/run/sandbar/job/journal", text)
	return root
}

func TestReadJob(t *testing.T) {
	const failure = "begin 1\n\nend 1 failed 10 1\nerror first\nerror finished ready\nresult failed\n"
	const second = "begin 2\n\nend 2 failed 10 1\nerror second\nresult failed\nexit 9\nfinished failed\n"
	for name, c := range map[string]struct{ runner, text, want string }{
		"no journal yet":         {livingPid, "", `running 0 false [] ""`},
		"an earlier attempt's":   {livingPid, strings.Replace(jobReady, "job 5", "job 4", 1), `running 0 false [] ""`},
		"that, and no runner":    {"", strings.Replace(jobReady, "job 5", "job 4", 1), `interrupted 0 false [] ""`},
		"ready":                  {deadPid, jobReady, `ready 0 false [succeeded skipped] ""`},
		"in finally":             {livingPid, jobHead + failure + "exit 3\nbegin 2\n", `running 3 false [failed running] "first\nfinished ready"`},
		"killed in finally":      {deadPid, jobHead + failure + "exit 3\nbegin 2\n", `interrupted 3 false [failed failed] "first\nfinished ready"`},
		"another boot":           {"then 7 100\n", jobFirstEnd, `interrupted 0 false [succeeded pending] ""`},
		"two failures":           {deadPid, jobHead + failure + "exit 3\n" + second, `failed 3 false [failed failed] "first\nfinished ready\n\nsecond"`},
		"a timeout first":        {deadPid, jobHead + failure + "exit 0\ntimeout\n" + second, `failed 0 true [failed failed] "first\nfinished ready\n\nsecond"`},
		"ready with a step left": {deadPid, jobFirstEnd + "finished ready\n", `failed 0 false [succeeded pending] ""`},
		"ready after a failure":  {deadPid, jobReady + "exit 1\n", `failed 1 false [succeeded skipped] ""`},
		"ready with no steps":    {deadPid, "delivery job 5 0\nfinished ready\n", `failed 0 false [] ""`},
		"an unknown end":         {deadPid, jobFirstEnd + "finished well\n", `interrupted 0 false [succeeded pending] ""`},
	} {
		job := journal.ReadJob(jobGuest(t, c.runner, c.text), 5)
		var states []string
		for _, step := range job.Steps {
			states = append(states, step.State)
		}
		if got := fmt.Sprintf("%s %d %v %v %q", job.State, job.ExitCode, job.TimedOut, states, job.Error); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestATornJobJournalHasNoVerdict(t *testing.T) {
	root := jobGuest(t, deadPid, "")
	for size := range len(jobReady) {
		write(t, root+"/run/sandbar/job/journal", jobReady[:size])
		if job := journal.ReadJob(root, 5); job.State != agent.StateInterrupted {
			t.Fatalf("%q is %s", jobReady[:size], job.State)
		}
	}
}

func TestAJobsOutputsAreWholeLinesOfARegularFile(t *testing.T) {
	root := jobGuest(t, livingPid, jobFirstEnd)
	write(t, root+journal.OutputFile, "b=old\n"+strings.Repeat("a=0\n", 10_000)+"b="+strings.Repeat("x", 20_000)+"\na=1\n")
	if job := journal.ReadJob(root, 5); job.Outputs != "" {
		t.Errorf("a running job has the outputs %q", job.Outputs)
	}
	write(t, root+"/run/sandbar/job/journal", jobReady)
	if job := journal.ReadJob(root, 5); job.Outputs != "a=1\n" || !job.OutputsCut {
		t.Errorf("got %.20q, cut: %v", job.Outputs, job.OutputsCut)
	}
	write(t, root+journal.OutputFile, strings.Repeat("a=0\n", 100_000)+"a=1\n")
	if job := journal.ReadJob(root, 5); job.Outputs != "" || !job.OutputsCut {
		t.Errorf("past the limit: got %.20q, cut: %v", job.Outputs, job.OutputsCut)
	}
	check(t, os.Remove(root+journal.OutputFile))
	check(t, syscall.Mkfifo(root+journal.OutputFile, 0o600))
	if job := journal.ReadJob(root, 5); job.State != agent.StateReady || job.Outputs != "" {
		t.Errorf("with a FIFO: %+v", job)
	}
}

func TestAJobsLogsAreListedWithoutARecipe(t *testing.T) {
	root := jobGuest(t, deadPid, jobReady)
	check(t, os.Remove(journal.ScriptPath(root)))
	logs, err := journal.Logs(root)
	if err != nil || len(logs) != 2 || logs[1].Run != 3 || logs[1].Path != journal.LogPath(root, "bb") {
		t.Errorf("got %+v, %v", logs, err)
	}
}

func FuzzReadJob(f *testing.F) {
	f.Add(jobReady, "a=1\n")
	f.Add(jobHead+"exit -99999999999999999999\nend 9 succeeded 1 1\nbegin 0\nfinished failed\n", "\xff\x00")
	f.Add(jobHead+strings.Repeat("error "+strings.Repeat("<\xff", 500)+"\n", 100)+"finished failed\n", strings.Repeat("\x00", 1<<20))
	for _, size := range []int{16 << 10, 32 << 10} {
		f.Add(jobHead+"error "+strings.Repeat("<", 1<<16)+"\nfinished failed\n", strings.Repeat("\x01", size))
	}
	root := jobGuest(f, deadPid, "")
	f.Fuzz(func(t *testing.T, text, outputs string) {
		write(t, root+"/run/sandbar/job/journal", text)
		write(t, root+journal.OutputFile, outputs)
		job := journal.ReadJob(root, 5)
		if reply, err := json.Marshal(job); err != nil || len(reply) > 160<<10 {
			t.Errorf("it has %d bytes, and with the rest of a status a client may refuse it: %v", len(reply), err)
		}
		if !utf8.ValidString(job.Error) || job.ExitCode < 0 || job.ExitCode > 255 || job.State == agent.StateReady && !strings.Contains(text, "finished ready\n") {
			t.Errorf("got %+v", job)
		}
	})
}
