package cloudinit

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Finding is about one word of the user-data, which is left out where that is secret.
type Finding struct{ before, word, after string }

// Text gives the finding with its word, or without.
func (f Finding) Text(quote bool) string {
	if quote {
		return fmt.Sprintf("%s %.64q, %s", f.before, f.word, f.after)
	}
	return strings.Replace(f.before, " the ", " a ", 1) + " " + f.after
}

func (f Finding) Error() string { return f.Text(false) }

// keysText has a line for each mapping in cloud-init's schema: its path, and its keys. A "!" marks one that is
// deprecated, and "*" stands for any other. Its head says how it is written.
//
//go:embed keys.txt
var keysText string

// schemaKeys maps a path and a key, as in ".write_files[] path", to whether the key is deprecated.
var schemaKeys = sync.OnceValue(func() map[string]bool {
	keys := map[string]bool{}
	for line := range strings.Lines(keysText) {
		if words := strings.Fields(line); words[0] != "#" {
			keys[words[0]] = false
			for _, key := range words[1:] {
				keys[words[0]+" "+strings.TrimPrefix(key, "!")] = key[0] == '!'
			}
		}
	}
	return keys
})

// rendered stands in for each of a template's expressions, which YAML would read as mappings.
const rendered = "JINJA_EXPRESSION"

var jinjaExpression = regexp.MustCompile(`\{\{.*?\}\}`)

// Lint lists what cloud-init would take, but hardly as its author meant. It passes over what Clean refuses, and over
// a template whose statements keep it from being YAML.
func Lint(userData []byte) (findings []Finding) {
	parts, _ := split(userData)
	for _, p := range parts {
		if p.effectiveType() != typeConfig {
			continue
		}
		if p.contentType == typeJinja {
			p.body = jinjaExpression.ReplaceAll(p.body, []byte(rendered))
		}
		root, _ := parseYAML(p.text)
		if root == nil || root.Kind != yaml.MappingNode {
			continue
		}
		l := linter{part: p}
		l.walk(root, ".")
		if key, rule := mergeRule(root); key != nil && !strings.Contains(rule, rendered) {
			eachMerger(rule, func(name string, options []string) { l.merger(key, name, options) })
		}
		findings = append(findings, l.findings...)
	}
	return findings
}

type linter struct {
	part
	findings []Finding
}

func (l *linter) note(at *yaml.Node, what, word, why string) {
	l.findings = append(l.findings, Finding{fmt.Sprintf("%sline %d %s", l.location, l.skipped+at.Line, what), word, why})
}

// merger meets an unknown name only in a template, since Clean refuses it elsewhere.
func (l *linter) merger(key *yaml.Node, name string, options []string) {
	if mergers[name] == nil {
		if name != "" {
			l.note(key, "names the merger", name, noSuchMerger)
		}
		return
	}
	for _, option := range options {
		if !slices.Contains(mergers[name], option) {
			l.note(key, "has the merge option", option, "which cloud-init ignores")
		}
	}
}

// walk follows no alias, so it takes as long as the text is. Under a key that the schema lacks, the path is "".
func (l *linter) walk(node *yaml.Node, path string) {
	if node.Kind == yaml.SequenceNode {
		for _, entry := range node.Content {
			l.walk(entry, path+"[]")
		}
		return
	}
	seen := map[string]bool{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		_, described := schemaKeys()[path]
		_, open := schemaKeys()[path+" *"]
		deprecated, known := schemaKeys()[path+" "+key.Value]
		switch {
		case key.ShortTag() == "!!merge", strings.Contains(key.Value, rendered):
		case seen[key.Value]:
			l.note(key, "repeats the key", key.Value, "and only its last value counts")
		case deprecated:
			l.note(key, "has the key", key.Value, "which cloud-init has deprecated")
		case described && !known && !open && value.Anchor == "":
			l.note(key, "has the key", key.Value, "which is not in cloud-init's schema, and so may be ignored")
		}
		switch seen[key.Value] = true; {
		case known:
			l.walk(value, strings.TrimSuffix(path, ".")+"."+key.Value)
		case open:
			l.walk(value, path+".*")
		default:
			l.walk(value, "")
		}
	}
}
