package agentd

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"sandbar.dev/sandbar/agent"
)

// bootedHost is in the boot "first".
func bootedHost(t *testing.T) *Host { return reboot(t, NewHost(t.TempDir()), "first") }

// noting is a script that adds a word to a file of the host's.
func noting(host *Host, word any) []byte {
	return fmt.Appendf(nil, "printf '%v ' >>'%s'\n", word, host.path("started"))
}

func expectStarted(t *testing.T, host *Host, want string) {
	t.Helper()
	if got, _ := readValue(host.path("started")); got != want {
		t.Errorf("%q were started, want %q", got, want)
	}
}

func TestAJobStartsOnceAndOnlyInItsBoot(t *testing.T) {
	host := bootedHost(t)
	start := func(id int64, boot string) error {
		return serve(t, NewServer(host).Routes()).StartJob(t.Context(), id, boot, noting(host, id))
	}
	mustStart := func(id int64, boot string) {
		if err := start(id, boot); err != nil {
			t.Error(err)
		}
	}
	var leaders sync.WaitGroup
	for range 4 {
		leaders.Go(func() { mustStart(5, "first") })
	}
	leaders.Wait()
	mustStart(4, "first")
	expectStarted(t, host, "5")

	for _, lost := range []string{"nothing", runDir, "var"} {
		mustStart(5, "first")
		if lost == "var" { // the other record went in the round before
			mustStart(6, "first")
		}
		if err := os.RemoveAll(host.path(lost)); err != nil {
			t.Fatal(err)
		}
		if host = NewHost(host.root); host.Observe().Job == nil {
			t.Errorf("an agent that restarts without %s has forgotten the job", lost)
		}
	}
	mustStart(6, "first")
	mustStart(7, "first")
	expectStarted(t, host, "5 6 7")

	if host = reboot(t, host, "second"); host.Observe().Job != nil {
		t.Error("a job has outlived its boot")
	}
	var refusal *agent.ReplyError
	if err := start(8, "first"); !errors.As(err, &refusal) || refusal.StatusCode != http.StatusConflict {
		t.Errorf("a job for another boot gave %v", err)
	}
	mustStart(1, "second")
	expectStarted(t, host, "5 6 7 1")
}

func TestARequestThatIsRefusedOrCutShortIsNoAttempt(t *testing.T) {
	host := bootedHost(t)
	server := NewServer(host)
	put := func(routes http.Handler, query string, rest io.Reader) int {
		reply := httptest.NewRecorder()
		routes.ServeHTTP(reply, httptest.NewRequest(http.MethodPut, "/v1/job?"+query, io.MultiReader(strings.NewReader(string(noting(host, "x"))), rest)))
		return reply.Code
	}
	for query, want := range map[string]int{"boot=first": 400, "id=0&boot=first": 400, "id=x&boot=first": 400, "id=1": 409} {
		if got := put(server.Routes(), query, http.NoBody); got != want {
			t.Errorf("%s gave %d, want %d", query, got, want)
		}
	}
	plain, torn := put(server.PlainRoutes(), "id=1&boot=first", http.NoBody), put(server.Routes(), "id=1&boot=first", iotest.ErrReader(io.ErrUnexpectedEOF))
	if plain != 404 || torn != 500 || host.Observe().Job != nil {
		t.Errorf("without keys: %d; cut short: %d; the job: %+v", plain, torn, host.Observe().Job)
	}
	put(server.Routes(), "id=1&boot=first", http.NoBody)
	expectStarted(t, host, "x")
}

func TestAJobIsRunningWhileItIsHandedOverAndSaysWhyItDidNotStart(t *testing.T) {
	host := bootedHost(t)
	done := make(chan error)
	go func() {
		done <- host.StartJob(t.Context(), 1, strings.NewReader("until [ -e '"+host.path("go")+"' ]; do sleep 0.01; done; echo no flock; exit 1"))
	}()
	job := host.job()
	for ; job == nil; job = host.job() {
		runtime.Gosched()
	}
	if job.State != agent.StateRunning {
		t.Errorf("during the hand-over: %+v", job)
	}
	write(t, host, map[string]string{"go": ""})
	if err, job := <-done, host.job(); err != nil || job.State != agent.StateInterrupted || !strings.Contains(job.Error, "no flock") {
		t.Errorf("afterwards: %+v, %v", job, err)
	}
}
