package resolve

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/config/crd"
)

// comparedWithOld matches the field whose earlier value a rule compares, as opposed to those that it only asks for.
var comparedWithOld = regexp.MustCompile(`(?:== |string\()oldSelf((?:\.\w+)*)`)

func TestTheCRDFreezesExactlyWhatIsImmutable(t *testing.T) {
	text, err := crd.FS.ReadFile("sandbar.dev_sandboxes.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var definition apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(text, &definition); err != nil {
		t.Fatal(err)
	}
	// wrap is a format that makes a whole Sandbox of a value at path.
	var visit func(schema apiextensionsv1.JSONSchemaProps, path, wrap string, frozen []string)
	visit = func(schema apiextensionsv1.JSONSchemaProps, path, wrap string, frozen []string) {
		for _, rule := range schema.XValidations {
			matches := comparedWithOld.FindAllStringSubmatch(rule.Rule, -1)
			if matches == nil && strings.Contains(rule.Rule, "oldSelf") {
				t.Errorf("cannot tell which field this rule freezes: %s", rule.Rule)
			}
			for _, match := range matches {
				frozen = append(frozen, path+match[1]+".")
			}
		}
		for name, field := range schema.Properties {
			visit(field, path+"."+name, fmt.Sprintf(wrap, `{"`+name+`": %s}`), frozen)
		}
		if len(schema.Properties) > 0 {
			return
		}
		samples := map[string]string{"string": `"1"`, "integer": "1", "": "1", "boolean": "true", "array": "[null]", "object": `{"k": null}`}
		var sandbox v1alpha1.Sandbox
		if err := json.Unmarshal(fmt.Appendf(nil, wrap, samples[schema.Type]), &sandbox); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		inGo := !reflect.DeepEqual(Immutable(sandbox.Spec), Immutable(v1alpha1.SandboxSpec{}))
		if inCRD := slices.ContainsFunc(frozen, func(f string) bool { return strings.HasPrefix(path+".", f) }); inGo != inCRD {
			t.Errorf("%s: immutable in Go: %t; in the CRD: %t", path, inGo, inCRD)
		}
	}
	root := definition.Spec.Versions[0].Schema.OpenAPIV3Schema
	root.Properties = map[string]apiextensionsv1.JSONSchemaProps{"spec": root.Properties["spec"]}
	visit(*root, "", "%s", nil)
}
