package access

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sandbar.dev/sandbar/internal/frame"
)

func TestGlobKeepsNamesAsNames(t *testing.T) {
	t.Parallel()
	client, _ := connect(t)
	dir := filepath.Join(t.TempDir(), "a dir") + "/"
	must(t, os.MkdirAll(dir+"sub", 0o700), os.Symlink("nowhere", dir+"dangling.xml"))
	for _, name := range []string{"-rf.xml", "a b.xml", "new\nline.xml", ".hidden.xml", "$(id).txt", "x[1]", "x1", "sub/deep.xml"} {
		must(t, os.WriteFile(dir+name, nil, 0o600))
	}
	for pattern, want := range map[string][]string{
		"*.xml":      {"-rf.xml", "a b.xml", "new\nline.xml"},
		"a ?.*":      {"a b.xml"},
		"[!an]*.xml": {"-rf.xml"},
		"[^an]*.xml": {"-rf.xml"},
		".*":         {".hidden.xml"},
		"$(id).*":    {"$(id).txt"},
		"x[1]":       {"x[1]"},
		"x[12]":      {"x1"},
		"*/*.xml":    {"sub/deep.xml"},
		"s*/.":       {"sub/."},
		"*.none":     {},
	} {
		got, err := client.Glob(t.Context(), dir+pattern, "")
		must(t, err)
		for i := range got {
			got[i] = strings.TrimPrefix(got[i], dir)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%s matches %q, want %q", pattern, got, want)
		}
	}
	for name, want := range map[string]bool{"sub": true, "x1": false, "s*": false} {
		if got, err := client.IsDir(t.Context(), dir+name, ""); err != nil || got != want {
			t.Errorf("IsDir of %s gave %t and %v", name, got, err)
		}
	}
}

func TestGlobDoesNotBelieveTheGuest(t *testing.T) {
	t.Parallel()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/exec", func(w http.ResponseWriter, r *http.Request) {
		out, answer := startFrames(w), "/out/a.xml\x00/out/Makefile\x00/out/.git\x00/out/.a.xml\x00/out/.\x00/out/..\x00/\x00"
		if slices.Contains(r.URL.Query()["arg"], "long*") {
			answer = strings.Repeat(answer, 100_000)
		}
		_, _ = out.Stream(frame.Data).Write([]byte(answer)) // the client judges what arrives
		_ = out.Send(frame.End, []byte{0})
	})
	client, _ := serve(t, mux)
	for pattern, want := range map[string][]string{
		"/out/*.xml": {"/out/a.xml"},
		"/out/*":     {"/out/a.xml", "/out/Makefile"},
		"/out/.*":    {"/out/.git", "/out/.a.xml"},
	} {
		if got, err := client.Glob(t.Context(), pattern, ""); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gave %q and %v, want %q", pattern, got, err, want)
		}
	}
	if _, err := client.Glob(t.Context(), "long*", ""); err == nil || !strings.Contains(err.Error(), "longer than 4 MiB") {
		t.Errorf("a long answer gave %v", err)
	}
}
