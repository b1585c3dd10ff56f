#!/bin/bash
# Turns a root into a partitioned disk, with a kernel and an initrd for QEMU to load.
# usage: disk.sh OUT BASE    (as root)
set -euo pipefail
out=$1 base=$2
work=$out/work
mkdir "$work"
cd "$work"

cp -a "$base/root" root
dpkg-deb -x "$base/kernel.deb" kernel
cp kernel/boot/vmlinuz-* "$out/vmlinuz"
modules=$(find kernel -type d -path '*/lib/modules' -prune)
version=$(ls "$modules")
mkdir -p root/usr/lib/modules
mv "$modules/$version" root/usr/lib/modules/
chroot root depmod "$version"
chroot root systemctl enable systemd-networkd.service systemd-networkd-wait-online.service
echo '/dev/vda1 / ext4 rw,errors=remount-ro 0 0' >root/etc/fstab

# Debian's own initrd runs udev, which costs ten seconds under emulation. This one only mounts the root.
mkdir -p initrd/{bin,dev,root}
cp "$(command -v busybox)" initrd/bin/busybox
{
	echo '#!/bin/busybox sh'
	chroot root modprobe -S "$version" --show-depends -a virtio_pci virtio_blk ext4 |
		awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
		name=$(basename "$module" .xz)
		xz -dcf "root$module" >"initrd/$name"
		echo "busybox insmod /$name"
	done
	echo 'busybox mount -t devtmpfs dev /dev'
	echo 'busybox mount -t ext4 /dev/vda1 /root'
	echo 'exec busybox switch_root /root /sbin/init'
} >initrd/init
chmod +x initrd/init
(cd initrd && find . | busybox cpio -o -H newc) >"$out/initrd"

truncate -s 2G "$out/disk.raw"
echo 'start=2048, type=linux' | sfdisk -q "$out/disk.raw"
mke2fs -q -t ext4 -E offset=1048576,lazy_itable_init=0,assume_storage_prezeroed=1 -d root "$out/disk.raw" 2047M
cd "$out"
rm -rf "$work"
chmod a+r disk.raw vmlinuz initrd
