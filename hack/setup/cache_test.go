package setup

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestManyCallersBuildOnce(t *testing.T) {
	t.Setenv("SANDBAR_CACHE", t.TempDir())
	var builds atomic.Int32
	j := job{name: "thing", title: "a thing", build: func(dir string, _ io.Writer) error {
		builds.Add(1)
		return os.Mkdir(dir, 0o755)
	}}
	ask := func() {
		if _, err := cached(t.Context(), j); err != nil {
			t.Error(err)
		}
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(ask)
	}
	callers.Wait()
	if builds.Load() != 1 {
		t.Errorf("built %d times", builds.Load())
	}
	j.inputs = []string{"another version"}
	if ask(); builds.Load() != 2 {
		t.Error("a new input was not built")
	}
}

func TestFailedBuildSaysWhyAndStartsOver(t *testing.T) {
	t.Setenv("SANDBAR_CACHE", t.TempDir())
	j := job{name: "thing", title: "a thing", build: func(dir string, log io.Writer) error {
		fmt.Fprintln(log, "the mirror is down")
		return errors.Join(errors.New("exit status 1"), os.MkdirAll(filepath.Join(dir, "half"), 0o755))
	}}
	if _, err := cached(t.Context(), j); err == nil || !strings.Contains(err.Error(), "the mirror is down") {
		t.Errorf("got %v", err)
	}
	j.build = func(dir string, _ io.Writer) error { return os.Mkdir(dir, 0o755) }
	dir, err := cached(t.Context(), j)
	if err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("the failed build left %v, %v", left, err)
	}
}
