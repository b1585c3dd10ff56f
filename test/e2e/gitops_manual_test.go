package e2e

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```$")
	fileHeading = regexp.MustCompile(`^# (fleet/\S+)\n`)
	changedLine = regexp.MustCompile(`--- (\S+)\n-(.*\n)\+(.*\n)`)
)

// walkthrough is a section of docs/gitops.md.
type walkthrough struct {
	pluginUser
	// files are those that it begins with, and blocks are its other blocks, by language.
	files  map[string]string
	blocks map[string][]string
}

func readWalkthrough(u pluginUser, heading string) walkthrough {
	page, err := os.ReadFile("../../docs/gitops.md")
	check(u.t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	w := walkthrough{u, map[string]string{}, map[string][]string{}}
	for _, block := range fencedBlock.FindAllStringSubmatch(section, -1) {
		if name := fileHeading.FindStringSubmatch(block[2]); name != nil {
			w.files[name[1]] = block[2]
		} else {
			w.blocks[block[1]] = append(w.blocks[block[1]], block[2])
		}
	}
	for language, want := range map[string]int{"sh": 1, "diff": 2, "text": 1, "console": 1} {
		if got := len(w.blocks[language]); got != want {
			u.t.Fatalf("%q has %d blocks of %s, and this test runs %d", heading, got, language, want)
		}
	}
	check(u.t, os.CopyFS(filepath.Join(u.dir, "sandbar"), os.DirFS("../../config/gitops/kustomize")))
	check(u.t, os.Mkdir(filepath.Join(u.dir, "fleet"), 0o700))
	return w
}

// deploy runs the page's pipeline on its files as a diff, which may be empty, leaves them.
func (w walkthrough) deploy(diff string, exitCode int) string {
	w.t.Helper()
	expectEqual(w.t, "what is not understood of the diff", changedLine.ReplaceAllString(diff, ""), "")
	files := maps.Clone(w.files)
	for _, change := range changedLine.FindAllStringSubmatch(diff, -1) {
		expectContains(w.t, files[change[1]], change[2])
		files[change[1]] = strings.Replace(files[change[1]], change[2], change[3], 1)
	}
	for name, text := range files {
		check(w.t, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o600))
	}
	ctx, cancel := context.WithTimeout(w.t.Context(), *patience)
	defer cancel()
	var out []byte
	var code int
	for line := range strings.Lines(w.blocks["sh"][0]) {
		words := append(strings.Fields(line), "--namespace="+w.namespace)
		cmd := w.cluster.Command(ctx, words[0], words[1:]...)
		cmd.Dir = w.dir
		printed, _ := cmd.CombinedOutput() // the code says how it ended, and is -1 if it did not start
		if out, code = append(out, printed...), cmd.ProcessState.ExitCode(); code != 0 {
			break
		}
	}
	if code != exitCode {
		w.t.Fatalf("the pipeline exited with %d, want %d:\n%s", code, exitCode, out)
	}
	return string(out)
}

// withoutAges is the words of each line of kubectl get, but for the last.
func withoutAges(table string) (rows string) {
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		rows += strings.Join(words[:len(words)-1], " ") + "\n"
	}
	return rows
}

func TestTheManualsFleetFromCommitToRevert(t *testing.T) {
	t.Parallel()
	w := readWalkthrough(newPluginUser(newLab(t)), "A fleet, from commit to revert")
	fleet := []*sandbox{w.sandbox("web-1"), w.sandbox("web-2"), w.sandbox("web-3")}
	canary, others := fleet[0], fleet[1:]
	expectInGuests := func(want string, sandboxes ...*sandbox) {
		t.Helper()
		for _, s := range sandboxes {
			expectEqual(t, "the files of "+s.name, s.sh("cat /etc/web/token; echo ' ' $(cat /etc/web/settings.json)"), want)
		}
	}
	const first = `first-token  {"workers": 2}`

	canary.awaitTurn() // one for all three, since tests that each held a part of their turns could block each other
	w.deploy("", 0)
	expectInGuests(first, fleet...)
	boots, marks := map[*sandbox]string{}, map[*sandbox]int{}
	for _, s := range fleet {
		boots[s], marks[s] = s.boot(), s.mark()
	}

	expectContains(t, w.deploy(w.blocks["diff"][0], 1), w.blocks["text"][0])
	expectInGuests(`first-token  {"workers": four}`, canary)
	expectInGuests(first, others...)
	for _, s := range others {
		s.awaitCondition(v1alpha1.ConditionOutdated)
	}
	command, table, _ := strings.Cut(w.blocks["console"][0], "\n")
	got := w.kubectl(strings.Fields(strings.TrimPrefix(command, "$ kubectl "))...)
	expectEqual(t, command, withoutAges(got), withoutAges(table))

	w.deploy("", 0)
	expectInGuests(first, fleet...)
	for _, s := range others {
		s.await("up to date", func(seen snapshot) bool { return !seen.is(v1alpha1.ConditionOutdated) })
		s.neverSince(marks[s], "updated", func(seen snapshot) bool { return seen.Status.Update.Count > 0 })
	}

	w.deploy(w.blocks["diff"][1], 0)
	expectInGuests(`second-token  {"workers": 4}`, fleet...)
	for _, s := range fleet {
		expectEqual(t, "the boot of "+s.name, s.boot(), boots[s])
	}
}
