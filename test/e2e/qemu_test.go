//go:build full

package e2e

import (
	"strconv"
	"testing"

	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/internal/cloudinit"
)

// An emulated boot costs a minute of a core, so one VM shows all that needs one, in four boots.
func TestVMKeepsItsRootThroughRebootPowerCutAndStop(t *testing.T) {
	t.Parallel()
	s := liveFourBoots(t, localvirt.VM)

	expectEqual(t, "the hypervisor", s.sh("systemd-detect-virt --vm >/dev/null && cat /sys/class/dmi/id/sys_vendor"), "QEMU")
	s.sh("mount -o ro /dev/disk/by-id/virtio-" + cloudinit.AgentDiskSerial + " /mnt; cmp /mnt/sandbar-agent /proc/$(systemctl show -P MainPID sandbar-agent)/exe")
	mebibytes, err := strconv.Atoi(s.sh("df --block-size=1M --output=size / | tail -n 1"))
	check(t, err)
	if mebibytes < 5760 || mebibytes > 6144 {
		t.Errorf("the root has %d MiB, want the 6 GiB that it was raised to, less the file system's own", mebibytes)
	}
	// An offline guest's lease has an address and no router.
	expectContains(t, s.sh("ip -4 -oneline address show scope global"), "inet 10.0.2.")
	expectEqual(t, "the route out", s.sh("ip -4 route show default"), "")

	s.patch("recipe: {steps: [{name: greedy, run: tail /dev/zero}]}")
	s.expectStalled("BootstrapFailed", `"greedy"`, "exit code 137", "lack of memory")
}
