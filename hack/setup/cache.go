// Package setup installs and builds what the local cluster and the tests need. Results are cached outside the
// checkout under a digest of what builds them, and any number of processes may ask for the same one at once.
package setup

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sandbar.dev/sandbar/hack/internal/proc"
)

//go:embed scripts/*.sh
var scripts embed.FS

// Progress receives a line when slow work starts and ends, and now and then in between.
var Progress io.Writer = os.Stderr

// CacheDir is $SANDBAR_CACHE, or sandbar in the user's cache directory.
func CacheDir() (string, error) {
	dir := os.Getenv("SANDBAR_CACHE")
	if dir == "" {
		userCache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("set SANDBAR_CACHE: %w", err)
		}
		dir = filepath.Join(userCache, "sandbar")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// job is one cached directory and the way to build it.
type job struct {
	name   string   // names the directory
	title  string   // for people
	inputs []string // everything that the result depends on
	asRoot bool     // the result holds root's files
	build  func(dir string, log io.Writer) error
}

// cached returns the job's directory, building it first if no one has finished doing so.
func cached(ctx context.Context, j job) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", j.inputs))
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", j.name, digest[:6]))
	if isBuilt(dir) {
		return dir, nil
	}
	unlock, err := Lock(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	if isBuilt(dir) {
		return dir, nil
	}
	err = withProgress(j.title, dir+".log", func(log io.Writer) error {
		if err := run(command(ctx, j.asRoot, "rm", "-rf", "--one-file-system", dir), log); err != nil {
			return err
		}
		return j.build(dir, log)
	})
	if err != nil {
		return "", err
	}
	return dir, os.WriteFile(dir+".done", nil, 0o644)
}

func isBuilt(dir string) bool {
	_, markErr := os.Stat(dir + ".done")
	_, dirErr := os.Stat(dir)
	return markErr == nil && dirErr == nil
}

// Lock waits for an exclusive lock on a file. The kernel releases it if the process dies.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { _ = file.Close() }, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || ctx.Err() != nil {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), ctx.Err(), file.Close())
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// withProgress sends work's output to a log file, and quotes its end on failure.
func withProgress(title, logPath string, work func(log io.Writer) error) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	start := time.Now()
	fmt.Fprintf(Progress, "set-up: %s ...\n", title)
	done := make(chan error, 1)
	go func() { done <- work(log) }()
	ticker := time.NewTicker(15 * time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			fmt.Fprintf(Progress, "set-up: %s, %.0fs: %.80s\n", title, time.Since(start).Seconds(), proc.Tail(logPath, 1))
		case err := <-done:
			if err != nil {
				return fmt.Errorf("%s: %w; %s ends:\n%s", title, err, logPath, proc.Tail(logPath, 15))
			}
			fmt.Fprintf(Progress, "set-up: %s: done in %.0fs\n", title, time.Since(start).Seconds())
			return nil
		}
	}
}

func script(name string) string {
	text, err := scripts.ReadFile("scripts/" + name)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func bash(name string, args ...string) []string {
	return append([]string{"bash", "-c", script(name), name}, args...)
}

// command runs argv, through sudo when it needs root and we are not.
func command(ctx context.Context, asRoot bool, argv ...string) *exec.Cmd {
	if asRoot && os.Geteuid() != 0 {
		argv = append([]string{"sudo", "--preserve-env=http_proxy,https_proxy"}, argv...)
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Env = append(os.Environ(), "PATH="+strings.Join([]string{os.Getenv("PATH"), "/usr/sbin", "/sbin"}, ":"))
	return cmd
}

func run(cmd *exec.Cmd, log io.Writer) error {
	cmd.Stdout, cmd.Stderr = log, log
	return cmd.Run()
}
