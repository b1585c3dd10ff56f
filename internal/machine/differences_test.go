package machine

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/config/crd"
	"sandbar.dev/sandbar/internal/resolve"
)

var ci = resolve.Object{Kind: resolve.KindSecret, Name: "ci"}

func sourcesOf(template *v1alpha1.SandboxTemplate, values resolve.Values) Fingerprints {
	return Fingerprints{
		TemplateObject("base"): TemplateFingerprint(template),
		ci:                     ValuesFingerprint(&corev1.Secret{}, values[ci], []string{"token", "other"}),
	}
}

// edited returns the next generation of a template, with these fields merged in.
func edited(t *testing.T, template *v1alpha1.SandboxTemplate, fields string) *v1alpha1.SandboxTemplate {
	t.Helper()
	template = template.DeepCopy()
	template.Generation++
	if err := yaml.UnmarshalStrict([]byte(fields), &template.Spec); err != nil {
		t.Fatal(fields, err)
	}
	return template
}

func list(differences []Difference) string {
	var words []string
	for _, d := range differences {
		words = append(words, d.What+[]string{"", " (delivery)", " (VM)", " (resize)"}[d.Needs])
	}
	return strings.Join(words, ", ")
}

func TestDifferences(t *testing.T) {
	const ownBoot = "networkData: {valueFrom: {secretKeyRef: {name: ci, key: token}}}"
	same := tokenIs("hunter2")
	for name, test := range map[string]struct {
		own, edit string
		values    resolve.Values
		want      string
	}{
		"a generation alone":     {"", "", same, ""},
		"a default spelt out":    {"", "{machine: {cpus: 1, memory: 1024Mi}, readiness: {timeout: 600s}, agent: {mode: Managed}}", same, ""},
		"overridden fields":      {"machine: {image: own, cpus: 2}, lifetime: {ttl: 1h}", "{machine: {image: new, cpus: 3}, lifetime: {ttl: 2h}}", same, ""},
		"each need":              {"", "{machine: {image: new, cpus: 3}, recipe: {readyName: new}}", same, "the template's recipe (delivery), the template's machine, the template's machine.image (VM)"},
		"a document's text":      {"", `userData: {value: "#cloud-config"}`, same, "the template's userData (VM)"},
		"a value":                {"", "", tokenIs("new"), `Secret "ci" (delivery)`},
		"an emptied value":       {"", "", tokenIs(""), `Secret "ci" (delivery)`},
		"a value to boot with":   {ownBoot, "", tokenIs("new"), `Secret "ci" (delivery), Secret "ci" (VM)`},
		"a key that is not used": {"", "", resolve.Values{ci: {"token": []byte("hunter2"), "other": []byte("new")}}, ""},
		"a missing key":          {"", "", resolve.Values{ci: {}}, ""},
	} {
		e := newEditor(t)
		if test.own == ownBoot {
			e.values = tokenIs("version: 2")
		}
		e.apply(t, test.own)
		if got := list(e.Previous.Applied.Outline().Differences(e.Sandbox, sourcesOf(edited(t, e.Template, test.edit), test.values))); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestEdits(t *testing.T) {
	const userData = `userData: {value: "#cloud-config\nruncmd: [base]"}`
	for name, test := range map[string]struct{ from, to, template, want string }{
		"a live field":              {"", "machine: {cpus: 2}", "", ""},
		"an image":                  {"", "machine: {image: new}", "", "machine.image (VM)"},
		"an override is dropped":    {"machine: {image: own}", "", "", "machine.image (VM)"},
		"a smaller root":            {"machine: {disk: {size: 2Gi}}", "machine: {disk: {size: 1Gi}}", "", "machine.disk (VM)"},
		"a larger one":              {"machine: {disk: {size: 2Gi}}", "machine: {disk: {size: 3Gi}}", "", "machine.disk.size (resize)"},
		"in another class":          {"machine: {disk: {size: 2Gi}}", "machine: {disk: {size: 3Gi, storageClassName: fast}}", "", "machine.disk (VM)"},
		"not the template's edit":   {"", "agent: {mode: Managed}", "machine: {image: new}", ""},
		"moved from the template":   {"", "machine: {image: base}", "machine: {image: new}", ""},
		"moved to the template":     {"machine: {image: own}", "", "machine: {image: own}", ""},
		"userData moved from there": {"", userData, "userData: null", ""},
	} {
		e := newEditor(t)
		e.apply(t, test.from)
		sandbox := decode[v1alpha1.Sandbox](t, fmt.Sprintf(withTemplate, test.to))
		if got := list(e.Previous.Applied.Outline().Edits(sandbox, sourcesOf(edited(t, e.Template, test.template), e.values))); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

// sampleEdits returns an edit that sets each field of a template's spec, by its path. A list counts as one field.
func sampleEdits(t *testing.T) map[string]string {
	text, err := crd.FS.ReadFile("sandbar.dev_sandboxtemplates.yaml")
	if err != nil {
		t.Fatal(err)
	}
	edits := map[string]string{}
	var visit func(schema apiextensionsv1.JSONSchemaProps, path, wrap string)
	visit = func(schema apiextensionsv1.JSONSchemaProps, path, wrap string) {
		for name, field := range schema.Properties {
			visit(field, path+"."+name, fmt.Sprintf(wrap, "{"+name+": %s}"))
		}
		sample := map[string]string{"string": "7m", "integer": "7", "": "7", "boolean": "true", "array": "[null]", "object": "{k: v}"}[schema.Type]
		if len(schema.Enum) > 0 {
			sample = string(schema.Enum[len(schema.Enum)-1].Raw)
		}
		if strings.HasSuffix(path, ".onExpiry") {
			sample = string(v1alpha1.ExpiryDelete)
		}
		if len(schema.Properties) == 0 {
			edits[path] = fmt.Sprintf(wrap, sample)
		}
	}
	visit(decode[apiextensionsv1.CustomResourceDefinition](t, string(text)).Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"], "spec", "%s")
	return edits
}

// A field that gave no difference would leave a fleet stale and green, and one that kept it would be written for ever.
func TestEveryFieldOfATemplateDiffersUntilItIsTakenUp(t *testing.T) {
	e := newEditor(t)
	e.Template.Spec.UserData, e.Template.Spec.Recipe = nil, nil
	e.apply(t, "")
	for path, edit := range sampleEdits(t) {
		template := edited(t, e.Template, edit)
		differences := e.Previous.Applied.Outline().Differences(e.Sandbox, sourcesOf(template, nil))
		if (len(differences) == 0) != strings.HasPrefix(path, "spec.rollout.") {
			t.Errorf("%s gives the differences %q", edit, list(differences))
		}
		// The samples are not valid enough to render, so this is what Build would store of them.
		request, applied := e.Request, e.Previous.Applied
		if request.Template, request.TakesTemplate = template, true; strings.Contains(list(differences), "(VM)") {
			request.Previous, applied = nil, Applied{}
		}
		request.noteApplied(request.Spec(), &applied)
		stored, _ := json.Marshal(applied)
		if left := decode[Applied](t, string(stored)).Outline().Differences(e.Sandbox, sourcesOf(edited(t, template, ""), nil)); len(left) > 0 {
			t.Errorf("%s leaves %q", edit, list(left))
		}
	}
}

func TestWhatTheFirstReleaseStoredIsComparedByItsBaseline(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile("testdata/format-1/" + name + ".yaml")
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	sandbox, template := decode[v1alpha1.Sandbox](t, read("sandbox")), decode[v1alpha1.SandboxTemplate](t, read("template"))
	content, err := Open(decode[corev1.Secret](t, read("secret")))
	if err != nil {
		t.Fatal(err)
	}
	same := tokenIs("fixture-token")
	for name, test := range map[string]struct {
		edit    string
		values  resolve.Values
		certain bool
		want    string
	}{
		"nothing has changed": {"", same, true, ""},
		"the template has":    {"machine: {image: new, cpus: 3}", same, true, "the template's machine, the template's machine.image (VM)"},
		"a value has":         {"", tokenIs("new"), false, `Secret "ci" (delivery)`},
		"a value is missing":  {"", nil, false, ""},
	} {
		applied, sources := content.Applied.Outline(), sourcesOf(edited(t, template, test.edit), test.values)
		baseline, certain := content.Baseline(sandbox, test.values)
		applied.Used = baseline
		if got := list(append(applied.Edits(sandbox, sources), applied.Differences(sandbox, sources)...)); got != test.want || certain != test.certain {
			t.Errorf("%s: got %q and certain %t, want %q", name, got, certain, test.want)
		}
	}
}

func TestADocumentIsComparedByItsText(t *testing.T) {
	from := func(key string) string {
		return "networkData: {valueFrom: {secretKeyRef: {name: ci, key: " + key + "}}}"
	}
	for _, test := range []struct{ to, other, want string }{
		{from("other"), "version: 2", ""},
		{`networkData: {value: "version: 2"}`, "", ""},
		{from("other"), "version: 1", "networkData (VM)"},
	} {
		e := newEditor(t)
		e.values = tokenIs("version: 2")
		e.apply(t, from("token"))
		e.values[ci]["other"] = []byte(test.other)
		sandbox := decode[v1alpha1.Sandbox](t, fmt.Sprintf(withTemplate, test.to))
		if got := list(e.Previous.Applied.Outline().Edits(sandbox, sourcesOf(e.Template, e.values))); got != test.want {
			t.Errorf("%s with %q: got %q, want %q", test.to, test.other, got, test.want)
		}
	}
}
