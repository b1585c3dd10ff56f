package agentd

import (
	"bufio"
	"bytes"
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"sandbar.dev/sandbar/agent"
)

const (
	sshInterval = time.Second
	// leastIdle is the shortest lifetime.idleTimeout.
	leastIdle = time.Second
)

// activity knows for how long nobody has used the guest. It counts from the agent's start.
type activity struct {
	mu   sync.Mutex
	open int
	last time.Time
	// work is what the guest had last been given, and how far it had come.
	work work
	// saidIdle is set once a status may have been taken for idleness, and wakings counts the uses that ended that.
	saidIdle bool
	wakings  int
}

type work struct {
	cloudInitDone         bool
	delivery, job         int64
	recipeState, jobState string
}

// noteUse counts sessions as opened, or with a negative number as closed, and the moment as active. It ends the long polls
// of those who may believe the guest to be idle.
func (s *Server) noteUse(sessions int) {
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open, a.last = a.open+sessions, time.Now(); a.saidIdle {
		a.saidIdle, a.wakings = false, a.wakings+1
		s.Changed()
	}
}

// idleFor takes any change since the last status for work that has only just ended.
func (a *activity) idleFor(status agent.Status) (idle time.Duration, wakings int) {
	now := work{cloudInitDone: status.CloudInit.Done}
	if recipe := status.Recipe; recipe != nil {
		now.delivery, now.recipeState = recipe.Accepted, recipe.State
	}
	if job := status.Job; job != nil {
		now.job, now.jobState = job.ID, job.State
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open > 0 || now != a.work || !now.cloudInitDone || busy(status) {
		a.work, a.last = now, time.Now()
	}
	idle = time.Since(a.last)
	a.saidIdle = a.saidIdle || idle >= leastIdle
	return idle, a.wakings
}

// CountingSessions counts commands, copies and forwards as activity for as long as they last.
func (s *Server) CountingSessions(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path := r.URL.Path; path == "/v1/exec" || path == "/v1/files" || path == "/v1/forward" {
			s.noteUse(1)
			defer s.noteUse(-1)
		}
		next.ServeHTTP(w, r)
	})
}

// watchSSH counts a connection that it sees twice. The manager's own, which only reads the banner, does not last so long.
func (h *Host) watchSSH(ctx context.Context, active func()) {
	ticker := time.NewTicker(sshInterval)
	defer ticker.Stop()
	var watch sshWatch
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if watch.inUse(h.tcpCounters(), h.sshClients) {
			active()
		}
	}
}

// sshWatch is what the last look at the guest's connections found.
type sshWatch struct {
	counters string
	clients  map[string]bool
}

// inUse lists the clients only if there can be one, since the kernel takes milliseconds to list even a few sockets.
func (w *sshWatch) inUse(counters string, list func() map[string]bool) bool {
	if len(w.clients) == 0 && counters != "" && counters == w.counters {
		return false
	}
	before := w.clients
	w.counters, w.clients = counters, list()
	for client := range w.clients {
		if before[client] {
			return true
		}
	}
	return false
}

// tcpCounters returns how many connections the guest has accepted and how many are established, or "" if it cannot tell.
func (h *Host) tcpCounters() (counters string) {
	file, _, err := openRegular(h.path("proc/net/snmp"))
	if err != nil {
		return ""
	}
	defer file.Close()
	const passiveOpens, currEstab = 6, 9
	for lines := bufio.NewScanner(file); lines.Scan(); {
		// A line of headings comes before the line of numbers.
		if fields := strings.Fields(lines.Text()); len(fields) > currEstab && fields[0] == "Tcp:" && fields[passiveOpens] != "PassiveOpens" {
			counters = fields[passiveOpens] + " " + fields[currEstab]
		}
	}
	return counters
}

// sshClients returns the remote ends of the connections that are established at port 22.
func (h *Host) sshClients() map[string]bool {
	clients := map[string]bool{}
	for _, table := range []string{"proc/net/tcp", "proc/net/tcp6"} {
		file, _, err := openRegular(h.path(table))
		if err != nil {
			continue
		}
		// All of it is read, since a session may stand behind any number of other sockets.
		for lines := bufio.NewScanner(file); lines.Scan(); {
			if !bytes.Contains(lines.Bytes(), []byte(":0016 ")) {
				continue
			}
			const local, remote, state, established = 1, 2, 3, "01"
			if fields := strings.Fields(lines.Text()); len(fields) > state && strings.HasSuffix(fields[local], ":0016") && fields[state] == established {
				clients[fields[remote]] = true
			}
		}
		file.Close()
	}
	return clients
}
