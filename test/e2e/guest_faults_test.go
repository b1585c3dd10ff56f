package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
)

func TestRunThatBreaksIsNeverReady(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	small := "machine: {image: " + l.serveImage(localvirt.Image{Release: setup.Debian12, DiskSize: 96 << 20}) + "}\n"
	s := l.create("breaking", small+"recipe: {steps: [{name: compile, run: "+gate("compile")+"}]}")

	t.Log("the runner is killed")
	s.awaitStep("compile")
	s.sh("systemctl kill --kill-whom=main --signal=KILL 'sandbar-recipe-*'")
	s.expectStalled("BootstrapFailed", "killed", `"compile"`)

	t.Log("the runner is killed with everything that could report it")
	s.patch(`revision: "2"`)
	s.awaitStep("compile")
	s.sh(`echo 1 >"/sys/fs/cgroup$(systemctl show --value -p ControlGroup 'sandbar-recipe-*' | grep .)/cgroup.kill"`)
	s.expectStalled("BootstrapFailed", "killed", `"compile"`)

	t.Log("a step stamps ready, and a later one fails")
	s.apply(small + `
		recipe:
		  steps:
		  - {name: boast, run: grain-ready-report ready; touch /var/lib/grain/userdata-ran /srv/stamped; ` + gate("boast") + `}
		  - {name: verify, run: exit 4}`)
	s.awaitInGuest("test -e /srv/stamped")
	s.patch("readiness: {timeout: 11m}") // asks for a status that is newer than the stamp
	s.awaitStep("boast")
	s.open("boast")
	s.expectStalled("BootstrapFailed", `"verify"`, "exit code 4")

	t.Log("the disk fills")
	s.apply(small + "recipe: {steps: [{name: unpack, run: cat /dev/zero >/srv/filler}]}")
	s.expectStalled("BootstrapFailed", `"unpack"`, "disk is full")

	t.Log("an edit arrives on a full disk")
	s.apply(small + "recipe: {steps: [{name: download, run: head -c 8M /dev/zero >/srv/download}]}")
	s.expectStalled("BootstrapFailed", `"download"`, "disk is full")
	s.never("Ready", snapshot.ready)

	s.sh("rm /srv/filler")
	s.patch(`revision: "3"`)
	s.expectReady()
	expectEqual(t, "the download's size", s.sh("wc -c </srv/download"), "8388608")
}

func TestFailedUserDataIsNeverReady(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ config, recipe, module, culprit string }{
		"runcmd":   {`runcmd: ["false"]`, oneStep, "scripts", "runcmd"},
		"packages": {"packages: [no-such-package]", "", "package", "no-such-package"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newLab(t).create(name, fmt.Sprintf("userData: {value: %q}\n%s", "#cloud-config\n"+c.config+"\n", c.recipe))
			s.expectStalled("UserDataFailed", "cloud-init", "module "+c.module, c.culprit, "logs --cloud-init")
			s.awaitEvent(corev1.EventTypeWarning, "UserDataFailed")
			s.awaitInGuest("test -e /run/cloud-init/result.json")
			if c.recipe == "" {
				// cloud-init neither tries again nor remembers.
				s.reboot()
				s.awaitInGuest("test -e /run/cloud-init/result.json")
				s.patch("readiness: {timeout: 11m}")
				s.expectStalled("UserDataFailed", "module "+c.module)
			} else {
				s.await("through its recipe", func(seen snapshot) bool { return seen.Status.Progress == "1/1" })
			}
			s.never("Ready", snapshot.ready)
		})
	}
}

// reboot holds the agent of the new boot back until the status has shown its loss.
func (s *sandbox) reboot() {
	s.t.Helper()
	before := s.boot()
	s.sh(`mkdir /etc/systemd/system/sandbar-agent.service.d
		printf '[Service]\nExecStartPre=sh -c "` + gate("agent") + `"\n' >/etc/systemd/system/sandbar-agent.service.d/gate.conf
		systemd-run --quiet --on-active=2 --timer-property=AccuracySec=0.1 systemctl reboot`)
	s.awaitPhase(v1alpha1.PhaseWaitingForAgent)
	s.awaitInGuest("! grep -q " + before + " /proc/sys/kernel/random/boot_id && touch /var/tmp/gate-agent")
	s.awaitCondition(v1alpha1.ConditionAgentConnected)
}

