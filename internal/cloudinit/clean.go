package cloudinit

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Clean checks user-data in any form that cloud-init takes, and gives it in a form that Compose takes: plain text for
// a single file, else flat MIME. It is nil when the user-data says nothing. YAML is never written anew, and no error
// quotes the input, which may be secret.
func Clean(userData []byte) ([]byte, error) {
	parts, err := split(userData)
	if err != nil {
		return nil, err
	}
	hasHandler := slices.ContainsFunc(parts, func(p part) bool { return p.contentType == typeHandler })
	var kept []part
	for _, p := range parts {
		if !isKnownType(p.contentType) && !hasHandler {
			return nil, p.locate(errors.New("cloud-init would ignore a part of this type; use one such as " + typeConfig + " or " + typeScript))
		}
		if p.contentType == typeConfig {
			p.body, err = cleanConfig(p.text)
		} else {
			err = checkPart(p)
		}
		if err = cmp.Or(err, checkMergers("its Merge-Type", p.mergeType)); err != nil {
			return nil, p.locate(err)
		}
		if len(p.body) > 0 {
			kept = append(kept, p)
		}
	}
	return join(kept), nil
}

// CleanNetwork is Clean for network configuration, which is one YAML file.
func CleanNetwork(networkData []byte) ([]byte, error) {
	s := splitter{budget: MaxInput}
	var err error
	if bytes.HasPrefix(networkData, gzipMagic) {
		networkData, err = s.expand(networkData)
	} else {
		err = s.spend(len(networkData))
	}
	if err != nil {
		return nil, err
	}
	t := decode(networkData)
	if err := cmp.Or(t.checkUTF8(), s.count(t.body, countEntries(t.body))); err != nil {
		return nil, err
	}
	root, err := parseYAML(t)
	if root == nil {
		return nil, err
	}
	if _, inner := lookup(root, "network"); inner != nil {
		root = inner
	}
	if root.Kind != yaml.MappingNode {
		return nil, t.errorf(root.Line, `network configuration must be a mapping, with "version: 2" or "version: 1"`)
	}
	_, config := lookup(root, "config")
	_, version := lookup(root, "version")
	disabled := config != nil && config.Value == "disabled"
	if !disabled && (version == nil || version.ShortTag() != "!!int" || version.Value != "1" && version.Value != "2") {
		return nil, t.errorf(root.Line, `network configuration needs "version: 2" or "version: 1"`)
	}
	return t.body, nil
}

var notInWord = regexp.MustCompile(`[^a-z!]`)

// headerLike returns the header that has the letters of a line, or "".
func headerLike(line string) string {
	letters := func(s string) string { return notInWord.ReplaceAllString(strings.ToLower(s), "") }
	for _, f := range forms {
		if letters(line) == letters(f.header) {
			return f.header
		}
	}
	return ""
}

// CheckHeader refuses a file whose first line is a misspelt header. A script may well start with the comment "# include".
func CheckHeader(file []byte) error {
	if IsUserData(file) {
		return nil
	}
	t := decode(file)
	first, _, _ := strings.Cut(string(t.body[:min(len(t.body), 80)]), "\n")
	if header := headerLike(first); strings.HasPrefix(strings.TrimSpace(first), "#") && !slices.Contains([]string{"", "#!", "#include"}, header) {
		return headerError(t, 1)
	}
	return nil
}

// headerError says what is wrong with text whose first line, the given line of the file, is no header.
func headerError(t text, line int) error {
	first, _, _ := strings.Cut(string(t.body[:min(len(t.body), 80)]), "\n")
	if header := headerLike(first); header != "" {
		return t.errorf(line, "the header is misspelt; write exactly %q", header)
	}
	if decoded, _ := base64.StdEncoding.DecodeString(first); sniff(decoded) != "" || bytes.HasPrefix(decoded, gzipMagic) || isMIME(decoded) {
		return t.errorf(line, "this is base64, which cloud-init does not decode; give the text itself")
	}
	return t.errorf(line, "the header is missing or misspelt; the first line must be one such as %q or %q", configHeader, "#!/bin/sh")
}

func checkPart(p part) error {
	switch p.contentType {
	case typeScript, typePerBoot, typePerInstance, typePerOnce:
		if !bytes.HasPrefix(p.body, []byte("#!")) {
			return p.errorf(1, `a script must start with a line such as "#!/bin/sh"`)
		}
	case typeBoothook:
		script := bytes.TrimSpace(bytes.TrimPrefix(p.body, []byte(boothookHeader)))
		if !bytes.HasPrefix(script, []byte("#!")) {
			return p.errorf(1, `a boothook needs a line such as "#!/bin/sh" after %q`, boothookHeader)
		}
	case typeJinja:
		return checkJinja(p.text)
	case typePatch:
		return checkPatch(p.text)
	case typeInclude, typeIncludeOnce:
		return checkInclude(p.text)
	}
	return nil
}

