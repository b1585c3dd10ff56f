package e2e

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/simulated"
)

// laggyCluster has simulated guests, and a manager that reaches the API server through a proxy. The proxy delays
// watches, and lets a test step in around single writes.
type laggyCluster struct {
	*cluster.Cluster
	url     string
	forward *httputil.ReverseProxy

	mu sync.Mutex
	// lags delay the watches of a resource.
	lags  map[string]time.Duration
	traps []*writeTrap
}

// writeTrap handles the first write that it matches. If spring does not call forward, the write never happens.
type writeTrap struct {
	matches func(*http.Request) bool
	spring  func(forward func() (code int))
}

func newLaggyCluster(t *testing.T) *laggyCluster {
	c := &laggyCluster{Cluster: ownCluster(t, cluster.Options{Guest: simulated.Kind, NoManager: true})}
	config, err := c.ManagerConfig(t.Context())
	check(t, err)
	target, err := url.Parse(config.Host)
	check(t, err)
	transport, err := rest.TransportFor(config)
	check(t, err)
	c.forward = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, ModifyResponse: c.delayWatch,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	server := httptest.NewServer(c)
	c.url = server.URL
	c.startManager(t)
	t.Cleanup(func() {
		c.Manager().Kill()
		server.Close()
	})
	return c
}

func (c *laggyCluster) startManager(t testing.TB) {
	t.Helper()
	_, err := c.StartManager(t.Context(), cluster.ManagerOptions{Server: c.url})
	check(t, err)
}

func (c *laggyCluster) setLags(lags map[string]time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lags = lags
}

func (c *laggyCluster) delayWatch(reply *http.Response) error {
	if reply.Request.URL.Query().Get("watch") != "true" {
		return nil
	}
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks, source := make(chan chunk, 1<<14), reply.Body
	reader, writer := io.Pipe()
	reply.Body = reader
	go func() {
		defer close(chunks)
		defer source.Close()
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = source.Read(buffer)
			c.mu.Lock()
			lag := c.lags[path.Base(reply.Request.URL.Path)]
			c.mu.Unlock()
			chunks <- chunk{slices.Clone(buffer[:n]), time.Now().Add(lag)}
		}
	}()
	go func() {
		defer writer.Close()
		for next := range chunks {
			time.Sleep(time.Until(next.due))
			_, _ = writer.Write(next.data) // if the manager has gone, the source ends too
		}
	}()
	return nil
}

func (c *laggyCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	trap := c.trapFor(r)
	if trap == nil {
		c.forward.ServeHTTP(w, r)
		return
	}
	reply := httptest.NewRecorder()
	reply.Code = http.StatusBadGateway
	trap.spring(func() int {
		c.forward.ServeHTTP(reply, r)
		return reply.Code
	})
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w) // the trap may have killed the manager
}

func (c *laggyCluster) trapFor(r *http.Request) *writeTrap {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, trap := range c.traps {
		if r.Method != http.MethodGet && trap.matches(r) {
			c.traps = slices.Delete(c.traps, i, i+1)
			return trap
		}
	}
	return nil
}

func (c *laggyCluster) addTrap(t testing.TB, trap *writeTrap) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.traps = append(c.traps, trap)
	t.Cleanup(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.traps = slices.DeleteFunc(c.traps, func(other *writeTrap) bool { return other == trap })
	})
}

// writeOf matches a method on the objects of a resource in the lab.
func (l *lab) writeOf(method, resource string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && strings.Contains(r.URL.Path, "/namespaces/"+l.namespace+"/"+resource)
	}
}

// killAt kills the manager at a write: before the API server has seen it, or after, so that only the reply is lost.
// The result is done once the manager is dead.
func (c *laggyCluster) killAt(t testing.TB, matches func(*http.Request) bool, after bool) context.Context {
	dead, died := context.WithCancel(context.Background())
	t.Cleanup(died)
	c.addTrap(t, &writeTrap{matches, func(forward func() int) {
		if after {
			forward()
		}
		c.Manager().Kill()
		died()
	}})
	return dead
}

// heldWrite is one write that is kept from the API server until release.
type heldWrite struct {
	t       testing.TB
	arrived context.Context
	goOn    chan struct{}
	code    chan int
}

func (c *laggyCluster) hold(t testing.TB, matches func(*http.Request) bool) *heldWrite {
	arrived, arrive := context.WithCancel(t.Context())
	t.Cleanup(arrive)
	held := &heldWrite{t, arrived, make(chan struct{}), make(chan int, 1)}
	c.addTrap(t, &writeTrap{matches, func(forward func() int) {
		arrive()
		select {
		case <-held.goOn:
			held.code <- forward()
		case <-t.Context().Done():
		}
	}})
	return held
}

func awaitDone(t testing.TB, what string, ctx context.Context) {
	t.Helper()
	select {
	case <-ctx.Done():
	case <-time.After(*patience):
		t.Fatal("gave up waiting for", what)
	}
}

func (h *heldWrite) await() {
	h.t.Helper()
	awaitDone(h.t, "the manager's write", h.arrived)
}

// release returns the API server's answer.
func (h *heldWrite) release() (code int) {
	h.t.Helper()
	h.await()
	close(h.goOn)
	return <-h.code
}
