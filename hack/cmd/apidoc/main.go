// Command apidoc writes the API reference from the CRDs, and so from the comments and markers of the Go types.
//
//	apidoc OUT CRD...
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

type schema = apiextensions.JSONSchemaProps

const heading = "# API reference\n\n" +
	"<!-- Generated from api/v1alpha1 by make generate. DO NOT EDIT. -->\n\n" +
	"All kinds are namespaced, with `apiVersion: sandbar.dev/v1alpha1`. `kubectl explain` prints the same text.\n"

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "apidoc:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: apidoc OUT CRD [CRD ...]")
	}
	page := &page{titles: map[string]string{}}
	page.WriteString(heading)
	for _, path := range args[1:] {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var crd apiextensions.CustomResourceDefinition
		if err := yaml.UnmarshalStrict(text, &crd); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		root := *crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		for _, standard := range []string{"apiVersion", "kind", "metadata"} {
			delete(root.Properties, standard)
		}
		intro := fmt.Sprintf("%s Short name: `%s`.\n\n", prose(root.Description), strings.Join(crd.Spec.Names.ShortNames, ", "))
		page.section(crd.Spec.Names.Kind, intro, root)
	}
	return os.WriteFile(args[0], []byte(page.String()), 0o644)
}

type page struct {
	strings.Builder
	titles map[string]string // an object's fields, as JSON -> the section that lists them
}

// section writes a table of an object's fields, and then the sections of those that are objects not yet seen.
func (p *page) section(title, intro string, object schema) {
	level := "##"
	if strings.Contains(title, ".") {
		level = "###"
	}
	fmt.Fprintf(p, "\n%s %s\n\n%s| Field | Type | Description |\n|---|---|---|\n", level, title, intro)
	var later []func()
	for _, name := range slices.Sorted(maps.Keys(object.Properties)) {
		field := object.Properties[name]
		inner, prefix := field, ""
		if field.Items != nil {
			inner, prefix = *field.Items.Schema, "list of "
		}
		kind := typeName(inner)
		if len(inner.Properties) > 0 {
			key, _ := json.Marshal(inner.Properties)
			target, seen := p.titles[string(key)]
			kind = "as " + target[strings.LastIndex(target, ".")+1:]
			if _, named := inner.Properties["name"]; named && len(inner.Properties) == 1 {
				kind = "object with a name"
			}
			if !seen {
				target, kind = title+"."+name, "object"
				p.titles[string(key)] = target
				later = append(later, func() { p.section(target, "", inner) })
			}
			kind = fmt.Sprintf("[%s](#%s)", kind, strings.ToLower(strings.ReplaceAll(target, ".", "")))
		}
		notes := append([]string{prose(field.Description)}, limits(field, inner)...)
		if slices.Contains(object.Required, name) {
			notes = slices.Insert(notes, 0, "**Required.**")
		}
		fmt.Fprintf(p, "| `%s` | %s%s | %s |\n", name, prefix, kind, strings.Join(notes, " "))
	}
	for _, write := range later {
		write()
	}
}

func typeName(s schema) string {
	switch {
	case s.XIntOrString:
		return "integer or string"
	case s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil:
		return "map of " + typeName(*s.AdditionalProperties.Schema)
	default:
		return cmp.Or(s.Format, s.Type)
	}
}

// limits says what the schema demands of a field, whose items, if it is a list, are inner.
func limits(field, inner schema) []string {
	var notes, values []string
	for _, value := range inner.Enum {
		values = append(values, "`"+strings.Trim(string(value.Raw), `"`)+"`")
	}
	if values != nil {
		notes = append(notes, "One of "+strings.Join(values, ", ")+".")
	}
	if field.Default != nil {
		notes = append(notes, "Default: `"+strings.Trim(string(field.Default.Raw), `"`)+"`.")
	}
	if inner.Minimum != nil {
		notes = append(notes, fmt.Sprintf("At least %.0f.", *inner.Minimum))
	}
	if inner.Maximum != nil {
		notes = append(notes, fmt.Sprintf("At most %.0f.", *inner.Maximum))
	}
	if field.MaxLength != nil {
		notes = append(notes, fmt.Sprintf("Up to %d characters.", *field.MaxLength))
	}
	if count := cmp.Or(field.MaxItems, field.MaxProperties); count != nil {
		notes = append(notes, fmt.Sprintf("Up to %d entries.", *count))
	}
	return notes
}

var markup = strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`)

// prose fits a comment into a table's cell.
func prose(text string) string { return markup.Replace(strings.Join(strings.Fields(text), " ")) }
