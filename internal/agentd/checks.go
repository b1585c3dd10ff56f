package agentd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/agentd/access"
	"sandbar.dev/sandbar/internal/bootlog"
	"sandbar.dev/sandbar/internal/journal"
	"sandbar.dev/sandbar/internal/redact"
)

const maxProbeOutput = 16 << 10

var rootEnv = []string{"PATH=" + access.DefaultPath, "HOME=/root", "USER=root", "LOGNAME=root", "LANG=C.UTF-8"}

// checker carries out single checks.
type checker struct {
	host *Host

	mu sync.Mutex
	// env is the recipe's, as of the delivery envOf.
	env   []string
	envOf int64
}

// check returns why the probe failed, to follow its name, or "".
func (c *checker) check(ctx context.Context, p agent.Probe) string {
	env, err := c.recipeEnv(p)
	if err != nil {
		return "cannot read the recipe's env: " + err.Error()
	}
	ctx, cancel := context.WithTimeout(ctx, milliseconds(p.TimeoutMS))
	defer cancel()
	kills, output := c.host.memoryKills(), &lastBytes{}
	switch {
	case p.Path != "":
		err = get(ctx, p, output)
	case p.Port != 0:
		err = connect(ctx, p.Port)
	case p.Service != "" && c.host.exists("run/systemd/system"):
		err = run(ctx, env, output, "systemctl", "is-active", p.Service)
	case p.Service != "":
		err = run(ctx, env, output, "rc-service", p.Service, "status")
	case c.host.exists("bin/bash"):
		err = run(ctx, env, output, "/bin/bash", "-e", "-o", "pipefail", "-c", p.Run, "probe")
	default:
		err = run(ctx, env, output, "/bin/sh", "-e", "-c", p.Run, "probe")
	}
	if err == nil {
		return ""
	}
	failure := describeFailure(p, err)
	if ctx.Err() != nil {
		failure = "timed out after " + milliseconds(p.TimeoutMS).String()
	} else if c.host.memoryKills() > kills {
		failure += outOfMemory
	}
	if tail := bootlog.Tail(output.String()); tail != "" {
		failure += "; last output:\n" + tail
	}
	return failure
}

// describeFailure leaves out what differs from one check to the next, which would be a new status each time.
func describeFailure(p agent.Probe, err error) string {
	exit, ended := errors.AsType[*exec.ExitError](err)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case ended && p.Service != "":
		return "failed, because the service " + p.Service + " is not running"
	case ended && exit.Exited():
		return fmt.Sprint("failed with exit code ", exit.ExitCode())
	case p.Port != 0 && isErrno:
		return fmt.Sprintf("failed on port %d: %v", p.Port, errno)
	case p.Port != 0:
		return fmt.Sprintf("failed on port %d: %s", p.Port, bootlog.Tail(err.Error()))
	}
	return "failed with " + err.Error()
}

func connect(ctx context.Context, port uint16) error {
	conn, err := access.DialLoopback(ctx, port)
	if err != nil {
		return err
	}
	return conn.Close()
}

func get(ctx context.Context, p agent.Probe, output io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://localhost:%d%s", p.Port, p.Path), nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return access.DialLoopback(ctx, p.Port)
	}}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusOK && reply.StatusCode < http.StatusBadRequest {
		return nil
	}
	if n, _ := io.CopyN(output, reply.Body, maxProbeOutput/2); n == maxProbeOutput/2 {
		_, _ = io.WriteString(output, redact.Cut)
	}
	return fmt.Errorf("GET %s gave %d %s", p.Path, reply.StatusCode, http.StatusText(reply.StatusCode))
}

// run ends all that the program started when ctx ends.
func run(ctx context.Context, env []string, output io.Writer, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, "/root", output, output
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, 100*time.Millisecond
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := access.StartUnshielded(cmd); err != nil {
		return err
	}
	if err := cmd.Wait(); !errors.Is(err, exec.ErrWaitDelay) { // a daemon may keep the output open
		return err
	}
	return nil
}

// printEnv loads a script of any release without its last line, which starts it, and passes over its runs.
const printEnv = `cat=$(command -v cat); eval "$(sed '$d' "$0")"; perform_run() { :; }; perform_runs; eval "$run_env"; exec "$cat" /proc/self/environ`

func (c *checker) recipeEnv(p agent.Probe) ([]string, error) {
	if p.Run == "" || p.Delivery == 0 {
		return rootEnv, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.envOf != p.Delivery {
		cmd := exec.Command("/bin/sh", "-c", printEnv, journal.ScriptPath(c.host.root))
		cmd.Env = rootEnv
		printed, err := cmd.Output()
		if err != nil {
			return nil, err
		}
		c.env, c.envOf = strings.FieldsFunc(string(printed), func(c rune) bool { return c == 0 }), p.Delivery
	}
	return c.env, nil
}

// lastBytes keeps the end of an output.
type lastBytes struct {
	kept []byte
	cut  bool
}

func (l *lastBytes) Write(text []byte) (int, error) {
	if l.kept = append(l.kept, text...); len(l.kept) > maxProbeOutput {
		l.kept, l.cut = l.kept[:copy(l.kept, l.kept[len(l.kept)-maxProbeOutput:])], true
	}
	return len(text), nil
}

func (l *lastBytes) String() string {
	if l.cut {
		return redact.Cut + string(l.kept)
	}
	return string(l.kept)
}
