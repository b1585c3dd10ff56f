package simulation

import (
	"encoding/json"
	"regexp"
	"strings"
)

// words say which version of each input a spec, a source, a script or a VM has. They travel in the texts themselves,
// so that the checks need none of the manager's digests.
type words struct {
	// recipe and token are the template's: its step, and its Secret's value.
	recipe, token string
	// job and value are the Sandbox's: its step, and its ConfigMap's value.
	job, value string
	image      string
}

var wordPattern = regexp.MustCompile(`sim_(recipe|token|job|value|image)_([a-z0-9]+)`)

func word(kind, version string) string { return "sim_" + kind + "_" + version }

func wordsIn(text []byte) (w words) {
	fields := map[string]*string{"recipe": &w.recipe, "token": &w.token, "job": &w.job, "value": &w.value, "image": &w.image}
	for _, match := range wordPattern.FindAllSubmatch(text, -1) {
		*fields[string(match[1])] = string(match[2])
	}
	return w
}

func wordsOf(spec any) words {
	text, _ := json.Marshal(spec)
	return wordsIn(text)
}

// isBad is true of a step that fails, a value that fails its step, and an image that cannot be pulled.
func isBad(version string) bool { return strings.HasPrefix(version, "bad") }

// isUnbuildable is true of a recipe that reads a ConfigMap which no one creates.
func isUnbuildable(recipe string) bool { return strings.HasPrefix(recipe, "lacking") }

// failure is what a guest says of a script with these words.
func (w words) failure() string {
	switch {
	case isBad(w.recipe), isBad(w.token):
		return `step "base" failed: no such package`
	case isBad(w.job):
		return `step "job" failed: no such file`
	}
	return ""
}