func TestImageWithoutCloudInitTimesOut(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := l.create("deaf", l.imageWith(map[string]string{"/etc/cloud/cloud-init.disabled": ""})+oneStep)
	s.awaitPhase(v1alpha1.PhaseWaitingForAgent)
	s.awaitInGuest("systemctl is-active multi-user.target")
	seen := s.expectTimeout("agent", "cloud-init", "console")
	s.expectCondition(seen, v1alpha1.ConditionMachineRunning, metav1.ConditionTrue, "Running")
	s.expectCondition(seen, v1alpha1.ConditionAgentConnected, metav1.ConditionFalse, "AgentUnreachable")
	s.never("Ready", snapshot.ready)
}

func TestReadyBakedIntoTheImageDoesNotCount(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	golden := l.imageWith(map[string]string{
		"/var/lib/grain/readiness/state": "ready\n", "/var/lib/grain/readiness/ready_name": "golden\n",
		"/var/lib/grain/userdata-ran": "", "/var/lib/grain-ready": "",
	})
	s := l.create("copied", golden+`
		userData: {value: "#!/bin/sh\n`+gate("user-data")+`\n"}
		readiness: {waitFor: UserData}`)
	s.awaitPhase(v1alpha1.PhaseWaitingForUserData)
	s.patch("readiness: {waitFor: Bootstrap}")
	s.open("user-data")
	s.awaitReason("Bootstrapping", "/var/lib/grain/readiness/state")

	s.patch("recipe: {steps: [{name: work, run: " + gate("work") + "}]}")
	s.awaitStep("work")
	s.never("Ready", snapshot.ready)
	s.open("work")
	expectEqual(t, "readyName", s.expectReady().guestSays().ReadyName, "copied")
}

func TestGuestRecoversFromEachUpset(t *testing.T) {
	t.Parallel()
	recipe := func(word string) string { return "recipe: {steps: [{name: work, run: " + noted(word) + "}]}" }
	s := newLab(t).create("upset", recipe("first"))
	s.expectReady()
	// A delivery shows that the manager really reaches the agent, which a Ready from before would not.
	deliver := func(word string) {
		t.Helper()
		s.apply(recipe(word))
		s.expectReady()
	}

	t.Log("the agent is killed")
	s.sh("systemctl kill --kill-whom=main --signal=KILL sandbar-agent")
	deliver("killed")

	t.Log("the guest freezes")
	guest := s.instance()
	check(t, guest.Freeze())
	seen := s.awaitPhase(v1alpha1.PhaseWaitingForAgent)
	s.expectCondition(seen, v1alpha1.ConditionAgentConnected, metav1.ConditionFalse, "AgentUnreachable", "does not answer")
	s.expectCondition(seen, v1alpha1.ConditionMachineRunning, metav1.ConditionTrue, "Running")
	expectContains(t, s.awaitEvent(corev1.EventTypeWarning, "ReadyLost").Message, "agent")
	check(t, guest.Thaw())
	s.expectReady()

	t.Log("the VM is paused")
	s.askKubeVirt("virtualmachineinstances", "pause")
	s.expectCondition(s.awaitReason("Paused"), v1alpha1.ConditionMachineRunning, metav1.ConditionFalse, "Paused", "paused")
	s.askKubeVirt("virtualmachineinstances", "unpause")
	address := s.expectReady().Status.IP

	t.Log("its address changes")
	s.askKubeVirt("virtualmachines", "migrate")
	s.await("at a new address", func(seen snapshot) bool { return seen.Status.IP != address && seen.Status.IP == guest.IP() })
	deliver("moved")

	t.Log("it reboots")
	s.reboot()
	expectEqual(t, "restarts after a reboot", s.expectReady().Status.Restarts, 0)
	s.expectTrace("first killed moved")
	s.never("Stalled", snapshot.stalled)
}

func TestReplacedInstanceIsSetUpAgain(t *testing.T) {
	t.Parallel()
	recipe := func(word string) string {
		return "recipe: {steps: [{name: work, run: " + gate("work") + "; " + noted(word) + "}]}"
	}
	s := newLab(t).create("replaced", recipe("first"))
	s.awaitStep("work")
	s.open("work")
	s.expectReady()
	s.apply(recipe("second"))
	before := s.expectReady()

	check(t, s.instance().Crash())
	s.await("not Ready", snapshot.notReady)
	mark := s.mark()
	seen := s.awaitStep("work")
	expectEqual(t, "restarts", seen.Status.Restarts, 1)
	if seen.Status.IP == before.Status.IP || seen.Status.Instance == before.Status.Instance {
		t.Errorf("the status still shows the old instance: %+v", seen.Status)
	}
	expectContains(t, s.awaitEvent(corev1.EventTypeWarning, "DiskReset").Message, "disk was reset")
	s.neverSince(mark, "Ready on a blank disk", snapshot.ready)
	s.open("work")
	s.expectReady()
	s.expectTrace("second")
	s.never("Stalled", snapshot.stalled)
}
