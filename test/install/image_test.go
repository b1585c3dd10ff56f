package install

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// pullManager checks an image, and returns a program that runs it as a container runtime would: as its user, with
// only its files. The program's first argument is --kubeconfig=FILE.
func pullManager(t *testing.T, reference string) string {
	t.Helper()
	image := must(remote.Image(must(name.ParseReference(reference))(t)))(t)
	config := must(image.ConfigFile())(t).Config
	if config.User != "65532:65532" || !reflect.DeepEqual(config.Entrypoint, []string{"/sandbar"}) {
		t.Errorf("%s runs %q as %q", reference, config.Entrypoint, config.User)
	}
	root := t.TempDir()
	check(t, os.Chmod(root, 0o755))
	layers := mutate.Extract(image)
	defer layers.Close()
	modes := map[string]fs.FileMode{}
	for archive := tar.NewReader(layers); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		file := path.Clean("/" + header.Name)
		modes[file] = header.FileInfo().Mode()
		if file == "/sandbar" {
			check(t, os.WriteFile(filepath.Join(root, file), must(io.ReadAll(archive))(t), 0o755))
		}
	}
	// KubeVirt wants one file in /disk, which user 107 can read.
	want := map[string]fs.FileMode{"/sandbar": 0o755, "/disk": fs.ModeDir | 0o755, "/disk/agent.iso": 0o644}
	if !reflect.DeepEqual(modes, want) {
		t.Errorf("%s holds %v, want %v", reference, modes, want)
	}
	program := filepath.Join(t.TempDir(), "run")
	shell(t, ".", `printf %s "$2" >"$1" && chmod +x "$1"`, program, fmt.Sprintf(`#!/bin/sh -e
		cd '%s'
		install -m 644 "${1#*=}" kubeconfig
		echo nameserver 10.96.0.10 | install -D -m 644 /dev/stdin etc/resolv.conf
		shift
		exec setpriv --reuid=65532 --regid=65532 --clear-groups --pdeathsig=KILL \
			--inh-caps=+sys_chroot --ambient-caps=+sys_chroot /usr/sbin/chroot . /sandbar --kubeconfig=/kubeconfig "$@"`, root))
	return program
}
