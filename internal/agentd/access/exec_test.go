package access

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"sandbar.dev/sandbar/agent"
)

func shell(script string) []string { return []string{"sh", "-c", script} }

func execute(t *testing.T, cmd agent.Command) (stdout, stderr string, code int) {
	t.Helper()
	client, _ := connect(t)
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	code, err := client.Exec(t.Context(), cmd)
	must(t, err)
	return out.String(), errOut.String(), code
}

func TestExecKeepsStreamsApartByteForByte(t *testing.T) {
	t.Parallel()
	input, _ := io.ReadAll(io.LimitReader(rand.Reader, 5<<20))
	stdout, stderr, code := execute(t, agent.Command{Args: shell("tee /dev/stderr; printf x >&2; exit 7"), Stdin: bytes.NewReader(input)})
	if stdout != string(input) || stderr != string(input)+"x" || code != 7 {
		t.Fatalf("got %d and %d bytes, and code %d", len(stdout), len(stderr), code)
	}
}

func TestExecResults(t *testing.T) {
	t.Setenv("AGENTS_OWN", "leaked")
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/tool", []byte("#!/bin/sh\necho tool\n"), 0o755), os.WriteFile(dir+"/text", nil, 0o644))
	for _, test := range []struct {
		cmd            agent.Command
		stdout, stderr string
		code           int
	}{
		{cmd: agent.Command{Args: []string{"printf", "[%s]", "", "a b", "$HOME;*&=+%", "\xff\n"}}, stdout: "[][a b][$HOME;*&=+%][\xff\n]"},
		{cmd: agent.Command{Args: shell(`echo "$PWD $A ${AGENTS_OWN-clean}"`), Dir: dir, Env: []string{"A=b=c"}}, stdout: dir + " b=c clean\n"},
		{cmd: agent.Command{Args: []string{"tool"}, Env: []string{"PATH=" + dir}}, stdout: "tool\n"},
		{cmd: agent.Command{Args: []string{"./tool"}, Dir: dir}, stdout: "tool\n"},
		{cmd: agent.Command{Args: []string{"cat"}}},
		{cmd: agent.Command{Args: []string{"true"}, Stdin: rand.Reader}},
		{cmd: agent.Command{Args: shell("kill -TERM $$")}, code: 143},
		{cmd: agent.Command{Args: []string{"no-such-tool"}}, stderr: `cannot run "no-such-tool"`, code: 127},
		{cmd: agent.Command{Args: []string{dir + "/text"}}, stderr: "permission denied", code: 126},
	} {
		stdout, stderr, code := execute(t, test.cmd)
		if stdout != test.stdout || !strings.Contains(stderr, test.stderr) || code != test.code {
			t.Errorf("%q gave %q, %q and code %d", test.cmd.Args, stdout, stderr, code)
		}
	}
}

