package conformance

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/cloudinit"
)

// loopDisks are loop devices, under the names that a VM's virtio disks have.
type loopDisks struct {
	t       *testing.T
	devices map[string]string
}

const byID = "/dev/disk/by-id/virtio-"

func newDisks(t *testing.T) loopDisks { return loopDisks{t, map[string]string{}} }

func (d loopDisks) sh(script string, args ...string) string {
	d.t.Helper()
	out, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// attach makes a blank disk of 32 MiB, which a script fills, given its file and the other arguments.
func (d loopDisks) attach(serial, fill string, args ...string) {
	d.t.Helper()
	image := filepath.Join(d.t.TempDir(), serial)
	d.sh(`truncate -s 32M "$1"; `+fill, append([]string{image}, args...)...)
	device := d.sh(`losetup --find --show "$1"`, image)
	// Detaching a device that is open takes effect at its last close, so none is left however the test ends.
	held, err := os.Open(device)
	check(d.t, err)
	d.t.Cleanup(func() { held.Close() })
	d.sh(`losetup --detach "$1"`, device)
	d.devices[byID+serial] = device
}

func (d loopDisks) read(serial string) []byte {
	d.t.Helper()
	contents, err := os.ReadFile(d.devices[byID+serial])
	check(d.t, err)
	return contents
}

func TestVolumesAreFormattedOnceAndOutliveTheGuest(t *testing.T) {
	t.Parallel()
	const awkward = "/mnt/it's a \"$(touch ran)\"\n*"
	d := newDisks(t)
	in := cloudinit.Input{
		Volumes: []cloudinit.Volume{
			{Name: "work", Serial: "work", MountPath: "/home/dev/src/work"},
			{Name: "home", Serial: "home", MountPath: "/home/dev/"},
			{Name: "awkward", Serial: "awkward", MountPath: awkward},
		},
		UserData: []byte(`#cloud-config
users: [{name: dev, uid: 1500}]
bootcmd: [mountpoint /home/dev/src/work]
runcmd: [[su, dev, -c, "cd && echo once >>src/work/file && touch src/a b"]]
`),
	}
	for _, v := range in.Volumes {
		d.attach(v.Serial, "")
	}

	g := bootWith(t, setup.Debian12, in, guests.ContainerConfig{Devices: d.devices, Files: map[string]guests.File{
		"/home/dev/from-image": {Data: []byte("kept")},
	}})
	g.expectErrors()
	g.expectWords(`cd /home/dev; stat -c %U . .profile src src/work; cat from-image`, "dev dev dev dev kept")
	if result := g.exec(nil, "mountpoint", awkward); result.ExitCode != 0 {
		t.Errorf("%+v", result)
	}
	g.expect(`ls -A /mnt/*; ls /run/sandbar/volume-error /ran 2>/dev/null || :`, "")
	mounts := g.sh("cat /proc/mounts")
	g.sh("sh /run/sandbar/boothook")
	if again := g.sh("cat /proc/mounts"); again != mounts {
		t.Errorf("a second pass changed the mounts from\n%s\nto\n%s", mounts, again)
	}
	g.powerCycle()
	g.expectErrors()
	g.expectWords("cat /home/dev/src/work/file", "once")
	check(t, g.Shutdown(t.Context()))

	in.Machine = "next"
	g = bootWith(t, setup.Debian13, in, guests.ContainerConfig{Devices: d.devices})
	g.expectErrors()
	g.expectWords("cat /home/dev/src/work/file", "once once")
}

func TestADiskThatIsNotBlankIsNeverFormatted(t *testing.T) {
	t.Parallel()
	d := newDisks(t)
	const unknown = "has contents that are not a known file system, so it was neither formatted nor mounted"
	cases := map[string]struct{ fill, want string }{
		"first-byte": {`printf x | dd of="$1" conv=notrunc`, unknown},
		"middle":     {`printf x | dd of="$1" conv=notrunc bs=1 seek=13371337`, unknown},
		"last-byte":  {`truncate -s 100M "$1"; printf x | dd of="$1" conv=notrunc bs=1 seek=104857599`, unknown},
		"at-8-MiB":   {`truncate -s 300M "$1"; head -c 50M /dev/urandom | dd of="$1" conv=notrunc bs=1M seek=8`, unknown},
		"swap":       {`mkswap "$1"`, "holds swap data that could not be mounted"},
		"partitions": {`printf '\125\252' | dd of="$1" conv=notrunc bs=1 seek=510`, "holds dos data that could not be mounted"},
		"cut-short":  {`mkfs.ext4 -q "$1"; truncate -s 16M "$1"`, "holds ext4 data that could not be mounted"},
	}
	for serial, c := range cases {
		d.attach(serial, c.fill)
	}
	// These are too large to compare, and a disk that was formatted gives no error.
	d.attach("two-GiB", `truncate -s 2G "$1"; printf x | dd of="$1" conv=notrunc bs=1 seek=1234567890`)
	d.attach("large", `truncate -s 20G "$1"; head -c 8M /dev/urandom | dd of="$1" conv=notrunc bs=1M oflag=seek_bytes seek=12345678901`)
	d.attach("on-a-file", "")
	d.attach("too-small", "")
	// Each case runs the boothook by itself, so that one guest serves them all.
	g := boot(t, setup.Debian12, guests.ContainerConfig{Devices: d.devices, Files: map[string]guests.File{
		"/usr/local/bin/sleep": {Data: []byte("#!/bin/sh\n"), Mode: 0o755},
	}})
	for serial, c := range cases {
		before := d.read(serial)
		g.expectVolumeError(serial, "/data", c.want)
		if !bytes.Equal(d.read(serial), before) {
			t.Errorf("%s was written to", serial)
		}
	}
	g.expectVolumeError("two-GiB", "/data", unknown)
	g.expectVolumeError("large", "/data", unknown)
	g.expectVolumeError("absent", "/data", "was not mounted: its disk /dev/disk/by-id/virtio-absent is missing")
	g.expectVolumeError("on-a-file", "/etc/passwd", "was not mounted: mkdir: cannot create directory")

	// Half a copy is not accepted at the next boot, and is completed once it fits.
	g.sh("mkdir /large; head -c 100M /dev/urandom >/large/file")
	g.expectVolumeError("too-small", "/large", "is blank and could not be prepared")
	g.expectVolumeError("too-small", "/large", "holds ext4 data that could not be mounted")
	g.sh("echo whole >/large/file")
	g.runBoothook(cloudinit.Input{Volumes: []cloudinit.Volume{{Name: "too-small", Serial: "too-small", MountPath: "/large"}}})
	if got := g.sh("mountpoint -q /large && ls -A /large && cat /large/file"); got != "file\nwhole" {
		t.Errorf("the volume holds %q", got)
	}
}

func (g guest) expectVolumeError(name, mountPath, want string) {
	g.t.Helper()
	g.runBoothook(cloudinit.Input{Volumes: []cloudinit.Volume{{Name: name, Serial: name, MountPath: mountPath}}})
	if got := g.sh("cat /run/sandbar/volume-error"); !strings.HasPrefix(got, "volume "+name+" "+want) || strings.Contains(got, "\n") {
		g.t.Errorf("%s: got %q, want one line that says %q", name, got, want)
	}
}
