package guest

import (
	"context"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/bootlog"
	"sandbar.dev/sandbar/internal/redact"
	"sandbar.dev/sandbar/internal/status"
)

const (
	// consoleLines holds a whole boot. maxConsole is for a guest whose lines are far longer than any boot's.
	consoleLines    = 2000
	maxConsole      = 1 << 20
	maxConsolePause = 5 * time.Minute
)

// ConsoleReader returns the end of what a guest has printed on its serial console.
type ConsoleReader func(ctx context.Context, of Address) (string, error)

// Consoles reads consoles from the container in which KubeVirt logs them.
type Consoles struct{ Pods corev1client.PodsGetter }

// Open streams a console's log.
func (c Consoles) Open(ctx context.Context, of Address, options corev1.PodLogOptions) (io.ReadCloser, error) {
	if of.Pod == "" {
		return nil, errNoPod
	}
	options.Container = status.ConsoleContainer
	return c.Pods.Pods(of.Namespace).GetLogs(of.Pod, &options).Stream(ctx)
}

// Tail is a ConsoleReader.
func (c Consoles) Tail(ctx context.Context, of Address) (string, error) {
	log, err := c.Open(ctx, of, corev1.PodLogOptions{TailLines: new(int64(consoleLines))})
	if err != nil {
		return "", err
	}
	defer log.Close()
	text, err := io.ReadAll(io.LimitReader(log, maxConsole))
	if len(text) == maxConsole {
		text = append(text, redact.Cut...)
	}
	return string(text), err
}

// wantsConsole is called with the lock held.
func (w *watch) wantsConsole() bool {
	contact := w.report.Agent
	if w.target.Mode == v1alpha1.AgentNone || contact == status.Up && w.target.SSH {
		contact = w.report.SSH
	}
	return contact != status.Up && w.target.Overdue || contact == status.Down && w.target.HasUserData && w.report.LastWords == nil
}

func (w *watch) readConsoleIfNeeded() {
	switch {
	case !w.wantsConsole():
		w.report.Console, w.report.ReadingConsole = bootlog.Console{}, false
		w.wakeConsole() // or a guest that falls silent again would wait out the old pause
	case !w.readingConsole:
		w.readingConsole, w.report.ReadingConsole = true, w.target.Overdue
		go w.readConsole()
	}
}

func (w *watch) readConsole() {
	for pause, wanted := w.poller.timing.console, true; wanted && w.ctx.Err() == nil; pause = min(2*pause, maxConsolePause) {
		ctx, cancel := context.WithTimeout(w.ctx, w.poller.timing.console)
		log, err := w.poller.console(ctx, w.current().Address)
		cancel()
		console := bootlog.ReadConsole(log)
		if err != nil {
			console = bootlog.Console{Finding: "the console cannot be read", Lines: bootlog.Tail(err.Error())}
		}
		paused, wake := context.WithTimeout(w.ctx, pause)
		w.publish(func(r *status.Guest) { r.Console, r.ReadingConsole, w.wakeConsole = console, false, wake })
		<-paused.Done()
		w.mu.Lock()
		wanted = w.wantsConsole()
		w.readingConsole = wanted
		w.mu.Unlock()
	}
}
