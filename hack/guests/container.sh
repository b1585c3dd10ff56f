#!/bin/bash
# Runs a container guest in the current directory, which holds files.tar. Each stage starts the next.
# usage: container.sh supervise CGROUP ROOT KEPT-ROOT SIZE MAC ADDRESS ROUTED [NSPAWN-OPTION...]
# Unless it is empty, ROUTED is the range of a gateway, whose network namespace is descriptor 3.
set -euo pipefail
stage=$1
shift
cgroup=$1 root=$2 kept=$3 size=$4 mac=$5 address=$6 routed=$7

# Stays outside the guest, to remove the one thing that the kernel does not: the cgroup.
supervise() {
	trap 'exit 0' TERM
	trap remove_cgroup EXIT
	mkdir -p "$cgroup/exec"
	(
		echo 0 >"$cgroup/cgroup.procs"
		exec setpriv --pdeathsig KILL unshare --cgroup --mount --net --pid --mount-proc --kill-child \
			bash container.sh boot "$@"
	) &
	wait $!
}

remove_cgroup() {
	trap '' TERM
	kill -KILL $! 2>/dev/null || true
	while [ -d "$cgroup" ]; do
		echo 1 >"$cgroup/cgroup.kill"
		find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.02
	done
}

boot() {
	shift 7
	mkdir -p lower changes root
	mount --bind -o ro "$root" lower
	if [ -n "$kept" ]; then
		mount --bind "$kept" changes
	else
		mount -t tmpfs -o "size=$size" changes changes
	fi
	mkdir -p changes/upper changes/work
	chmod 755 changes/upper
	mount -t overlay -o lowerdir=lower,upperdir=changes/upper,workdir=changes/work,redirect_dir=on root root
	(umask 022 && tar -xmf files.tar -C root --keep-directory-symlink)

	# The cable's other end is plugged into the gateway or into nothing, and there is no default route.
	ip -batch - <<-LINKS
		link add name eth0 address $mac type veth peer name cable
		address add $address/24 dev eth0
		link set dev lo up
		link set dev cable up
		link set dev eth0 up
	LINKS
	if [ -n "$routed" ]; then
		local gateway=${address%.*}.2
		ip link set dev cable netns /proc/self/fd/3
		nsenter --net=/proc/self/fd/3 ip -batch - <<-GATEWAY
			address add $gateway/24 dev cable
			link set dev lo up
			link set dev cable up
			route add local $routed dev lo
		GATEWAY
		ip route add "$routed" via "$gateway"
		exec 3<&-
	fi

	# nspawn sees the same cgroup v2 host everywhere, and keeps its own state out of the real one's /run.
	mount -t tmpfs run /run
	umount --recursive --lazy /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup

	local status rebooted=133
	while true; do
		status=0
		SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --quiet --boot --directory=root --machine=guest \
			--register=no --keep-unit --settings=no --console=read-only --link-journal=no --resolv-conf=off \
			--timezone=off --capability=CAP_NET_ADMIN "$@" || status=$?
		rm reset 2>/dev/null || [ $status = $rebooted ] || exit $status
	done
}

case $stage in
supervise) supervise "$@" ;;
boot) boot "$@" ;;
esac
