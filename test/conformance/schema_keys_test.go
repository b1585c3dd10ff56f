package conformance

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"sandbar.dev/sandbar/hack/setup"
)

var updateKeys = flag.Bool("update-keys", false, "write internal/cloudinit/keys.txt from cloud-init's schema")

const keysCredit = `# The key names in schema-cloud-config-v1.json of cloud-init 25.1, by Canonical Ltd. and others (GPL-3.0 or Apache-2.0).
# Written by: go test ./test/conformance -run TestTheLintersKeysAreCloudInits -update-keys
`

// jsonSchema is as much of one as says which keys a mapping has.
type jsonSchema struct {
	Ref                           string                 `json:"$ref"`
	Defs                          map[string]*jsonSchema `json:"$defs"`
	AllOf, AnyOf, OneOf           []*jsonSchema
	Properties, PatternProperties map[string]*jsonSchema
	AdditionalProperties          any
	Items                         *jsonSchema
	Deprecated                    bool
}

// UnmarshalJSON passes over a list in a schema's place, which describes the entries of a tuple.
func (s *jsonSchema) UnmarshalJSON(text []byte) error {
	type plain jsonSchema
	if text[0] != '{' {
		return nil
	}
	return json.Unmarshal(text, (*plain)(s))
}

func (s *jsonSchema) isDeprecated() bool {
	return s.Deprecated || slices.ContainsFunc(s.AllOf, (*jsonSchema).isDeprecated)
}

// schemaMappings has, for each path, whether each key is deprecated, and whether there may be no others.
type schemaMappings struct {
	defs   map[string]*jsonSchema
	keys   map[string]map[string]bool
	closed map[string]bool
}

func (m schemaMappings) add(s *jsonSchema, path string) {
	if s == nil {
		return
	}
	for _, part := range slices.Concat(s.AllOf, s.AnyOf, s.OneOf) {
		m.add(part, path)
	}
	m.add(m.defs[strings.TrimPrefix(s.Ref, "#/$defs/")], path)
	m.add(s.Items, path+"[]")
	addKey := func(key string, value *jsonSchema) {
		if m.keys[path] == nil {
			m.keys[path] = map[string]bool{}
		}
		m.keys[path][key] = m.keys[path][key] || key != "*" && value.isDeprecated()
		m.add(value, strings.TrimSuffix(path, ".")+"."+key)
	}
	for key, value := range s.Properties {
		addKey(key, value)
	}
	for _, value := range s.PatternProperties {
		addKey("*", value)
	}
	m.closed[path] = m.closed[path] || s.AdditionalProperties == false
}

func (m schemaMappings) String() string {
	var text strings.Builder
	for _, path := range slices.Sorted(maps.Keys(m.keys)) {
		keys, words := m.keys[path], []string{path}
		if !m.closed[path] {
			keys["*"] = false
		}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if keys[key] {
				key = "!" + key
			}
			words = append(words, key)
		}
		text.WriteString(strings.Join(words, " ") + "\n")
	}
	return text.String()
}

func TestTheLintersKeysAreCloudInits(t *testing.T) {
	t.Parallel()
	const file = "../../internal/cloudinit/keys.txt"
	root, err := setup.Root(t.Context(), setup.Debian13)
	check(t, err)
	text, err := os.ReadFile(root + "/usr/lib/python3/dist-packages/cloudinit/config/schemas/schema-cloud-config-v1.json")
	check(t, err)
	var schema jsonSchema
	check(t, json.Unmarshal(text, &schema))
	mappings := schemaMappings{schema.Defs, map[string]map[string]bool{}, map[string]bool{}}
	mappings.add(&schema, ".")
	want := keysCredit + mappings.String()
	if *updateKeys {
		check(t, os.WriteFile(file, []byte(want), 0o600))
	}
	got, err := os.ReadFile(file)
	check(t, err)
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("keys.txt is not the schema's; run this test with -update-keys:\n%s", diff)
	}
}
