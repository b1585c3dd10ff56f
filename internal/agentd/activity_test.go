package agentd

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sandbar.dev/sandbar/agent"
)

// givenGuest has whatever status a test gives it.
type givenGuest struct {
	Guest
	status agent.Status
}

func (g *givenGuest) Observe() agent.Status { return g.status }

// idleServer has been idle for an hour.
func idleServer(t *testing.T) (*Server, *givenGuest) {
	guest := &givenGuest{status: agent.Status{CloudInit: agent.CloudInit{Done: true}}}
	server := NewServer(guest)
	expectIdle(t, "at the start", server, 0)
	time.Sleep(time.Hour)
	return server, guest
}

func expectIdle(t *testing.T, when string, server *Server, want time.Duration) (version string) {
	t.Helper()
	synctest.Wait()
	status, _ := server.observe()
	if got := time.Duration(status.IdleMS) * time.Millisecond; got != want {
		t.Errorf("%s: idle for %s, want %s", when, got, want)
	}
	return status.Version
}

func TestASessionIsActivityWhileItLastsAndEndsAPollThatSaidIdle(t *testing.T) {
	for path, counts := range map[string]bool{
		"/v1/exec": true, "/v1/files?path=/a": true, "/v1/forward": true,
		"/v1/status": false, "/v1/logs/step": false, "/v1/probes": false, "/health": false,
	} {
		synctest.Test(t, func(t *testing.T) {
			server, _ := idleServer(t)
			before := expectIdle(t, "before "+path, server, time.Hour)
			handler := server.CountingSessions(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				time.Sleep(time.Hour)
				panic(http.ErrAbortHandler) // as when a copy fails
			}))
			go func() {
				defer func() { _ = recover() }()
				handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil))
			}()
			during, after := 90*time.Minute, 150*time.Minute
			if counts {
				during, after = 0, 30*time.Minute
			}
			time.Sleep(30 * time.Minute)
			if changed := expectIdle(t, "during "+path, server, during) != before; changed != counts {
				t.Errorf("%s changed the version: %t", path, changed)
			}
			time.Sleep(time.Hour)
			expectIdle(t, "after "+path, server, after)
		})
	}
}

func TestStepsAreActivity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, guest := idleServer(t)
		for _, c := range []struct {
			name string
			edit func(*agent.Status)
			busy bool
		}{
			{"a recipe is accepted", func(s *agent.Status) { s.Recipe = &agent.Recipe{Accepted: 1, State: agent.StatePending} }, true},
			{"it runs", func(s *agent.Status) { s.Recipe.Delivery, s.Recipe.State = 1, agent.StateRunning }, true},
			{"it fails", func(s *agent.Status) { s.Recipe.State = agent.StateFailed }, false},
			{"a job runs", func(s *agent.Status) { s.Job = &agent.Job{ID: 1, State: agent.StateRunning} }, true},
			{"it ends", func(s *agent.Status) { s.Job.State = agent.StateReady }, false},
			{"another runs between two looks", func(s *agent.Status) { s.Job.ID++ }, false},
			{"cloud-init runs", func(s *agent.Status) { s.CloudInit.Done = false }, true},
		} {
			c.edit(&guest.status)
			expectIdle(t, c.name, server, 0)
			time.Sleep(time.Minute)
			guest.status.Probes = append(guest.status.Probes, agent.ProbeResult{}) // which is no activity
			expectIdle(t, "a minute after "+c.name, server, map[bool]time.Duration{false: time.Minute}[c.busy])
		}
	})
}

func TestOnlyAConnectionThatStaysAtPort22IsActivity(t *testing.T) {
	socket := func(local, remote, state string) string {
		return fmt.Sprintf("%-149s\n", "   1: "+local+" "+remote+" "+state+" 00000000:00000000 00:00000000 00000000     0        0 1234")
	}
	session := socket("0202000A:0016", "0102000A:C350", "01")
	for name, c := range map[string]struct {
		table, first, second string
		active               bool
	}{
		"a session":            {"tcp", session, session, true},
		"over IPv6":            {"tcp6", session, session, true},
		"behind many sockets":  {"tcp", session, strings.Repeat(socket("0100007F:1F90", "0100007F:C351", "06"), 20000) + session, true},
		"two looks at banners": {"tcp", session, socket("0202000A:0016", "0102000A:C351", "01"), false},
		"a listener":           {"tcp", socket("00000000:0016", "00000000:0000", "0A"), "", false},
		"a closed session":     {"tcp", socket("0202000A:0016", "0102000A:C350", "06"), "", false},
		"ssh from the guest":   {"tcp", socket("0202000A:C350", "0102000A:0016", "01"), "", false},
		"another port":         {"tcp", socket("0202000A:0050", "0102000A:C350", "01"), "", false},
		"a torn line":          {"tcp", "1: 0202000A:0016 ", "", false},
	} {
		synctest.Test(t, func(t *testing.T) {
			host, active := NewHost(t.TempDir()), make(chan bool, 8)
			go host.watchSSH(t.Context(), func() { active <- true })
			for _, text := range []string{c.first, cmp.Or(c.second, c.first)} {
				write(t, host, map[string]string{"proc/net/" + c.table: text})
				time.Sleep(sshInterval)
				synctest.Wait()
			}
			if got := len(active) > 0; got != c.active {
				t.Errorf("%s: active is %v", name, got)
			}
		})
	}
}

func TestSocketsAreListedOnlyWhileAnSSHSessionIsPossible(t *testing.T) {
	t.Parallel()
	var watch sshWatch
	for _, look := range []struct {
		name, counters, client string
		listed, inUse          bool
	}{
		{"the first look", "1 1", "", true, false},
		{"nothing new", "1 1", "", false, false},
		{"a client connects", "2 2", "a", true, false},
		{"it stays", "2 2", "a", true, true},
		{"another takes its place", "3 2", "b", true, false},
		{"that leaves", "3 1", "", true, false},
		{"nothing new again", "3 1", "", false, false},
		{"no counters", "", "", true, false},
		{"still no counters", "", "c", true, false},
	} {
		listed := false
		inUse := watch.inUse(look.counters, func() map[string]bool {
			if listed = true; look.client == "" {
				return nil
			}
			return map[string]bool{look.client: true}
		})
		if listed != look.listed || inUse != look.inUse {
			t.Errorf("%s: listed %v and in use %v, want %v and %v", look.name, listed, inUse, look.listed, look.inUse)
		}
	}
}

func TestAnAcceptedConnectionChangesTheKernelsCounters(t *testing.T) {
	t.Parallel()
	host := &Host{root: "/"}
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	before := host.tcpCounters()
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if after := host.tcpCounters(); before == "" || after == before {
		t.Errorf("the counters went from %q to %q", before, after)
	}
}
