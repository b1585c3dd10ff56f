package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/resolve"
	"sandbar.dev/sandbar/internal/status"
)

// timekeeper is an API server for one Sandbox, whose expiry it works out as the operator does.
type timekeeper struct {
	mu       sync.Mutex
	sandbox  *v1alpha1.Sandbox
	template v1alpha1.Lifetime
	// rival is a ttl that someone else sets just before the first patch.
	rival v1alpha1.Duration
}

func (k *timekeeper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	sandbox := k.sandbox
	if r.Method == http.MethodPatch {
		if k.rival != "" {
			sandbox.Spec.Lifetime.TTL, k.rival, sandbox.ResourceVersion = k.rival, "", "rival"
		}
		patched := sandbox.DeepCopy()
		if json.NewDecoder(r.Body).Decode(patched) != nil || patched.ResourceVersion != sandbox.ResourceVersion {
			refuse(w, http.StatusConflict)
			return
		}
		*sandbox = *patched
	}
	spec := resolve.Merge("", &v1alpha1.Blueprint{Lifetime: &k.template}, sandbox.Spec.Blueprint)
	sandbox.Status.ExpiresAt = status.LifetimeOf(sandbox, spec.TTL, time.Now()).AfterJob(sandbox.Status.Job, spec.TTLAfterFinished, time.Now()).ExpiresAt
	_ = json.NewEncoder(w).Encode(sandbox)
}

func TestExtend(t *testing.T) {
	type limits = v1alpha1.Lifetime
	ago := func(d time.Duration) *metav1.Time {
		return &metav1.Time{Time: time.Now().Add(-d).Truncate(time.Second)}
	}
	started := ago(time.Hour)
	finished := func(s *v1alpha1.Sandbox) {
		s.Status.Job = &v1alpha1.JobStatus{State: v1alpha1.JobFailed, FinishedAt: &metav1.Time{Time: started.Add(59 * time.Minute)}}
	}
	extend := func(t *testing.T, k *timekeeper, own limits, prepare func(*v1alpha1.Sandbox)) result {
		k.sandbox = ready("lab")
		k.sandbox.ResourceVersion, k.sandbox.Spec.Lifetime, k.sandbox.Status.StartedAt = "1", &own, started
		if prepare != nil {
			prepare(k.sandbox)
		}
		server := httptest.NewServer(k)
		defer server.Close()
		return runAgainst(t, server, "", "extend", "lab", "1h")
	}
	for name, test := range map[string]struct {
		own, template, want limits
		rival               v1alpha1.Duration
		prepare             func(*v1alpha1.Sandbox)
		refusal             string
	}{
		"its own ttl":          {own: limits{TTL: "2h"}, want: limits{TTL: "3h0m0s"}},
		"the template's ttl":   {template: limits{TTL: "2h"}, want: limits{TTL: "3h0m0s"}},
		"two at once":          {own: limits{TTL: "2h"}, rival: "5h", want: limits{TTL: "6h0m0s"}},
		"a job, and no ttl":    {prepare: finished, want: limits{TTLAfterFinished: "1h10m0s"}},
		"a job and a long ttl": {prepare: finished, own: limits{TTL: "9h"}, want: limits{TTL: "9h", TTLAfterFinished: "1h10m0s"}},
		"a job and a near ttl": {prepare: finished, own: limits{TTL: "80m"}, want: limits{TTL: "2h9m0s", TTLAfterFinished: "1h10m0s"}},
		"a job that is kept":   {prepare: finished, own: limits{TTLAfterFinished: "9h"}, template: limits{TTL: "2h"}, want: limits{TTL: "3h0m0s", TTLAfterFinished: "9h"}},
		"a job and a template": {prepare: finished, template: limits{TTL: "80m"}, want: limits{TTL: "2h9m0s", TTLAfterFinished: "1h10m0s"}},
		"too long":             {own: limits{TTL: "99999h"}, want: limits{TTL: "99999h"}, refusal: "cannot be longer than 99999h"},
		"no ttl":               {template: limits{IdleTimeout: "1h"}, refusal: "nothing to extend: lab has no lifetime.ttl"},
		"idle":                 {prepare: func(s *v1alpha1.Sandbox) { s.Status.IdleAt = ago(time.Minute) }, refusal: "because it was idle; to start it"},
		"stopped":              {prepare: func(s *v1alpha1.Sandbox) { s.Spec.PowerState = v1alpha1.PowerStopped }, refusal: "nothing to extend: lab is stopped"},
	} {
		t.Run(name, func(t *testing.T) {
			k := &timekeeper{template: test.template, rival: test.rival}
			if got := extend(t, k, test.own, test.prepare); test.refusal != "" {
				got.expect(t, 1, test.refusal)
			} else {
				got.expect(t, 0, "lab extended\nlab expires in ")
			}
			if got := *k.sandbox.Spec.Lifetime; got != test.want {
				t.Errorf("the lifetime is %+v, want %+v", got, test.want)
			}
		})
	}
	t.Run("expired", func(t *testing.T) {
		k, before := &timekeeper{}, time.Now()
		extend(t, k, limits{TTL: "10m"}, nil).expect(t, 0, "lab had expired, and starts again")
		if from := k.sandbox.Status.ExpiresAt.Add(-time.Hour); from.Before(before.Add(-time.Second)) || from.After(time.Now().Add(time.Second)) {
			t.Errorf("the hour counts from %s, not from now", from)
		}
	})
}
