package conformance

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/recipe"
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "25", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

var awkward = []string{
	"'", `"`, "`touch /injected`", "$(touch /injected)", "${HOME}", "$", `\`, `\n`, `\c`, "\n", "\r\n", "\t", " ", "\nEOF\n", "<<EOF",
	"\n}\n", "\n# x\n", "'; touch /injected; '", "%s", "%", "-n", "--", "*", "?", "[a]", "~", "#", "!", "&", "|", ";", "é", "日本語", "🙂",
	"\x01", "\x1b", "\x7f", "\x81", "\x88", "\xff", "\ufeff",
}

// text is any bytes but NUL, which no name, path or environment can hold.
func text() *rapid.Generator[string] {
	piece := rapid.OneOf(rapid.SampledFrom(awkward), rapid.SampledFrom(awkward), rapid.StringN(0, 4, 8))
	return rapid.Map(rapid.SliceOfN(piece, 1, 8), func(pieces []string) string {
		return strings.ReplaceAll(strings.Join(pieces, ""), "\x00", "")
	})
}

func fileName() *rapid.Generator[string] {
	return rapid.Map(text(), func(name string) string { return strings.ReplaceAll(name, "/", `\`) }).
		Filter(func(name string) bool { return strings.Trim(name, ".") != "" })
}

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	for shell, start := range map[string]func(*testing.T) guest{"dash": bare, "bash": bare, "ash": busyBox} {
		t.Run(shell, func(t *testing.T) {
			g := start(t)
			rapid.Check(t, func(r *rapid.T) { sendText(r, g, shell) })
			g.sh("test ! -e /injected")
		})
	}
}

func sendText(r *rapid.T, g guest, shell string) {
	name, message, readyName := "x"+text().Draw(r, "name"), text().Draw(r, "message"), text().Draw(r, "readyName")
	runValue, stepValue, target := text().Draw(r, "runValue"), text().Draw(r, "stepValue"), "x"+text().Draw(r, "target")
	binary := rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 300), func(data []byte) string { return string(data) })
	content := rapid.OneOf(text(), binary).Draw(r, "content")
	script := "#!/bin/cat\n" + text().Draw(r, "script")

	d := g.next("[]")
	out := fmt.Sprint("/text/", d.Number)
	dir := out + "/in/" + fileName().Draw(r, "directory")
	path := dir + "/" + fileName().Draw(r, "file")
	d.ReadyName, d.Runs[0].Env = readyName, []v1alpha1.EnvVar{{Name: "name", Value: runValue}, {Name: "OUT", Value: out}}
	for _, step := range []v1alpha1.Step{
		{Name: "script", Run: script},
		{Name: "file", File: &v1alpha1.FileStep{Path: v1alpha1.AbsolutePath(path), Content: &content}},
		{Name: "link", File: &v1alpha1.FileStep{Path: v1alpha1.AbsolutePath(path + ".link"), Link: target}},
		{Name: "guarded", Creates: v1alpha1.AbsolutePath(path), Run: "exit 1"},
		{
			Name: name, Message: message, WorkingDir: v1alpha1.AbsolutePath(dir), Env: []v1alpha1.EnvVar{{Name: "path", Value: stepValue}},
			Run: `cp /var/lib/grain/readiness/* $OUT; printf '%s\0' "$name" "$path" "$PWD" >$OUT/env`,
		},
	} {
		d.Runs[0].Steps = append(d.Runs[0].Steps, recipe.Step{Step: step})
	}
	o := g.runWith(shell, d).ready("script", "file", "link", name)
	root := g.root()
	link, _ := os.Readlink(root + path + ".link")
	for what, pair := range map[string][2]string{
		"name":      {o.Steps[4].Name, name},
		"phase":     {g.file(out + "/phase"), name + "\n"},
		"message":   {g.file(out + "/message"), message + "\n"},
		"readyName": {g.file("/var/lib/grain/readiness/ready_name"), readyName + "\n"},
		"env":       {g.file(out + "/env"), runValue + "\x00" + stepValue + "\x00" + dir + "\x00"},
		"content":   {g.file(path), content},
		"target":    {link, target},
		"script":    {g.log(0), script},
	} {
		if pair[0] != pair[1] {
			r.Errorf("%s came back as %q, want %q", what, pair[0], pair[1])
		}
	}
	g.runWith(shell, d).ready()
}