func TestExecFailuresAreNotExitCodes(t *testing.T) {
	t.Parallel()
	client, _ := connect(t)
	for want, cmd := range map[string]agent.Command{
		`no user "nosuch"`:     {Args: []string{"true"}, User: "nosuch"},
		"no directory /nosuch": {Args: []string{"true"}, Dir: "/nosuch"},
		"input: bad disk":      {Args: []string{"cat"}, Stdin: iotest.ErrReader(errors.New("bad disk"))},
		"too many arguments":   {Args: strings.Fields("false" + strings.Repeat(" x", 10000))},
	} {
		if _, err := client.Exec(t.Context(), cmd); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func running(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestACommandEndsWithItsClient(t *testing.T) {
	t.Parallel()
	const family = `sleep 300 & a=$!; timeout 300 sleep 300 & echo $$ $a $! started; wait`
	for name, test := range map[string]struct {
		cmd    agent.Command
		cancel bool
	}{
		"cancelled":             {cmd: agent.Command{Args: shell(family)}, cancel: true},
		"cut with unread input": {cmd: agent.Command{Args: shell(family), Stdin: rand.Reader}},
		"ignoring SIGTERM":      {cmd: agent.Command{Args: shell("trap '' TERM; " + family)}},
		"on a terminal":         {cmd: agent.Command{Args: shell("sleep 300 & echo $$ $! started; wait"), Terminal: &agent.TerminalSize{}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, leave := connect(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if test.cancel {
				leave = cancel
			}
			var out screen
			test.cmd.Stdout = &out
			result := make(chan error)
			go func() { _, err := client.Exec(ctx, test.cmd); result <- err }()
			out.await(t, "started")
			pids, _, _ := strings.Cut(out.String(), "started")
			leave()
			if err := <-result; err == nil {
				t.Error("Exec reported an exit code")
			}
			for pid := range strings.FieldsSeq(pids) {
				eventually(t, "process "+pid+" to end", func() bool { return !running(pid) })
			}
		})
	}
}

func TestCommandsDoNotInheritWhatTheAgentIgnores(t *testing.T) {
	t.Parallel()
	if os.Getenv("IGNORING") == "" {
		// The agent's start cannot be changed from within, so these tests run again in a process of their own.
		again := exec.CommandContext(t.Context(), "sh", "-c", `trap '' $IGNORING; exec "$@"`, "sh", os.Args[0], "-test.timeout=2m",
			"-test.run="+t.Name()+"|TakesCtrlC|EndsWithItsClient/terminal")
		again.Env = append(os.Environ(), "IGNORING=HUP INT QUIT PIPE TERM TSTP TTIN TTOU")
		if out, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	stdout, _, _ := execute(t, agent.Command{Args: []string{"grep", "SigIgn", "/proc/self/status"}})
	// Signals from 32 on are libc's own, and Go cannot catch them.
	var ignored uint64
	if _, err := fmt.Sscanf(stdout, "SigIgn: %x", &ignored); err != nil || ignored&(1<<31-1) != 0 {
		t.Errorf("a command starts with %q", stdout)
	}
}

func TestABackgroundProcessNeitherHoldsExecNorDiesWithIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	script := `(until [ -e go ] || [ ! -d "$PWD" ]; do sleep 0.05; done; echo late; touch survived) & echo early`
	if stdout, _, code := execute(t, agent.Command{Args: shell(script), Dir: dir}); stdout != "early\n" || code != 0 {
		t.Fatalf("got %q and code %d", stdout, code)
	}
	must(t, os.WriteFile(dir+"/go", nil, 0o600))
	eventually(t, "the process to write and live", func() bool { _, err := os.Stat(dir + "/survived"); return err == nil })
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestASlowClientLosesNoOutputAfterTheExit(t *testing.T) {
	t.Parallel()
	from, pipe, err := os.Pipe()
	must(t, err)
	defer pipe.Close()
	exited, exit := context.WithCancel(t.Context())
	exit()
	var got string
	fmt.Fprint(pipe, "a")
	relay(exited, from, writerFunc(func(p []byte) (int, error) {
		if got += string(p); len(p) > 0 && len(got) < 3 {
			fmt.Fprint(pipe, "b")
			time.Sleep(linger + 100*time.Millisecond)
		}
		return len(p), nil
	}))
	if got != "abb" {
		t.Fatalf("relayed %q", got)
	}
}

func TestATerminalResizesAndTakesCtrlC(t *testing.T) {
	t.Parallel()
	client, _ := connect(t)
	var out screen
	keys, keyboard := io.Pipe()
	sizes := make(chan agent.TerminalSize)
	result := make(chan int)
	go func() {
		code, err := client.Exec(t.Context(), agent.Command{
			Args:  shell(`trap 'stty size' WINCH; stty size; read line; echo "got $line"; while :; do sleep 0.05; done`),
			Stdin: keys, Stdout: &out, Terminal: &agent.TerminalSize{Columns: 100, Rows: 30}, Resize: sizes,
		})
		if err != nil {
			t.Error(err)
		}
		result <- code
	}()
	out.await(t, "30 100\r\n")
	fmt.Fprint(keyboard, "hi\r")
	out.await(t, "got hi")
	sizes <- agent.TerminalSize{Columns: 61, Rows: 17}
	out.await(t, "17 61\r\n")
	fmt.Fprint(keyboard, "\x03")
	if code := <-result; code != 130 {
		t.Fatalf("Ctrl-C gave code %d", code)
	}
}

// The reader is in a session of its own and ignores signals, so only the end of its input could stop it cleanly.
const stubbornReader = `exec 3<&0; setsid sh -c 'trap "" TERM HUP; echo $$ started; cat <&3 >/dev/null && touch whole' & wait`

func TestACommandNeverSeesTheEndOfAnInputThatWasCut(t *testing.T) {
	t.Parallel()
	if dir := os.Getenv("READ_IN"); dir != "" { // this process is the agent that gets killed
		client, _ := connect(t)
		input, _ := io.Pipe()
		t.Fatal(client.Exec(t.Context(), agent.Command{Args: shell(stubbornReader), Dir: dir, Stdin: input, Stdout: os.Stdout}))
	}
	for _, cause := range []string{"a lost client", "a failed read", "a killed agent"} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			dir, out := t.TempDir(), &screen{}
			var cut func()
			if cause == "a killed agent" {
				process := exec.Command(os.Args[0], "-test.run=TestACommandNeverSeesTheEnd")
				process.Env, process.Stdout = append(os.Environ(), "READ_IN="+dir), out
				must(t, process.Start())
				cut = func() { _, _ = process.Process.Kill(), process.Wait() }
			} else {
				client, leave := connect(t)
				input, sender := io.Pipe()
				defer sender.Close()
				go client.Exec(t.Context(), agent.Command{Args: shell(stubbornReader), Dir: dir, Stdin: input, Stdout: out}) //nolint:errcheck // it is cut
				if cut = leave; cause == "a failed read" {
					cut = func() { sender.CloseWithError(io.ErrClosedPipe) }
				}
			}
			out.await(t, "started")
			cut()
			eventually(t, "the reader to end", func() bool { return !running(strings.Fields(out.String())[0]) })
			if _, err := os.Stat(dir + "/whole"); err == nil {
				t.Error("the command took half of its input for the whole")
			}
		})
	}
}
