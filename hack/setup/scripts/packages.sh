#!/bin/bash
# Installs Debian packages on this machine.
# usage: packages.sh PACKAGE...    (as root)
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive
# A broken third-party source must not stop us: the install says so if Debian's own lists are missing.
apt-get -q update || true
apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@"
