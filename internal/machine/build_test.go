package machine

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/cloudinit"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/resolve"
)

func decode[Object any](t *testing.T, text string) *Object {
	t.Helper()
	var object Object
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func tokenIs(value string) resolve.Values {
	return resolve.Values{{Kind: resolve.KindSecret, Name: "ci"}: {"token": []byte(value)}}
}

func from(values resolve.Values) resolve.Getter {
	return func(object resolve.Object) (map[string][]byte, error) { return values[object], nil }
}

const (
	baseTemplate = `{metadata: {generation: 3}, spec: {machine: {image: base}, userData: {value: "#cloud-config\nruncmd: [base]"},
  recipe: {steps: [{name: base, file: {path: /t, contentFrom: {secretKeyRef: {name: ci, key: token}}}}]}}}`
	withTemplate = `{metadata: {name: lab, namespace: ns, uid: u1}, spec: {templateRef: {name: base}, %s}}`
)

// editor carries one Secret through a series of specs.
type editor struct {
	Request
	values resolve.Values
}

func newEditor(t *testing.T) *editor {
	t.Helper()
	e := &editor{values: tokenIs("hunter2")}
	e.Name, e.Limit, e.Now, e.Template = "lab-0", cloudinit.DefaultLimit, time.Unix(1000, 0), decode[v1alpha1.SandboxTemplate](t, baseTemplate)
	var err error
	if e.AgentKeys, e.ClientKeys, err = agent.NewCredentials(); err != nil {
		t.Fatal(err)
	}
	return e
}

func (e *editor) try(t *testing.T, sandbox string) error {
	t.Helper()
	e.Sandbox = decode[v1alpha1.Sandbox](t, sandbox)
	// Build gets only what it asked for, as in the controller.
	request := e.Request
	if !request.NeedsTemplate() {
		request.Template = nil
	}
	values, err := resolve.Read(request.References(), from(e.values))
	if err != nil {
		return err
	}
	content, err := request.Build(values)
	if err != nil {
		return err
	}
	e.Previous, err = Open(content.Secret(SandboxOwner(e.Sandbox), e.Name))
	return err
}

// apply returns the delivery's number and each run's Since.
func (e *editor) apply(t *testing.T, spec string) string {
	t.Helper()
	if err := e.try(t, fmt.Sprintf(withTemplate, spec)); err != nil {
		t.Fatal(err)
	}
	if !e.Previous.Applied.Outline().Current(e.Sandbox) {
		t.Errorf("%s: the Secret that was just made is not current", spec)
	}
	numbers := []int64{e.Previous.Applied.Delivery}
	for _, run := range e.Previous.Applied.Runs {
		numbers = append(numbers, run.Since)
	}
	return fmt.Sprint(numbers)
}

func TestNumbersRiseOnlyWithWhatTheGuestMustDo(t *testing.T) {
	e := newEditor(t)
	for _, c := range []struct{ spec, token, want string }{
		{"recipe: {script: a}", "", "[1 1 1]"},
		{"recipe: {script: b}", "", "[1000 1 1000]"},
		{"recipe: {script: a}", "", "[1001 1 1001]"},
		{"recipe: {script: a}, machine: {volumes: [{name: v, mountPath: /v, claimName: c}]}", "\xfe", "[1001 1 1001]"},
		{"recipe: {script: a}, sshAuthorizedKeys: [ssh-ed25519 a]", "hunter2", "[1002 1 1001]"},
		{"recipe: {script: a}, revision: r", "\xfe", "[1003 1003 1003]"},
		{"recipe: {script: b}, revision: r", "\xff", "[1004 1004 1004]"},
	} {
		if c.token != "" {
			e.values = tokenIs(c.token)
		}
		if got := e.apply(t, c.spec); got != c.want {
			t.Fatalf("%s: the delivery and the runs' are %s, want %s", c.spec, got, c.want)
		}
	}
}

func TestTheSameInputGivesTheSameBytes(t *testing.T) {
	first := newEditor(t)
	second := *first
	second.Now = time.Now()
	first.apply(t, "recipe: {script: a}")
	second.apply(t, "recipe: {script: a}")
	if !maps.EqualFunc(first.Previous.Data, second.Previous.Data, bytes.Equal) {
		t.Error("two Secrets of the same spec and keys differ")
	}
}

func TestTheTemplateIsKeptUntilTheRevisionChanges(t *testing.T) {
	e := newEditor(t)
	e.apply(t, "")
	e.Template = decode[v1alpha1.SandboxTemplate](t, `{metadata: {generation: 4}, spec: {machine: {image: new, cpus: 2}}}`)
	for _, c := range []struct{ spec, want string }{{"recipe: {script: a}", "3 base 1 2"}, {"revision: r", "4 base 2 0"}} {
		e.apply(t, c.spec)
		applied := e.Previous.Applied
		machine := applied.Spec(e.Sandbox).Machine
		if got := fmt.Sprintf("%d %s %d %d", applied.TemplateGeneration, machine.Image, machine.CPUs, len(applied.Runs)); got != c.want {
			t.Errorf("%s: the generation, image, cpus and runs are %s, want %s", c.spec, got, c.want)
		}
		if !bytes.Contains(e.Previous.UserData(), base64.StdEncoding.AppendEncode(nil, []byte("#cloud-config\nruncmd: [base]"))) {
			t.Errorf("%s: the template's user-data is gone", c.spec)
		}
	}
}

func TestATakeKeepsTheTemplatesRunAndBringsTheName(t *testing.T) {
	e := newEditor(t)
	e.Spare = &Spare{Pool: "pool"}
	if err := e.try(t, `{metadata: {name: lab-0}, spec: {templateRef: {name: base}}}`); err != nil {
		t.Fatal(err)
	}
	spare, _ := e.Previous.Script()
	if got := e.apply(t, "revision: r, recipe: {script: own}"); got != "[1000 1 1000]" {
		t.Errorf("the delivery and the runs' are %s", got)
	}
	taken, _ := e.Previous.Script()
	if bytes.Contains(spare, []byte("/etc/hostname")) || !bytes.Contains(taken, []byte("/etc/hostname")) {
		t.Error("the hostname must be set by the take, and only by it")
	}
}

func TestTheClientsKeyStaysOutOfTheGuest(t *testing.T) {
	e := newEditor(t)
	e.apply(t, "")
	document, err := cloudinit.Open(e.Previous.UserData())
	if err != nil || !bytes.Equal(document.Agent.PrivateKey, e.AgentKeys.PrivateKey) {
		t.Fatalf("the agent's key is not in the user-data: %v", err)
	}
	script, _ := document.Script()
	if strings.Contains(fmt.Sprintf("%s %s", *document.Agent, script), string(e.ClientKeys.PrivateKey)) {
		t.Error("the client's key is in the user-data")
	}
}

func TestBuildRefuses(t *testing.T) {
	const external = `{metadata: {name: lab, uid: u1}, spec: {machine: {image: i}, agent: {mode: External}, %s}}`
	noise := make([]byte, 800<<10)
	rand.Read(noise)
	const own = `{metadata: {name: lab, uid: u1}, spec: {machine: {image: i}, %s}}`
	inlineNoise := fmt.Sprintf("recipe: {steps: [{name: a, run: %x}, {name: b, run: %x}, {name: c, run: %x}, {name: d, run: %x}, {name: e, run: %x}]}",
		noise[:120<<10], noise[120<<10:240<<10], noise[240<<10:360<<10], noise[360<<10:480<<10], noise[480<<10:600<<10])
	for name, c := range map[string]struct {
		first, then, token, reason, message string
		class                               problem.Class
	}{
		"an edit with External": {fmt.Sprintf(external, "recipe: {script: a}"), fmt.Sprintf(external, "recipe: {script: b}"), "", "AgentRequired", "undo the edit", problem.Hopeless},
		"a key with External":   {fmt.Sprintf(external, ""), fmt.Sprintf(external, "sshAuthorizedKeys: [k]"), "", "AgentRequired", "undo the edit", problem.Hopeless},
		"a bare revision":       {first: fmt.Sprintf(external, ""), then: fmt.Sprintf(external, "revision: r")},
		"an orphan of another image": {
			`{metadata: {uid: u1}, spec: {machine: {image: a}}}`, `{metadata: {uid: u2}, spec: {machine: {image: b}}}`, "", "NameConflict", "lab-0", problem.Waiting,
		},
		"too much in a Secret": {fmt.Sprintf(withTemplate, ""), fmt.Sprintf(withTemplate, "revision: r"), string(noise), "UserDataTooBig", "Sandbox lab", problem.Waiting},
		"too much in the spec": {fmt.Sprintf(own, ""), fmt.Sprintf(own, inlineNoise), "", "UserDataTooBig", "Sandbox lab", problem.Hopeless},
	} {
		e := newEditor(t)
		if err := e.try(t, c.first); err != nil {
			t.Fatal(err)
		}
		e.values = tokenIs(c.token)
		found := &problem.Problem{}
		if errors.As(e.try(t, c.then), &found); found.Reason != c.reason || found.Class != c.class || !strings.Contains(found.Message, c.message) {
			t.Errorf("%s: got %#v, want %s %q of class %d", name, found, c.reason, c.message, c.class)
		}
	}
}

func TestTemplateHashCoversValuesAndNotDeadlines(t *testing.T) {
	hashOf := func(token string, timeout v1alpha1.Duration) string {
		template := decode[v1alpha1.SandboxTemplate](t, baseTemplate).Spec
		template.Readiness = &v1alpha1.Readiness{Timeout: timeout}
		hash, err := TemplateHash(template, tokenIs(token))
		if err != nil {
			t.Fatal(err)
		}
		return hash
	}
	if hashOf("\xfe", "1m") == hashOf("\xff", "1m") || hashOf("a", "1m") != hashOf("a", "2m") {
		t.Error("TemplateHash must change with a Secret's value, and not with readiness")
	}
}

func TestEditingAProbeRerunsNoStep(t *testing.T) {
	e := newEditor(t)
	for _, probes := range []string{"[]", "[{name: up, run: a}]", "[{name: up, run: b}]"} {
		if got := e.apply(t, "recipe: {script: a}, readiness: {probes: "+probes+"}"); got != "[1 1 1]" {
			t.Errorf("with %s the numbers are %s", probes, got)
		}
	}
}

func TestAReplacedValueIsStillRedacted(t *testing.T) {
	e := newEditor(t)
	e.apply(t, "revision: a")
	e.values = tokenIs("swordfish")
	if e.apply(t, "revision: b"); fmt.Sprint(e.Previous.Applied.Secrets) != "[swordfish hunter2]" {
		t.Errorf("to redact: %q", e.Previous.Applied.Secrets)
	}
}
