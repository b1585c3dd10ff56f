#!/bin/sh
# Builds what the image holds: /sandbar, and the agent's disk as the only file in /disk, where KubeVirt looks.
# usage: image-files.sh OUT ARCH VERSION
set -eu
out=$1 arch=$2 version=$3
mkdir -p "$out/disk"
GOOS=linux GOARCH=$arch go build -buildvcs=false -o "$out/" \
	-ldflags="-s -X sandbar.dev/sandbar/internal/version.Version=$version" ./cmd/sandbar ./cmd/sandbar-agent
go run ./hack/cmd/image disk "$out/sandbar-agent" "$out/disk/agent.iso"
rm "$out/sandbar-agent"
# KubeVirt reads the disk as user 107.
chmod -R u=rwX,go=rX "$out"
