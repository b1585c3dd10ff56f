// Package install tests what a platform team gets: the image, the chart, the manifests and the manual.
package install

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/setup"
)

const checkout = "../.."

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

// output runs a command that must succeed, and returns its stdout.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

// command prepares a command to run in dir, with helm, kustomize and kubectl on its PATH.
func command(t *testing.T, dir, script string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	// Without MAKEFLAGS, the variables of the make that runs the tests stay out of the one that a test runs.
	cmd.Env = append(os.Environ(), "MAKEFLAGS=", "PATH="+must(setup.Tools(t.Context()))(t)+":"+os.Getenv("PATH"))
	return cmd
}

func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	return output(t, command(t, dir, script, args...))
}

// site is a local cluster, seen from a test.
type site struct{ *cluster.Cluster }

func startSite(t *testing.T, options cluster.Options) site {
	t.Helper()
	c := must(cluster.Start(t.Context(), options))(t)
	t.Cleanup(func() {
		if manager := c.Manager(); t.Failed() && manager != nil {
			t.Logf("the manager's log:\n%s", manager.Log())
		}
		check(t, c.Stop())
	})
	return site{c}
}

func (s site) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, s.Command(t.Context(), "kubectl", args...))
}

func (s site) apply(t *testing.T, namespace, manifest string) {
	t.Helper()
	cmd := s.Command(t.Context(), "kubectl", "-n", namespace, "apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifest)
	output(t, cmd)
}

// expectSettled waits for the Sandbox to settle, which it must do with the given reason.
func (s site) expectSettled(t *testing.T, namespace, name, reason string) {
	t.Helper()
	s.kubectl(t, "-n", namespace, "wait", "--for=condition=Settled", "--timeout=11m", "sandbox/"+name)
	got := s.kubectl(t, "-n", namespace, "get", "sandbox", name, "-o",
		`jsonpath={range .status.conditions[?(@.type=="Settled")]}{.reason}: {.message}{end}`)
	if !strings.HasPrefix(got, reason+":") {
		t.Fatalf("%s settled as %q, want %s", name, got, reason)
	}
}

func eventually(t *testing.T, attempt func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	for err := attempt(); err != nil; err = attempt() {
		if ctx.Err() != nil {
			t.Fatal(err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// documents splits a YAML stream, and drops what holds only comments.
func documents(t *testing.T, stream string) []string {
	t.Helper()
	var all []string
	for reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(stream))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return all
		}
		check(t, err)
		if string(must(yaml.YAMLToJSONStrict(document))(t)) != "null" {
			all = append(all, string(document))
		}
	}
}

// ofKind decodes a YAML stream's objects of some kinds.
func ofKind[T any](t *testing.T, stream string, kinds ...string) []T {
	t.Helper()
	var objects []T
	for _, document := range documents(t, stream) {
		var header unstructured.Unstructured
		check(t, yaml.Unmarshal([]byte(document), &header))
		for _, kind := range kinds {
			if header.GetKind() == kind {
				objects = append(objects, *new(T))
				check(t, yaml.UnmarshalStrict([]byte(document), &objects[len(objects)-1]))
			}
		}
	}
	if len(objects) == 0 {
		t.Fatalf("there is no %v", kinds)
	}
	return objects
}

func read(t *testing.T, path string) string {
	t.Helper()
	return string(must(os.ReadFile(path))(t))
}
