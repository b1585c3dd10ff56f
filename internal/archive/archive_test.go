package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// snapshot describes everything below dir.
func snapshot(t testing.TB, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		text := info.Mode().String()
		if link, err := os.Readlink(path); err == nil {
			text = "-> " + link
		} else if info.Mode().IsRegular() {
			content, _ := os.ReadFile(path)
			text += fmt.Sprintf(" %d %q", info.ModTime().Unix(), content)
		}
		found[strings.TrimPrefix(path, dir)] = text
		return nil
	}))
	return found
}

func pack(t testing.TB, path string) *bytes.Buffer {
	t.Helper()
	source, err := Open(path)
	must(t, err)
	var stream bytes.Buffer
	must(t, source.Pack(&stream))
	return &stream
}

func TestATreeArrivesWithModesTimesAndLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	long := "src/" + strings.Repeat("long ", 40)
	must(t, os.MkdirAll("src/a/empty", 0o750), os.Mkdir("src/a b", 0o700), os.Mkdir(long, 0o755),
		os.WriteFile("src/a/run", []byte("#!/bin/sh\n"), 0o755), os.WriteFile("src/caf\xe9\n", []byte{0, 255}, 0o400),
		os.WriteFile(long+"/zero", nil, 0o644), os.Symlink("a/run", "src/near"), os.Symlink("/no/where", "src/far"),
		os.Chtimes("src/a/run", time.Time{}, time.Unix(1e9, 9e8)), os.Chmod("src/a", 0o555))
	t.Cleanup(func() { must(t, os.Chmod("src/a", 0o755), os.Chmod("dst/a", 0o755)) })
	want := snapshot(t, "src")
	must(t, syscall.Mkfifo("src/pipe", 0o600))

	source, err := Open("src")
	must(t, err)
	var stream bytes.Buffer
	var skipped []string
	var received int64
	source.Skipped = func(name string) { skipped = append(skipped, name) }
	must(t, source.Pack(&stream), Target{Path: "dst", Name: "src", Progress: func(n int64) { received += n }}.Unpack(&stream))

	if diff := cmp.Diff(want, snapshot(t, "dst")); diff != "" {
		t.Error(diff)
	}
	if source.Size != 12 || received != 12 || fmt.Sprint(skipped) != "[pipe]" {
		t.Errorf("size %d, received %d, skipped %q", source.Size, received, skipped)
	}
}

func TestTheDestinationFollowsCp(t *testing.T) {
	for _, test := range []struct{ source, name, path, want, problem string }{
		{source: "tree/f", name: "f", path: "dir", want: "dir/f"},
		{source: "tree/f", name: "f", path: "dir/new", want: "dir/new"},
		{source: "tree/f", name: "f", path: "old", want: "old"},
		{source: "tree/f", name: "f", path: "dirlink", want: "dir/f"},
		{source: "filelink", name: "filelink", path: "dir", want: "dir/filelink"},
		{source: "tree", name: "tree", path: "dir", want: "dir/tree/f"},
		{source: "tree", name: "tree", path: "new/", want: "new/f"},
		{source: "tree", name: ".", path: "dir", want: "dir/f"},
		{source: "tree", name: "..", path: "dir", want: "dir/f"},
		{source: "tree/f", name: "f", path: "new/", problem: "there is no directory new/"},
		{source: "tree/f", name: "f", path: "new/f", problem: "there is no directory new"},
		{source: "tree/f", name: "f", path: "filelink", problem: "is a symbolic link"},
		{source: "tree/f", name: "f", path: "pipe", problem: "special file is in the way"},
		{source: "tree", name: "dirlink", path: ".", problem: "is a symbolic link"},
		{source: "tree", name: "tree", path: "old", problem: "a directory cannot replace a file"},
	} {
		t.Chdir(t.TempDir())
		must(t, os.Mkdir("tree", 0o755), os.Mkdir("dir", 0o700), os.WriteFile("tree/f", []byte("new"), 0o644),
			os.WriteFile("old", nil, 0o644), os.Symlink("dir", "dirlink"), os.Symlink("tree/f", "filelink"), syscall.Mkfifo("pipe", 0o600))
		err := Target{Path: test.path, Name: test.name}.Unpack(pack(t, test.source))
		if test.problem != "" {
			if err == nil || !strings.Contains(err.Error(), test.problem) {
				t.Errorf("%+v gave %v", test, err)
			}
		} else if content, _ := os.ReadFile(test.want); err != nil || string(content) != "new" {
			t.Errorf("%+v gave %q, %v", test, content, err)
		}
		if mode := snapshot(t, "dir")[""]; mode != "drwx------" {
			t.Errorf("%+v changed an existing directory to %s", test, mode)
		}
	}
}

