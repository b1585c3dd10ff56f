//go:build full

package install

import (
	"path/filepath"
	"testing"
)

func TestCheckoutWorksAtAnotherPath(t *testing.T) {
	t.Parallel()
	dir, bin := filepath.Join(t.TempDir(), "my projects"), t.TempDir()
	// What a clone would hold once the work tree is committed.
	shell(t, checkout, `mkdir "$1" && tar -c --exclude=./{.git,.local,bin,dist} . | tar -x -C "$1"`, dir)

	t.Cleanup(func() { shell(t, dir, "make down") })
	shell(t, dir, "make demo GUEST=container ONLINE=")
	if got := shell(t, dir, `. .local/env && kubectl get sandbox hello -o=jsonpath={.status.phase}`); got != "Ready" {
		t.Errorf("after make demo the sample is %q", got)
	}

	got := shell(t, dir, `GOBIN=$1 go install -ldflags=-s ./cmd/... && ls "$1"`, bin)
	if want := "kubectl-sandbox\nsandbar\nsandbar-agent"; got != want {
		t.Errorf("go install made %q, want %q", got, want)
	}
	shell(t, dir, `rm "$1"/* && PATH=$1:$PATH && make install BINDIR="$1" && kubectl sandbox --version`, bin)
}
