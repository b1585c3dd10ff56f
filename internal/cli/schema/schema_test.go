package schema

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sandbar.dev/sandbar/internal/cli/manifest"
)

// validateAll returns how many of the text's documents are Sandbar's, and the first problem.
func validateAll(t *testing.T, file manifest.File) (count int, err error) {
	t.Helper()
	documents, err := file.Documents()
	for _, document := range documents {
		if document.IsOurs() && err == nil {
			count, err = count+1, Validate(t.Context(), document.Unstructured)
		}
	}
	return count, err
}

func TestEachKindOfRuleIsApplied(t *testing.T) {
	const head = "apiVersion: sandbar.dev/v1alpha1\nkind: Sandbox\nmetadata: {name: lab}\n"
	const image = "machine: {image: debian}"
	for text, want := range map[string]string{
		head + "spec: {" + image + ", recipe: null}\nstatus: {phase: 1}":                    "",
		strings.Replace(head, "name: lab", "generateName: a-", 1) + "spec: {" + image + "}": "",
		head + "spec: {" + image + ", recipe: {steps: [{name: a, run: b, runas: c}]}}":      `unknown field "spec.recipe.steps[0].runas"`,
		strings.Replace(head, "lab", "lab, label: {}", 1) + "spec: {" + image + "}":         `unknown field "metadata.label"`,
		strings.Replace(head, "lab", "lab, labels: {a: b c}", 1) + "spec: {}":               "metadata.labels",
		strings.Replace(head, "lab", "9lab", 1) + "spec: {" + image + "}":                   "becomes the guest's hostname",
		strings.Replace(head, "Sandbox", "Sandbx", 1):                                       "not one of Sandbox, SandboxPool, SandboxTemplate",
		strings.Replace(head, "v1alpha1", "v1", 1):                                          "is not sandbar.dev/v1alpha1",
		head:              "spec: Required value",
		head + "spec: {}": "set machine.image",
		head + "spec: {machine: {image: debian, cpus: two}}":                    "spec.machine.cpus",
		head + "spec: {" + image + ", powerState: Paused}":                      `supported values: "Running", "Stopped"`,
		head + "spec: {" + image + ", lifetime: {ttl: 1d}}":                     "a day is 24h",
		head + "spec: {" + image + ", recipe: {env: [{name: A}, {name: A}]}}":   "Duplicate value",
		head + "spec: {" + image + ", recipe: {steps: [{name: a, run: null}]}}": "exactly one of run",
	} {
		count, err := validateAll(t, manifest.File{Text: text})
		if count != 1 || (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
}

func TestEveryGrainPresetIsValid(t *testing.T) {
	for _, preset := range []string{"docker", "k3s", "act"} {
		text := "apiVersion: grain/v1\nkind: Sandbox\nmetadata: {name: a}\nspec: {preset: " + preset + "}"
		if count, err := validateAll(t, manifest.File{Text: text}); count != 1 || err != nil {
			t.Errorf("%s: %d documents, %v", preset, count, err)
		}
	}
}

var (
	fencedYAML    = regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")
	ourAPIVersion = regexp.MustCompile(`(?m)^ *apiVersion: "?(sandbar|grain)`)
)

func TestEveryManifestInTheSamplesAndDocsIsValid(t *testing.T) {
	t.Chdir("../../..")
	var files []manifest.File
	collect := func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		switch filepath.Ext(path) {
		case ".yaml":
			files = append(files, manifest.File{Name: path, Text: string(text)})
		case ".md":
			for _, at := range fencedYAML.FindAllSubmatchIndex(text, -1) {
				blankLines := strings.Repeat("\n", strings.Count(string(text[:at[2]]), "\n"))
				files = append(files, manifest.File{Name: path, Text: blankLines + string(text[at[2]:at[3]])})
			}
		}
		return err
	}
	for _, root := range []string{"config/samples", "docs", "README.md"} {
		if err := filepath.WalkDir(root, collect); err != nil {
			t.Error(err)
		}
	}
	checked := map[string]int{}
	for _, file := range files {
		if !ourAPIVersion.MatchString(file.Text) {
			continue
		}
		count, err := validateAll(t, file)
		if checked[filepath.Ext(file.Name)] += count; err != nil {
			t.Errorf("%s: %v\nin:\n%s", file.Name, err, strings.TrimSpace(file.Text))
		}
	}
	if checked[".yaml"] == 0 || checked[".md"] == 0 {
		t.Errorf("found too few manifests: %v", checked)
	}
}