var (
	jinjaFirstLine = regexp.MustCompile(`(?i)^##[ \t]*template:[ \t]*jinja[ \t]*$`)
	includeLine    = regexp.MustCompile(`^\s*(?:$|#|/|[A-Za-z]+://)`)
)

// checkJinja checks the headers. The rest has a meaning only once the guest has rendered it.
func checkJinja(t text) error {
	first, rest, _ := bytes.Cut(t.body, []byte("\n"))
	if !jinjaFirstLine.Match(first) {
		return t.errorf(1, "the header is misspelt; write exactly %q", jinjaHeader)
	}
	inner := sniff(rest)
	if bytes.HasPrefix(bytes.TrimSpace(rest), []byte("{")) || slices.Contains([]string{typeConfig, typePatch, typeScript, typeBoothook}, inner) {
		return nil
	}
	return t.errorf(2, "%q must be followed by %q, %q or a line such as %q", jinjaHeader, configHeader, boothookHeader, "#!/bin/sh")
}

func checkPatch(t text) error {
	patch := bytes.TrimPrefix(t.body, []byte("#cloud-config-jsonp"))
	var operations []map[string]json.RawMessage
	err := json.Unmarshal(patch, &operations)
	if err == nil {
		return nil
	}
	line := 1
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line = t.lineAt(max(0, len(t.body)-len(patch)+int(syntax.Offset)-1))
	}
	return t.errorf(line, "a cloud-config patch must be a JSON list of operations")
}

func checkInclude(t text) error {
	for i, line := range bytes.Split(t.body, []byte("\n")) {
		if !includeLine.Match(line) {
			return t.errorf(i+1, "an include file holds one URL on each line")
		}
	}
	return nil
}

var (
	// emptyValue matches a line whose key has no value.
	emptyValue = regexp.MustCompile(`^(\s*["']?[a-z_]+["']?\s*:)\s*(?:null|Null|NULL|~)?(\s+#.*)?\s*$`)
	// oldBoolean matches the words that YAML 1.1, and so cloud-init, reads as true or false.
	oldBoolean = regexp.MustCompile(`^(?:[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$`)
)

// cleanConfig checks a cloud-config and the lists that Sandbar adds to or that cloud-init would quote whole in its
// error. A list left empty, as when its entries are commented out, gets a "[]": nothing can be added to null.
func cleanConfig(t text) ([]byte, error) {
	root, err := parseYAML(t)
	if root == nil {
		return nil, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, t.errorf(root.Line, `a cloud-config must be a mapping of "key: value" lines`)
	}
	if err := checkMergeRule(t, root); err != nil {
		return nil, err
	}
	lines := bytes.Split(t.body, []byte("\n"))
	for _, name := range []string{"bootcmd", "runcmd", "write_files", "ssh_authorized_keys"} {
		key, value := lookup(root, name)
		if key == nil {
			continue
		}
		if i := key.Line - 1; value.ShortTag() == "!!null" && value.Line == key.Line && i < len(lines) &&
			bytes.Contains(lines[i], []byte(name)) && emptyValue.Match(lines[i]) {
			lines[i] = emptyValue.ReplaceAll(lines[i], []byte("$1 []$2"))
			continue
		}
		if resolve(value).Kind != yaml.SequenceNode {
			return nil, t.errorf(key.Line, `%s must be a list, with "- " before each entry`, name)
		}
		for _, entry := range resolve(value).Content {
			if err := checkEntry(name, resolve(entry)); err != nil {
				return nil, t.errorf(entry.Line, "%v", err)
			}
		}
	}
	return bytes.Join(lines, []byte("\n")), nil
}

func checkEntry(list string, entry *yaml.Node) error {
	switch list {
	case "write_files":
		if entry.Kind != yaml.MappingNode {
			return errors.New("an entry of write_files must be a mapping, with a path")
		}
	case "bootcmd", "runcmd":
		isText := entry.ShortTag() == "!!str" && (!isPlain(entry) || !oldBoolean.MatchString(entry.Value))
		if !isText && entry.Kind != yaml.SequenceNode && entry.ShortTag() != "!!null" {
			return fmt.Errorf(`YAML does not read this entry of %s as text, as happens with ": ", numbers, true and false; put it in quotes`, list)
		}
	}
	return nil
}
