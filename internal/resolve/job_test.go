package resolve

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func TestAJobHasTheRecipesEnvAndNamesItsFaults(t *testing.T) {
	var job v1alpha1.Job
	if err := yaml.UnmarshalStrict([]byte(`{steps: [{name: a, run: x}],
  finally: [{name: b, run: x, env: [{name: T, valueFrom: {secretKeyRef: {name: ci, key: token}}}]}]}`), &job); err != nil {
		t.Fatal(err)
	}
	spec := merge(t, "{machine: {image: a}, recipe: {env: [{name: A, value: t}, {name: B, value: t}]}}", "recipe: {env: [{name: B, value: s}]}")
	got, err := spec.Job(&job, secret("ci", "token", "hunter2"))
	if err != nil || fmt.Sprint(got.Env, got.Secrets, len(spec.JobReferences(&job))) != "[{A t <nil>} {B s <nil>}] [hunter2] 1" {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := spec.Job(&job, secret("ci", "other", "hunter2")); err == nil || !strings.Contains(err.Error(), "finally") {
		t.Errorf("a missing key gives %v", err)
	}
	external := merge(t, "machine: {image: a}", "{agent: {mode: External}, lifetime: {idleTimeout: 1m}}")
	if _, err := external.Job(&job, nil); !strings.Contains(fmt.Sprint(err), "runs a job") || !strings.Contains(fmt.Sprint(external.Validate()), "idleTimeout") {
		t.Errorf("without our agent: %v, and %v", err, external.Validate())
	}
}
