#!/bin/bash
# Copies a root and installs more packages in it from Debian's mirror.
# usage: derive.sh OUT BASE PACKAGE...    (as root, in a mount namespace of its own)
set -euo pipefail
out=$1 base=$2
shift 2

cp -a "$base/." "$out"
cd "$out/root"
mount -t proc proc proc
mount --rbind /dev dev
mount --bind /etc/hosts etc/hosts
mount --bind /etc/resolv.conf etc/resolv.conf
mount --bind "$out/mirror.list" etc/apt/sources.list
mount -t tmpfs tmpfs var/lib/apt/lists
mount -t tmpfs tmpfs var/cache/apt
printf '#!/bin/sh\nexit 101\n' >usr/sbin/policy-rc.d
chmod +x usr/sbin/policy-rc.d
export DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8 TMPDIR=/tmp
chroot . apt-get -q update
chroot . apt-get -qy install --no-install-recommends "$@"
rm usr/sbin/policy-rc.d
