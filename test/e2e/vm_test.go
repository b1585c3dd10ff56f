package e2e

import (
	"bufio"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/localvirt"
)

func TestContainerKeepsItsRootThroughRebootPowerCutAndStop(t *testing.T) {
	t.Parallel()
	liveFourBoots(t, localvirt.Container)
}

// notedStep is a step that adds its name to /root/ran. It does not sync, which is the runner's job.
func notedStep(name, first string) string {
	return fmt.Sprintf("  - {name: %[1]s, message: working on %[1]s, run: '%[2]s; echo %[1]s >>/root/ran'}\n", name, first)
}

func liveFourBoots(t *testing.T, kind localvirt.Kind) *sandbox {
	l := newLabOn(t, sharedCluster(t), kind)
	l.addClaim("data")
	spec := `
machine:
  image: ` + cluster.Debian12 + `
  disk: {size: 5Gi}
  volumes: [{name: data, mountPath: /data, claimName: data}]
readiness: {timeout: 1h}
recipe:
  env: [{name: WORD, value: ` + l.namespace + `}]
  steps:
` + notedStep("first", gate("first")+"; mountpoint /data") +
		notedStep("second", gate("second")+`; echo "$WORD $(hostname)" | tee /root/made /data/made`) +
		notedStep("third", gate("third"))
	s := l.create("box", spec)
	expectDisks := func(ran string) {
		t.Helper()
		expectEqual(t, "the steps that ran", s.sh("xargs </root/ran"), ran)
		expectEqual(t, "the root's file and the claim's", s.sh("mountpoint -q /data; cat /root/made /data/made"), l.namespace+" box\n"+l.namespace+" box")
	}

	t.Log("boot 1: three steps")
	for i, name := range []string{"first", "second", "third"} {
		s.awaitBootTo(name, "")
		seen := s.awaitReason(string(v1alpha1.PhaseBootstrapping), name+": working on "+name)
		bootstrapped := seen.condition(v1alpha1.ConditionBootstrapped)
		expectEqual(t, "Bootstrapped", bootstrapped.Reason+" "+bootstrapped.Message, "Running "+name+": working on "+name)
		expectEqual(t, "progress", seen.Status.Progress, fmt.Sprintf("%d/3", i))
		s.never("Ready", snapshot.ready)
		s.open(name)
	}
	s.kubectlWait(v1alpha1.ConditionReady)
	expectDisks("first second third")
	first := s.now().Status
	const mac = "cat /sys/class/net/e*/address"
	firstBoot, firstMAC := s.boot(), s.sh(mac)

	t.Log("boot 2: a reboot step")
	spec += "  - {name: restart, reboot: {}}\n" + notedStep("rebooted", "true") + notedStep("cut", gate("cut"))
	edited := s.mark()
	s.apply(spec)
	seen := s.awaitBootTo("cut", "")
	expectEqual(t, "the instance after a reboot", seen.Status.Instance, first.Instance)
	expectEqual(t, "restarts after a reboot", seen.Status.Restarts, 0)
	if s.boot() == firstBoot {
		t.Error("the guest did not reboot")
	}

	t.Log("boot 3: a power cut in the middle of a step, after which KubeVirt replaces the instance")
	check(t, s.instance().Crash())
	s.awaitBootTo("cut", first.Instance)
	s.neverForEditsSince(edited, "Ready", snapshot.ready)
	s.open("cut")
	seen = s.expectReady()
	expectDisks("first second third rebooted cut")
	expectEqual(t, "restarts after a power cut", seen.Status.Restarts, 1)
	expectEqual(t, "MachineRunning", seen.condition(v1alpha1.ConditionMachineRunning).Message,
		"the VM is running; its instance was replaced (restart 1); the last instance ended because its container compute failed with Error (exit code 137)")

	t.Log("boot 4: a stop, an edit with a larger root, and a start")
	s.sh("echo by hand >/root/own; sync")
	guest := s.instance()
	s.patch("powerState: Stopped")
	s.awaitPhase(v1alpha1.PhaseStopped)
	expectEqual(t, "a Stopped guest runs", guest.Alive(), false)
	stopped := s.mark()
	s.apply(strings.Replace(spec, "size: 5Gi", "size: 6Gi", 1) + notedStep("added", gate("added")))
	s.awaitPhase(v1alpha1.PhaseStopped)
	s.patch("powerState: Running")
	s.awaitBootTo("added", "")
	s.neverSince(stopped, "Ready", snapshot.ready)
	s.open("added")
	expectEqual(t, "restarts after a stop", s.expectReady().Status.Restarts, 1)
	expectDisks("first second third rebooted cut added")
	expectEqual(t, "a file that no step made", s.sh("cat /root/own"), "by hand")
	expectEqual(t, "the MAC address", s.sh(mac), firstMAC)
	expectContains(t, s.sshBanner(), "SSH-2.0-")
	s.never("Stalled", snapshot.stalled)
	return s
}

// awaitBootTo waits until a step runs in another instance than before. A boot gets several times the usual patience,
// since it may be emulated on cores that other tests keep busy.
func (s *sandbox) awaitBootTo(step, before string) snapshot {
	s.t.Helper()
	mark := s.mark()
	reached := func(seen snapshot) bool {
		return seen.current() && (seen.stalled() || seen.Status.Instance != before && slices.ContainsFunc(seen.Status.Steps,
			func(status v1alpha1.StepStatus) bool {
				return status.Name == step && status.State == v1alpha1.StepRunning
			}))
	}
	// If that runs out, awaitSince says what was awaited.
	_ = wait.PollUntilContextTimeout(s.t.Context(), 200*time.Millisecond, 2**patience, true, func(context.Context) (bool, error) {
		return slices.ContainsFunc(s.lab.recorder.of(s.name)[mark:], reached), nil
	})
	seen := s.awaitSince(mark, "in step "+step, reached)
	if s.t.Log(seen); seen.stalled() {
		s.t.FailNow()
	}
	return seen
}

func (s *sandbox) sshBanner() (banner string) {
	s.t.Helper()
	guest, err := s.instance().Guest()
	check(s.t, err)
	eventually(s.t, "an SSH banner", func() error {
		conn, err := guest.Dial(s.t.Context(), 22)
		if err != nil {
			return err
		}
		defer conn.Close()
		check(s.t, conn.SetDeadline(time.Now().Add(*patience)))
		banner, err = bufio.NewReader(conn).ReadString('\n')
		return err
	})
	return banner
}
