#!/bin/bash
# Builds a release's files. The image has the architectures of the Linux platforms. Needs helm and kustomize.
# usage: dist.sh OUT VERSION IMAGE OS/ARCH...
set -euo pipefail
out=$1 version=$2 image=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
release=$work/release
mkdir "$release"

# First, because Helm refuses a version that is not SemVer.
helm package charts/sandbar --version "$version" --app-version "$version" --destination "$release" >/dev/null

cp -r config "$work"
(cd "$work/config/default" && kustomize edit set image "sandbar=$image" && kustomize build) >"$release/install.yaml"

for platform; do
	os=${platform%/*} arch=${platform#*/}
	echo "building for $platform"
	GOOS=$os GOARCH=$arch go build -buildvcs=false \
		-ldflags="-s -X sandbar.dev/sandbar/internal/version.Version=$version" \
		-o "$release/kubectl-sandbox-$os-$arch$(GOOS=$os go env GOEXE)" ./cmd/kubectl-sandbox
	[ "$os" != linux ] || sh hack/image-files.sh "$work/image/$arch" "$arch" "$version"
done
go run ./hack/cmd/image archive "$work/image" "$image" "$release/sandbar-image.tar"

(cd "$release" && sha256sum -- * >"$work/SHA256SUMS")
# OUT may be any directory, so only an earlier release's own files are removed from it.
mkdir -p "$out"
[ ! -f "$out/SHA256SUMS" ] || (cd "$out" && cut -d' ' -f3- SHA256SUMS | xargs -r rm -f --)
mv "$release"/* "$work/SHA256SUMS" "$out"
echo "$out holds:" && ls "$out"
