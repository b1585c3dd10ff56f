#!/bin/sh
# Boots OpenRC's own init inside a guest, again after each reboot, with no services but those that a test adds.
set -eu
if [ $# -eq 0 ]; then
	rm /etc/runlevels/*/* /usr/sbin/reboot
	printf '#!/bin/sh\nexec openrc-shutdown --reboot now\n' >/usr/sbin/reboot
	chmod 755 /usr/sbin/reboot
	printf 'rc_sys=docker\nrc_cgroup_mode=none\n' >>/etc/rc.conf
	while true; do unshare --pid --mount --fork --mount-proc sh "$0" boot || true; done
fi
mount -t tmpfs run /run
cat /proc/sys/kernel/random/uuid >/run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
exec openrc-init
