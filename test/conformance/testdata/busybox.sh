#!/bin/sh
# Builds a root whose shell and tools are all BusyBox, and waits in it. Debian's build lacks flock, which Alpine's has.
set -eu
mkdir -p /busybox
mount -t tmpfs root /busybox
cd /busybox
mkdir -p bin dev etc proc root run tmp usr/lib usr/local/bin
ln -s usr/lib lib
if [ -e /lib64 ]; then cp -RL /lib64 .; fi
mount --bind /usr/lib usr/lib
mount --rbind /dev dev
mount --rbind /proc proc
cp /bin/busybox /usr/bin/flock bin
cp /etc/passwd /etc/group etc
chroot . /bin/busybox --install -s /bin
printf '#!/bin/sh\nwhile sleep 1000; do :; done\n' >bin/busybox-guest
chmod 755 bin/busybox-guest
exec chroot . /bin/busybox-guest
