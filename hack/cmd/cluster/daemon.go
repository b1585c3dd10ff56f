package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/internal/proc"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
)

// home is the checkout's .local directory.
type home string

func (h home) state() string { return filepath.Join(string(h), "cluster") }
func (h home) env() string   { return filepath.Join(string(h), "env") }
func (h home) log() string   { return filepath.Join(string(h), "cluster.log") }

// lock is held by the process that owns the cluster, and describes it.
func (h home) lock() string { return filepath.Join(string(h), "cluster.lock") }

type owner struct {
	Pid      int
	Settings settings
}

// running returns nil if no process holds the lock, so a stale process id is never believed.
func (h home) running() (*owner, error) {
	file, err := os.Open(h.lock())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, err
	}
	var running owner
	return &running, json.NewDecoder(file).Decode(&running)
}

// spawn starts serve in a session of its own, and waits for the byte that says that the cluster is up.
func (h home) spawn(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.Create(h.log())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(self, "serve")
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	ready, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	if _, err := io.ReadFull(ready, make([]byte, 1)); err != nil {
		return fmt.Errorf("it did not start (%w):\n%s", cmd.Wait(), proc.Tail(h.log(), 25))
	}
	return nil
}

// serve owns the cluster until it is told to end.
func (h home) serve(ctx context.Context) error {
	want, err := readSettings()
	if err != nil {
		return err
	}
	lockCtx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	unlock, err := setup.Lock(lockCtx, h.lock())
	if err != nil {
		return fmt.Errorf("another make up is running: %w", err)
	}
	defer unlock()
	description, err := json.Marshal(owner{Pid: os.Getpid(), Settings: want})
	if err := errors.Join(err, os.WriteFile(h.lock(), description, 0o644), os.RemoveAll(h.state())); err != nil {
		return err
	}

	opts := cluster.Options{Dir: h.state(), Guest: want.Guest, Online: want.Online}
	if want.Online {
		opts.Registries = []string{localvirt.AnyRegistry}
	}
	c, err := cluster.Start(ctx, opts)
	if err != nil {
		return err
	}
	env := fmt.Sprintf("export KUBECONFIG=%s\nexport KUBECACHEDIR=%s\nexport PATH=%s:\"$PATH\"\n",
		quote(c.Kubeconfig), quote(filepath.Join(c.Dir, "kubecache")), quote(c.Path()))
	if err = os.WriteFile(h.env(), []byte(env), 0o644); err == nil {
		fmt.Println()
		<-ctx.Done()
	}
	return errors.Join(err, c.Stop())
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// down keeps the logs. It also keeps .local/env, whose KUBECONFIG then leads nowhere, and not to another cluster.
func (h home) down(ctx context.Context) error {
	running, err := h.running()
	if err != nil {
		return err
	}
	if running == nil {
		fmt.Println("The local cluster is not running.")
		return nil
	}
	if err := syscall.Kill(running.Pid, syscall.SIGTERM); err != nil {
		return fmt.Errorf("stopping process %d: %w", running.Pid, err)
	}
	unlock, err := setup.Lock(ctx, h.lock())
	if err != nil {
		return err
	}
	unlock()
	fmt.Println("The local cluster has stopped.")
	return nil
}
