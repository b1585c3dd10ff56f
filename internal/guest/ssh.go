package guest

import (
	"bufio"
	"context"
	"io"
	"strings"
	"time"

	"sandbar.dev/sandbar/internal/status"
)

const (
	sshPort = 22
	// maxGreeting allows for the lines that a server may send before its banner.
	maxGreeting = 4 << 10
)

func (w *watch) probeSSH() {
	timing := w.poller.timing
	live := liveness{heard: time.Now()}
	for w.wantsSSH() {
		live.silence = w.current().Silence
		pause := min(timing.settledInterval, live.silence/3)
		if w.sendsBanner(live.patience(min(live.silence/3, timing.longPoll/2))) {
			live.answered()
		} else {
			live.failed()
			pause = live.backoff()
		}
		w.publish(func(r *status.Guest) { r.SSH = live.contact })
		if !w.sleep(pause) {
			return
		}
	}
}

// wantsSSH also forgets the probe's result once it is no longer wanted, so that it cannot be believed later.
func (w *watch) wantsSSH() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.target.SSH {
		w.probingSSH, w.report.SSH = false, status.Untried
	}
	return w.probingSSH
}

func (w *watch) sendsBanner(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(w.ctx, limit)
	defer cancel()
	conn, err := w.dial(sshPort)(ctx)
	if err != nil {
		return false
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	for lines := bufio.NewScanner(io.LimitReader(conn, maxGreeting)); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "SSH-") {
			return true
		}
	}
	return false
}
