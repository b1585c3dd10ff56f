//go:build full

package guests

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"sandbar.dev/sandbar/hack/setup"
)

// Booting takes a minute under emulation, so these tests stop short of it. The end-to-end tests boot VMs.

func TestVMObeysItsMonitor(t *testing.T) {
	t.Parallel()
	vm := must(StartVM(limit(t), VMConfig{Dir: t.TempDir(), Disk: must(setup.VMDisk(t.Context(), setup.Debian12))(t), Seed: testSeed}))(t)
	defer vm.Kill()
	for _, step := range []struct {
		do   func() error
		want string
	}{{vm.Pause, "paused"}, {vm.Resume, "running"}, {vm.Reset, "running"}} {
		check(t, step.do())
		var state struct{ Status string }
		check(t, vm.monitor.call(limit(t), "query-status", nil, &state))
		if state.Status != step.want {
			t.Errorf("the VM is %s, want %s", state.Status, step.want)
		}
	}
	check(t, must(vm.Dial(limit(t), 22))(t).Close())
	vm.Kill()
	if _, err := vm.Exec(limit(t), nil, "true"); !errors.Is(err, ErrEnded) {
		t.Errorf("a command in a killed VM gave %v", err)
	}
}

func TestVMSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "no,such.disk")
	_, err := StartVM(limit(t), VMConfig{
		Dir: t.TempDir(), Disk: must(setup.VMDisk(t.Context(), setup.Debian12))(t), Disks: []Disk{{Path: missing}},
	})
	if err == nil || !strings.Contains(err.Error(), missing) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkVMBoot times a boot to the end of cloud-init, and then checks what only a booted VM shows.
func BenchmarkVMBoot(b *testing.B) {
	const mac, uuid = "52:54:00:aa:bb:cc", "0b6e1f0c-6f0a-4c55-9c55-0123456789ab"
	for name, release := range map[string]setup.Release{"12": setup.Debian12, "13": setup.Debian13} {
		b.Run(name, func(b *testing.B) {
			disk := must(setup.VMDisk(b.Context(), release))(b)
			for b.Loop() {
				dir := b.TempDir()
				data := Disk{Path: filepath.Join(dir, "data"), Format: "qcow2", Serial: "data"}
				check(b, CreateDisk(b.Context(), data.Path, 1<<30))
				vm := must(StartVM(limit(b), VMConfig{
					Dir: dir, Disk: disk, Seed: testSeed, RootSize: 4 << 30, Disks: []Disk{data}, MAC: mac, UUID: uuid,
				}))(b)
				b.Cleanup(vm.Kill)
				check(b, WaitBooted(limit(b), vm))
				b.StopTimer()
				expectExec(b, vm)
				expect(b, vm, "cat /ran /sys/class/net/e*/address /sys/class/dmi/id/product_uuid", "ran\n"+mac+"\n"+uuid)
				expect(b, vm, "df -BG --output=size / | tail -1; blockdev --getsize64 /dev/disk/by-id/virtio-data", "4G\n1073741824")
				expect(b, vm, "systemctl --failed --no-legend", "")
				b.Log(sh(b, vm, "systemd-analyze; systemd-analyze blame | head -8"))
				expectSSH(b, must(vm.Dial(limit(b), 22))(b))
				check(b, vm.Shutdown(limit(b)))
				b.StartTimer()
			}
		})
	}
}
