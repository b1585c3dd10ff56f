package machine

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
)

const someJob = "job: {steps: [{name: test, run: make check}]}"

// record applies AttemptPatch to the Secret.
func (e *editor) record(t *testing.T, attempt Attempt) {
	t.Helper()
	var patch corev1.Secret
	if err := json.Unmarshal(AttemptPatch(&metav1.ObjectMeta{UID: "u", ResourceVersion: "7"}, attempt), &patch); err != nil || patch.UID != "u" || patch.ResourceVersion != "7" {
		t.Fatalf("the patch is %+v, %v", patch, err)
	}
	maps.Copy(e.Previous.Data, patch.Data)
}

func (e *editor) jobScript(t *testing.T) string {
	t.Helper()
	script, err := e.Previous.JobScript(e.Previous.Applied.Job.ID)
	if err != nil {
		t.Fatal(err)
	}
	return string(script)
}

func TestAJobIsNeverInTheUserData(t *testing.T) {
	without, with := newEditor(t), newEditor(t)
	with.AgentKeys, with.ClientKeys = without.AgentKeys, without.ClientKeys
	want := without.apply(t, "recipe: {script: a}")
	for _, job := range []string{someJob, "job: {steps: [{name: other, run: make check}]}"} {
		if got := with.apply(t, "recipe: {script: a}, "+job); got != want || !bytes.Equal(with.Previous.UserData(), without.Previous.UserData()) {
			t.Errorf("%s changes the user-data or its numbers, %s", job, got)
		}
		if !strings.Contains(with.jobScript(t), "make check") {
			t.Error("the job's script lacks its step")
		}
	}
}

func TestOnlyTheJobOrTheRevisionMakesANewAttempt(t *testing.T) {
	e := newEditor(t)
	const otherJob = "job: {steps: [{name: test, run: make check}], timeout: 1h}"
	for _, c := range []struct {
		spec     string
		id       int64
		recorded bool
	}{
		{someJob, 1000, false},
		{someJob + ", recipe: {script: a, env: [{name: A}]}", 1000, true},
		{someJob + ", sshAuthorizedKeys: [ssh-ed25519 a], lifetime: {ttl: 1h}", 1000, true},
		{someJob + ", powerState: Stopped, machine: {volumes: [{name: v, mountPath: /v, claimName: c}]}", 1000, true},
		{otherJob, 1001, false},
		{otherJob + ", revision: r", 1002, false},
		{"revision: r", 1002, false},
		{otherJob + ", revision: r", 1003, false},
	} {
		e.apply(t, c.spec)
		if id, attempt := e.Previous.Applied.Job.ID, e.Previous.Attempt(); id != c.id || (attempt != nil) != c.recorded {
			t.Errorf("%s: job %d has the record %+v", c.spec, id, attempt)
		}
		if _, err := e.Previous.JobScript(c.id); (err == nil) != (e.Sandbox.Spec.Job != nil) {
			t.Errorf("%s: reading the script gives %v", c.spec, err)
		}
		if _, err := e.Previous.JobScript(c.id - 1); err == nil {
			t.Errorf("%s: the script passes for an earlier job's", c.spec)
		}
		e.record(t, Attempt{ID: c.id})
	}
}

func TestAJobFollowsTheRecipesEnvUntilItBegins(t *testing.T) {
	e := newEditor(t)
	for _, c := range []struct{ value, want string }{{"env-one", "env-one"}, {"env-two", "env-two"}, {"env-three", "env-two"}} {
		if c.value != c.want {
			e.record(t, Attempt{ID: 1000})
		}
		if e.apply(t, someJob+", recipe: {script: a, env: [{name: A, value: "+c.value+"}]}"); !strings.Contains(e.jobScript(t), c.want) {
			t.Errorf("with %s the script lacks %s", c.value, c.want)
		}
	}
}

func TestAJobsSecretsStayRedacted(t *testing.T) {
	e := newEditor(t)
	const job = "job: {steps: [{name: a, run: x, env: [{name: A, valueFrom: {secretKeyRef: {name: ci, key: token}}}]}], timeout: %dh}"
	e.apply(t, "")
	for i, token := range []string{"first-token", "second-token"} {
		e.values = tokenIs(token)
		e.apply(t, fmt.Sprintf(job, i+1))
	}
	e.apply(t, "")
	if got := e.Previous.Applied.Outline().Redacted(); !slices.Contains(got, "first-token") || !slices.Contains(got, "second-token") {
		t.Errorf("only %q are redacted", got)
	}
}

func TestADamagedRecordIsAnAttemptThatBegan(t *testing.T) {
	e := newEditor(t)
	e.apply(t, someJob)
	e.Previous.Data[keyAttempt] = []byte(`{"id": 10`)
	if got := e.Previous.Attempt(); got == nil || got.Instance != "" || got.Status.State != v1alpha1.JobRunning {
		t.Errorf("got %+v", got)
	}
}

func TestASecretKeepsRoomForTheLargestRecord(t *testing.T) {
	status := v1alpha1.JobStatus{Message: strings.Repeat("<", 4500), Step: strings.Repeat("<", 253), Outputs: map[string]string{"a": strings.Repeat("<", 4095)}}
	for range 40 {
		status.Steps = append(status.Steps, v1alpha1.StepStatus{Name: strings.Repeat("<", 63), State: v1alpha1.StepSucceeded, Duration: &metav1.Duration{}})
	}
	refused := 0
	for _, size := range []int{800 << 10, 860 << 10, 900 << 10, 960 << 10, 1000 << 10} {
		e, noise := newEditor(t), make([]byte, size)
		rand.Read(noise)
		err := e.try(t, fmt.Sprintf(withTemplate, "job: {steps: [{name: a, file: {path: /a, content: "+base64.StdEncoding.EncodeToString(noise)+"}}]}"))
		if err != nil {
			if refused++; !strings.Contains(err.Error(), "file.url") {
				t.Errorf("%d bytes: %v", size, err)
			}
			continue
		}
		e.record(t, Attempt{ID: 1000, Instance: "first", Status: status})
		total := 0
		for _, value := range e.Previous.Data {
			total += len(value)
		}
		if total > corev1.MaxSecretSize || e.Previous.Attempt().Instance != "first" {
			t.Errorf("%d bytes: with its record the Secret has %d, and %+v", size, total, e.Previous.Attempt().Instance)
		}
	}
	if refused == 0 || refused == 5 {
		t.Errorf("%d sizes were refused, so the limit is not among them", refused)
	}
}