func TestAFileThatHidesItsSizeIsCopiedWhole(t *testing.T) {
	for _, path := range []string{"/proc/version", "/sys/devices/system/cpu/online"} {
		copied := filepath.Join(t.TempDir(), "copy")
		want, err := os.ReadFile(path)
		must(t, err, Target{Path: copied}.Unpack(pack(t, path)))
		if got, _ := os.ReadFile(copied); len(got) == 0 || !bytes.Equal(got, want) {
			t.Errorf("%s was copied as %q", path, got)
		}
	}
}

func TestAnInterruptedCopyLeavesTheOldFile(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Mkdir("dst", 0o755), os.WriteFile("dst/f", []byte("old"), 0o644), os.WriteFile("f", make([]byte, 1<<20), 0o600))
	before := snapshot(t, "dst")
	for _, end := range []error{io.EOF, errors.New("reset")} {
		cut := io.MultiReader(io.LimitReader(pack(t, "f"), 1<<19), iotest.ErrReader(end))
		if err := (Target{Path: "dst", Name: "f"}).Unpack(cut); err == nil {
			t.Error("half a file gave no error")
		}
		if diff := cmp.Diff(before, snapshot(t, "dst")); diff != "" {
			t.Error(diff)
		}
	}
}

func streamOf(t testing.TB, headers ...tar.Header) []byte {
	t.Helper()
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, header := range headers {
		must(t, archive.WriteHeader(&header))
	}
	must(t, archive.Close())
	return stream.Bytes()
}

func dir(name string) tar.Header  { return tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o777} }
func file(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o4777} }
func link(name, to string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: to}
}

// unpackBesideABystander fails the test when anything changes outside the target.
func unpackBesideABystander(t *testing.T, stream func(home string) []byte) (target string, err error) {
	t.Helper()
	home := t.TempDir()
	target = filepath.Join(home, "target")
	must(t, os.Mkdir(home+"/other", 0o700), os.WriteFile(home+"/other/keep", []byte("mine"), 0o600))
	before := snapshot(t, home)
	err = Target{Path: target, Name: "x"}.Unpack(bytes.NewReader(stream(home)))
	kept := filepath.Join(t.TempDir(), "target")
	_ = os.Rename(target, kept) // a refused stream may have made nothing
	if diff := cmp.Diff(before, snapshot(t, home)); diff != "" {
		t.Error(diff)
	}
	return kept, err
}

func TestAStreamCannotLeaveTheTarget(t *testing.T) {
	for name, entries := range map[string]func(home string) []tar.Header{
		"parent":        func(string) []tar.Header { return []tar.Header{dir("."), file("../other/keep")} },
		"hidden parent": func(string) []tar.Header { return []tar.Header{dir("."), dir("a"), file("a/../../new")} },
		"absolute":      func(home string) []tar.Header { return []tar.Header{dir("."), file(home + "/new")} },
		"relative link": func(string) []tar.Header { return []tar.Header{dir("."), link("l", "../other"), file("l/keep")} },
		"absolute link": func(home string) []tar.Header { return []tar.Header{dir("."), link("l", home), file("l/new")} },
		"chain of links": func(string) []tar.Header {
			return []tar.Header{dir("."), link("a", "."), link("b", "a/.."), file("b/new")}
		},
		"mode through link":  func(string) []tar.Header { return []tar.Header{dir("."), link("l", "../other"), dir("l")} },
		"link as the source": func(string) []tar.Header { return []tar.Header{link(".", "other"), file("keep")} },
		"another first name": func(string) []tar.Header { return []tar.Header{file("new")} },
		"file with siblings": func(string) []tar.Header { return []tar.Header{file("."), file("new")} },
		"device":             func(string) []tar.Header { return []tar.Header{dir("."), {Name: "d", Typeflag: tar.TypeChar}} },
		"hard link": func(string) []tar.Header {
			return []tar.Header{dir("."), {Name: "h", Typeflag: tar.TypeLink, Linkname: "../other/keep"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := unpackBesideABystander(t, func(home string) []byte { return streamOf(t, entries(home)...) }); err == nil {
				t.Error("the stream was accepted")
			}
		})
	}
}

func TestAFileReplacesALinkAndLosesItsSetIDBit(t *testing.T) {
	target, err := unpackBesideABystander(t, func(string) []byte { return streamOf(t, dir("."), link("l", "../other/keep"), file("l")) })
	must(t, err)
	if got := snapshot(t, target)["/l"]; !strings.HasPrefix(got, "-rwxrwxrwx ") {
		t.Errorf("l is %s", got)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(streamOf(f, dir("."), dir("a"), link("a/l", "../../other"), file("a/l/keep")))
	f.Add(streamOf(f, file(".")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, _ = unpackBesideABystander(t, func(string) []byte { return stream }) // refusals are fine; escapes are not
	})
}
