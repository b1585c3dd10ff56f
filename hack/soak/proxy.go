package soak

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"sandbar.dev/sandbar/hack/cluster"
)

// proxy stands between the managers and the API server, and spoils some of what passes while it is faulty.
type proxy struct {
	*httptest.Server
	faulty  atomic.Bool
	forward *httputil.ReverseProxy
	tally   *Tally

	mu     sync.Mutex
	random *rand.Rand
}

func startProxy(ctx context.Context, c *cluster.Cluster, random *rand.Rand, tally *Tally) (*proxy, error) {
	config, err := c.ManagerConfig(ctx)
	if err != nil {
		return nil, err
	}
	server, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	p := &proxy{forward: httputil.NewSingleHostReverseProxy(server), random: random, tally: tally}
	if p.forward.Transport, err = rest.TransportFor(config); err != nil {
		return nil, err
	}
	p.forward.ErrorLog = log.New(io.Discard, "", 0)
	p.forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	p.Server = httptest.NewServer(p)
	return p, nil
}

// Close does not wait for the managers' watches to end.
func (p *proxy) Close() { _ = p.Config.Close() }

// strikes reports whether a fault with this chance in a hundred happens now, and counts it.
func (p *proxy) strikes(fault string, percent int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.faulty.Load() || p.random.IntN(100) >= percent {
		return false
	}
	p.tally.add("faults: " + fault)
	return true
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !strings.Contains(r.URL.Path, "/namespaces/soak-") && !r.URL.Query().Has("watch"): // discovery and the lease
		p.forward.ServeHTTP(w, r)
	case r.URL.Query().Has("watch"):
		p.forward.ServeHTTP(lagging{w, p}, r)
	case (r.Method == http.MethodPut || r.Method == http.MethodPatch) && p.strikes("conflicts", 4):
		refuse(w, apierrors.NewConflict(schema.GroupResource{}, "", errors.New("injected")))
	case p.strikes("429s", 3):
		refuse(w, apierrors.NewTooManyRequests("injected", 0))
	case p.strikes("lost replies", 3):
		p.forward.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	default:
		p.forward.ServeHTTP(w, r)
	}
}

// refuse sends no Retry-After, which client-go would act on without the manager's knowing.
func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // the manager may have been killed
}

// lagging holds a watch back now and then, so that the manager's caches are behind, and disagree with one another.
type lagging struct {
	http.ResponseWriter
	proxy *proxy
}

func (l lagging) Write(data []byte) (int, error) {
	if l.proxy.strikes("stalled watches", 1) {
		time.Sleep(400 * time.Millisecond)
	}
	return l.ResponseWriter.Write(data)
}

func (l lagging) Unwrap() http.ResponseWriter { return l.ResponseWriter }
