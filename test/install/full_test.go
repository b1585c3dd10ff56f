//go:build full

package install

import (
	"os/exec"
	"testing"

	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
)

func init() {
	upgrade.guest, upgrade.script = localvirt.VM, "systemd-detect-virt --vm && test -b /dev/disk/by-id/virtio-sandbar-agent"
	upgrade.push = func(t *testing.T, repository string) { output(t, buildDockerfile(t, repository+":1.1.0", "1.1.0")) }
}

// buildDockerfile prepares a command that builds and pushes the image. No registry is in reach, so the Go image is
// made from busybox, with this machine's Go and its caches mounted.
func buildDockerfile(t *testing.T, image, version string) *exec.Cmd {
	t.Helper()
	check(t, setup.HostPackages(t.Context()))
	return command(t, checkout, `
		store=$1 image=$2 version=$3
		buildah() { command buildah --root "$store/root" --runroot "$store/run" --storage-driver vfs "$@"; }
		mkdir -p "$store/base/"{bin,tmp}
		cp "$(command -v busybox)" "$store/base/bin"
		for applet in sh mkdir rm chmod; do ln -s busybox "$store/base/bin/$applet"; done
		base=$(buildah from scratch)
		buildah copy "$base" "$store/base" /
		mounts=()
		for variable in GOROOT GOCACHE GOMODCACHE; do
			dir=$(go env $variable)
			buildah config --env "$variable=$dir" "$base"
			mounts+=(--volume "$dir:$dir")
		done
		buildah config --env "PATH=/bin:$(go env GOROOT)/bin" --env GOPROXY=off --env HOME=/tmp "$base"
		buildah commit "$base" localhost/go
		TMPDIR=$store buildah build --isolation chroot --pull-never "${mounts[@]}" --tag "$image" \
			--build-arg GO_IMAGE=localhost/go --build-arg GOFLAGS= --build-arg "VERSION=$version" .
		buildah push --tls-verify=false "$image"`, t.TempDir(), image, version)
}
