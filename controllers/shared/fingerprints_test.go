package shared

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/internal/resolve"
)

var token = resolve.Object{Kind: resolve.KindSecret, Name: "token"}

// oneSecret is a manager whose API server has one Secret, or with no version none.
type oneSecret struct {
	client.Reader
	t       *testing.T
	manager *Manager
	version string
	reads   int
	woken   []string
	// meanwhile runs once, between the API server's answer and its arrival.
	meanwhile func()
}

func newOneSecret(t *testing.T) *oneSecret {
	s := &oneSecret{t: t, version: "1"}
	s.manager = &Manager{Live: s, WakeSandbox: func(key types.NamespacedName, _ time.Duration) { s.woken = append(s.woken, key.Name) }}
	return s
}

func (s *oneSecret) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	secret := object.(*corev1.Secret)
	s.reads, secret.ResourceVersion, secret.Data = s.reads+1, s.version, map[string][]byte{"a": []byte("hunter2"), "b": nil}
	if meanwhile := s.meanwhile; meanwhile != nil {
		s.meanwhile = nil
		meanwhile()
	}
	if secret.ResourceVersion == "" {
		return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
	}
	return nil
}

func watcherNamed(name string) Watcher {
	return Watcher{NamespacedName: types.NamespacedName{Namespace: "ns", Name: name}}
}

// look returns the version that a Sandbox sees when it asks for a key.
func (s *oneSecret) look(sandbox, key string, fresh bool) string {
	found, p := s.manager.Fingerprints(s.t.Context(), watcherNamed(sandbox), nil, resolve.References{{Object: token, Key: key}}, fresh)
	if p != nil {
		s.t.Fatal(p)
	}
	return found[token].Version
}

func (s *oneSecret) announce() { s.manager.SourceChanged("ns", token, s.version) }

func TestEachVersionOfASourceIsReadOnce(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*oneSecret)
		// want is the version that both Sandboxes then see, the reads that it took, and who was woken.
		want string
	}{
		"at rest":                   {func(*oneSecret) {}, "1 0 []"},
		"an edit":                   {func(s *oneSecret) { s.version = "2"; s.announce() }, "2 1 [x y]"},
		"news of what was read":     {(*oneSecret).announce, "1 0 []"},
		"a deletion":                {func(s *oneSecret) { s.version = ""; s.announce() }, " 1 [x y]"},
		"another namespace":         {func(s *oneSecret) { s.manager.SourceChanged("other", token, "2") }, "1 0 []"},
		"another key":               {func(s *oneSecret) { s.look("y", "b", false) }, "1 1 []"},
		"a gap in the watch":        {func(s *oneSecret) { s.version = "2"; s.manager.SourcesMissed("", resolve.KindSecret) }, "2 1 [x y]"},
		"a gap in another":          {func(s *oneSecret) { s.manager.SourcesMissed("", resolve.KindConfigMap) }, "1 0 []"},
		"a fresh look, ahead of it": {func(s *oneSecret) { s.version = "2"; s.look("x", "a", true) }, "2 1 [x y]"},
		"a build's read, ahead of it": {func(s *oneSecret) {
			s.version = "2"
			s.manager.Sources("ns").ReadValues(t.Context(), resolve.References{{Object: token}})
		}, "2 2 [x y]"},
	} {
		s := newOneSecret(t)
		s.look("x", "a", false)
		s.look("y", "a", false)
		test.change(s)
		x, y := s.look("x", "a", false), s.look("y", "a", false)
		if got := fmt.Sprint(x, " ", s.reads-1, s.woken); got != test.want || x != y {
			t.Errorf("%s: got %q and version %q, want %q", name, got, y, test.want)
		}
	}
}

func TestAReadThatAnEditOvertookIsNotKept(t *testing.T) {
	for name, test := range map[string]struct{ known, secondReader bool }{
		"a first read":                 {},
		"a read for another key":       {known: true},
		"a second reader saw it first": {secondReader: true},
	} {
		s := newOneSecret(t)
		if test.known {
			s.look("x", "b", false)
		}
		s.meanwhile = func() {
			if s.version = "2"; test.secondReader {
				s.look("y", "a", false)
			}
			s.announce()
		}
		s.look("x", "a", false)
		if got := s.look("x", "a", false); got != "2" {
			t.Errorf("%s: version %s stays, though the watch has brought 2", name, got)
		}
	}
}

func TestOnlyDigestsOfWhatIsWatchedAreKept(t *testing.T) {
	s := newOneSecret(t)
	s.announce()
	s.look("x", "a", false)
	s.look("y", "a", false)
	s.manager.Unwatch(watcherNamed("x"))
	kept := &s.manager.fingerprints
	if keys := kept.get(sourceKey{"ns", token}).fingerprint.Keys; len(keys) != 1 || strings.Contains(keys["a"], "hunter2") {
		t.Errorf("for one key it keeps %q", keys)
	}
	s.meanwhile = func() { s.manager.Unwatch(watcherNamed("y")) }
	s.look("y", "a", true)
	if s.manager.SourceChanged("ns", token, "2"); len(kept.sources)+len(kept.watched)+len(s.woken) > 0 {
		t.Errorf("with no watcher it keeps %v and %v, and woke %v", kept.sources, kept.watched, s.woken)
	}
}
