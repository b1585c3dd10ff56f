// Package proc runs child processes that cannot outlive their parent.
package proc

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Process is a running or finished child.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Start runs cmd with its output appended to the file at logPath. The kernel kills it when this process dies.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	// Linux shares the CPU between sessions, and every service of a container guest has one of its own.
	return start(cmd, logPath, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setsid: true})
}

// StartTidy is Start for a child that must clean up: it gets SIGTERM when this process dies.
func StartTidy(cmd *exec.Cmd, logPath string) (*Process, error) {
	return start(cmd, logPath, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM, Setpgid: true})
}

func start(cmd *exec.Cmd, logPath string, attributes *syscall.SysProcAttr) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = attributes

	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The death signal follows the thread that forked, so that thread must last as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // read through ExitCode
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Favour gives a child of Start about a core however busy the machine is. Only root may, and others need not.
func (p *Process) Favour() {
	const niceness = -10
	_ = syscall.Setpriority(syscall.PRIO_PGRP, p.Pid(), niceness)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", p.Pid()), fmt.Append(nil, niceness), 0)
}

// Pid is the child's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Done is closed when the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the child has ended.
func (p *Process) Exited() bool { return Closed(p.done) }

// ExitCode waits for the child, and is -1 if a signal ended it.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the child has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the child and waits for it.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop asks the child to end, and kills it after the grace period.
func (p *Process) Stop(grace time.Duration) {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(grace):
		p.Kill()
	}
}

// Closed reports whether a channel that is only ever closed has been.
func Closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Tail returns the last lines of a log for an error message, or the reason that it cannot.
func Tail(path string, lines int) string {
	file, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	_, _ = file.Seek(-16<<10, io.SeekEnd) // fails on a shorter file, which is then read whole
	text, err := io.ReadAll(file)
	if err != nil {
		return err.Error()
	}
	all := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
