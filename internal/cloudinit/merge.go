package cloudinit

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// mergers are cloud-init's, with their options.
var mergers = map[string][]string{
	"dict": {"replace", "no_replace", "allow_delete", "recurse_array", "recurse_dict", "recurse_list", "recurse_str"},
	"list": {"replace", "no_replace", "append", "prepend", "recurse_array", "recurse_dict", "recurse_list", "recurse_str"},
	"str":  {"append", "replace", "no_replace"},
}

const noSuchMerger = "which cloud-init does not have; it has list, dict and str"

var mergerForm = regexp.MustCompile(`^([a-z_]\w*)\((.*)\)$`)

// mergeRule returns a cloud-config's rule in its short form, such as "list(append)+dict()". key is nil if it has none.
func mergeRule(root *yaml.Node) (key *yaml.Node, rule string) {
	key, value := lookup(root, "merge_how")
	if key == nil || value.ShortTag() == "!!null" {
		key, value = lookup(root, "merge_type")
	}
	if key == nil || value.ShortTag() == "!!null" {
		return nil, ""
	}
	if value = resolve(value); value.Kind == yaml.ScalarNode {
		return key, value.Value
	}
	var entries []string
	for _, entry := range value.Content {
		name, settings := namedMerger(resolve(entry))
		entries = append(entries, name+"("+strings.Join(settings, ",")+")")
	}
	return key, strings.Join(entries, "+")
}

// namedMerger reads {name: list, settings: [append]} or [list, append]. Anything else has no name.
func namedMerger(entry *yaml.Node) (name string, settings []string) {
	words := entry.Content
	if entry.Kind == yaml.MappingNode {
		_, named := lookup(entry, "name")
		_, options := lookup(entry, "settings")
		if named == nil || options == nil {
			return "", nil
		}
		words = append([]*yaml.Node{named}, resolve(options).Content...)
	}
	for _, word := range words {
		settings = append(settings, resolve(word).Value)
	}
	if len(settings) == 0 {
		return "", nil
	}
	return settings[0], settings[1:]
}

// eachMerger reads a rule as cloud-init does. The name is "" for an entry that is malformed.
func eachMerger(rule string, visit func(name string, options []string)) {
	for entry := range strings.SplitSeq(strings.ReplaceAll(strings.ToLower(rule), "-", "_"), "+") {
		if match := mergerForm.FindStringSubmatch(strings.TrimSpace(entry)); match != nil {
			visit(strings.TrimPrefix(match[1], "m_"), strings.Fields(strings.ReplaceAll(match[2], ",", " ")))
		} else if strings.TrimSpace(entry) != "" {
			visit("", nil)
		}
	}
}

func checkMergeRule(t text, root *yaml.Node) error {
	key, rule := mergeRule(root)
	if key == nil {
		return nil
	}
	return checkMergers(fmt.Sprintf("line %d: %s", t.skipped+key.Line, key.Value), rule)
}

// checkMergers refuses a rule with which cloud-init would drop the whole part.
func checkMergers(where, rule string) (err error) {
	eachMerger(rule, func(name string, _ []string) {
		if name == "" {
			err = fmt.Errorf("%s must have the form list(append)+dict(no_replace,recurse_list)+str(), or be a list of names and settings", where)
		} else if mergers[name] == nil {
			err = Finding{where + " names the merger", name, noSuchMerger}
		}
	})
	return err
}
