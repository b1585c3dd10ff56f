package e2e

import (
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/hack/simulated"
)

// imageWith serves Debian 13 with these files, and returns the line of a spec that boots it.
func (l *lab) imageWith(files map[string]string) string {
	image := localvirt.Image{Release: setup.Debian13, Files: map[string]guests.File{}}
	for path, text := range files {
		image.Files[path] = guests.File{Data: []byte(text), Mode: 0o644}
	}
	return "machine: {image: " + l.serveImage(image) + "}\n"
}

func (l *lab) serveImage(image localvirt.Image) (name string) {
	name = "images.example/" + l.namespace
	l.cluster.Virt.AddImage(name, image)
	return name
}

// imageWithForeignAgent has testdata/foreign_agent.py as a service that is not yet started.
func (l *lab) imageWithForeignAgent() string {
	l.t.Helper()
	program, err := os.ReadFile("testdata/foreign_agent.py")
	check(l.t, err)
	return l.imageWith(map[string]string{
		"/opt/foreign_agent.py":                     string(program),
		"/etc/systemd/system/foreign-agent.service": "[Service]\nExecStart=/usr/bin/python3 /opt/foreign_agent.py\n",
	})
}

// expectModes switches through the modes. Each must come to its phase, and only then be Ready if that is Ready.
func (s *sandbox) expectModes(want map[v1alpha1.WaitMode]v1alpha1.Phase) {
	s.t.Helper()
	for mode, phase := range want {
		mark := s.mark()
		s.patch("readiness: {waitFor: " + string(mode) + "}")
		s.awaitPhase(phase)
		if phase != v1alpha1.PhaseReady {
			s.neverForEditsSince(mark, "Ready with "+string(mode), snapshot.ready)
		}
	}
}

func TestEachWaitModeAsksForItsOwnLayer(t *testing.T) {
	t.Parallel()
	type modes = map[v1alpha1.WaitMode]v1alpha1.Phase
	s := newLab(t).create("modes", `
		userData:
		  value: |
		    #cloud-config
		    runcmd: [`+noted("user-data")+`, `+gate("user-data")+`]
		recipe: {steps: [{name: work, run: `+gate("work")+`; exit $(cat /srv/code)}]}`)
	s.awaitPhase(v1alpha1.PhaseWaitingForUserData)
	s.awaitInGuest("test -e /var/tmp/trace")
	s.never("Ready", snapshot.ready)
	s.expectModes(modes{
		"SSH": "Ready", "Agent": "Ready", "UserData": "WaitingForUserData", "Bootstrap": "WaitingForUserData", "Auto": "WaitingForUserData",
	})

	s.patch("readiness: {waitFor: Auto}")
	s.open("user-data")
	s.awaitStep("work")
	s.expectModes(modes{"UserData": "Ready", "Bootstrap": "Bootstrapping", "Auto": "Bootstrapping"})
	s.never("Stalled", snapshot.stalled)

	s.sh("echo 1 >/srv/code")
	s.open("work")
	s.expectStalled("BootstrapFailed", `"work"`)
	s.expectModes(modes{"SSH": "Failed", "Agent": "Failed", "UserData": "Failed", "Bootstrap": "Failed", "Auto": "Failed"})

	s.sh("echo 0 >/srv/code")
	s.patch(`revision: "2", readiness: {waitFor: Bootstrap}`)
	s.expectReady()
}

func TestStockImageIsReadyAndTakesARecipeLater(t *testing.T) {
	t.Parallel()
	stock := "machine: {image: " + cluster.Debian12 + "}\n"
	s := newLab(t).create("stock", stock)
	seen := s.expectReady()
	expectEqual(t, "readiness", seen.Status.Readiness, nil)
	s.sh("test -e /run/cloud-init/result.json")

	mark := s.mark()
	s.patch("readiness: {waitFor: Bootstrap}")
	s.expectCondition(s.awaitPhase(v1alpha1.PhaseBootstrapping), v1alpha1.ConditionBootstrapped, metav1.ConditionFalse, "Pending")
	s.expectTimeout("/var/lib/grain/readiness/state")
	s.neverForEditsSince(mark, "Ready with no files", snapshot.ready)

	s.apply(stock + "readiness: {waitFor: Auto, timeout: 10m}\nrecipe: {script: " + noted("later") + "}")
	s.expectReady()
	s.expectTrace("later")
}

func TestFilesWrittenByHandDriveTheConditions(t *testing.T) {
	t.Parallel()
	s := newLab(t).create("by-hand", `
		readiness: {waitFor: Bootstrap}
		userData:
		  value: |
		    #!/bin/sh
		    mkdir -p /var/lib/grain/readiness && cd /var/lib/grain/readiness
		    put() { { sleep 0.2; echo "$2"; } >"$1"; }
		    put state pending
		    `+gate("run")+`
		    put state ' Running ' && put phase packages && put message 'installing git'
		    `+gate("odd")+`
		    put state rebooting && put message 'back soon'
		    `+gate("ready")+`
		    put state READY && put ready_name golden && put updated_at 2030-01-02T03:04:05Z`)
	says := func(state, summary string) snapshot {
		t.Helper()
		return s.await(state, func(seen snapshot) bool {
			return seen.guestSays().State == state && strings.Contains(seen.condition(v1alpha1.ConditionBootstrapped).Message, summary)
		})
	}
	s.expectCondition(says("pending", ""), v1alpha1.ConditionBootstrapped, metav1.ConditionFalse, "Pending")
	s.open("run")
	seen := says("running", "packages: installing git")
	s.expectCondition(seen, v1alpha1.ConditionBootstrapped, metav1.ConditionFalse, "Running")
	s.expectCondition(seen, v1alpha1.ConditionReady, metav1.ConditionFalse, "Bootstrapping", "packages: installing git")
	s.open("odd")
	says("rebooting", "back soon")
	s.never("Ready", snapshot.ready)
	s.open("ready")
	seen = s.expectReady()
	expectEqual(t, "readyName", seen.guestSays().ReadyName, "golden")
	expectEqual(t, "updatedAt", seen.guestSays().UpdatedAt.UTC().String(), "2030-01-02 03:04:05 +0000 UTC")
	s.never("Stalled", snapshot.stalled)

	// Auto also heeds a guest that uses the protocol, and a later report counts as much as the first.
	s.patch("readiness: {waitFor: Auto}")
	s.sh("grain-ready-report running upgrade 'moving on'")
	s.awaitReason("Bootstrapping", "upgrade: moving on")
	mark := s.mark()
	s.sh("cd /var/lib/grain/readiness; : >state; sleep 0.3; echo failed >state; sleep 0.3; echo mirror is down >error")
	s.awaitReason("BootstrapFailed", "upgrade", "mirror is down")
	s.neverSince(mark, "Ready on a blank file", snapshot.ready)
	s.sh("grain-ready-report ready")
	expectEqual(t, "the error once Ready", s.awaitReady().guestSays().Error, "")
}

func TestExternalAgentWithOnlyTheDocumentedRoutes(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	spec := func(work string) string {
		return l.imageWithForeignAgent() + `
			agent: {mode: External}
			userData: {value: "#!/bin/sh\nsystemctl --no-block start foreign-agent\n"}
			recipe:
			  steps:
			  - {name: boast, run: grain-ready-report ready boast early; ` + gate("boast") + `}
			  - {name: work, message: working, run: ` + gate("work") + `; ` + noted(work) + `}`
	}
	s := l.create("external", spec("first"))
	s.awaitReason("Bootstrapping", "boast: early")
	s.open("boast")
	s.awaitReason("Bootstrapping", "work: working")
	s.never("Ready", snapshot.ready)
	s.expectModes(map[v1alpha1.WaitMode]v1alpha1.Phase{"Agent": "Ready", "UserData": "WaitingForUserData", "Bootstrap": "Bootstrapping"})
	s.patch("readiness: null")
	s.open("work")
	s.expectReady()
	s.expectTrace("first")
	s.expectModes(map[v1alpha1.WaitMode]v1alpha1.Phase{"UserData": "Ready"})
	s.patch("readiness: null")
	s.sh("test ! -e /etc/sandbar/agent.key; test ! -e /usr/local/bin/sandbar-agent")
	expectEqual(t, "other routes asked for", s.sh("grep -vxE '/health|/readiness' /run/requests || true"), "")

	s.apply(spec("second"))
	s.expectStalled("AgentRequired", "External", "undo the edit")
	s.apply(spec("first"))
	s.expectReady()
	s.expectTrace("first")

	s.sh("grain-ready-report failed database 'it went away'")
	s.expectStalled("BootstrapFailed", "database", "it went away")
}

func TestNoAgentWaitsForSSH(t *testing.T) {
	t.Parallel()
	s := newLab(t).create("bare", `
		agent: {mode: None}
		userData:
		  value: |
		    #cloud-config
		    bootcmd: [`+noted("booting")+`, `+gate("sshd")+`]`)
	s.awaitPhase(v1alpha1.PhaseWaitingForSSH)
	s.awaitInGuest("test -e /var/tmp/trace")
	s.expectTimeout("SSH", "22")
	s.never("Ready before sshd", snapshot.ready)

	s.open("sshd")
	s.expectCondition(s.awaitReady(), v1alpha1.ConditionAgentConnected, "", "")
	s.sh("test ! -e /etc/sandbar/agent.key; test ! -e /usr/local/bin/sandbar-agent")

	s.patch("readiness: {timeout: 10m}")
	s.sh("systemctl stop ssh.socket ssh.service")
	s.awaitPhase(v1alpha1.PhaseWaitingForSSH)
	s.sh("systemctl start ssh.service")
	s.expectReady()
}

func TestNoAgentRefusesWhatNeedsOne(t *testing.T) {
	t.Parallel()
	l := newLabOn(t, sharedCluster(t), simulated.Kind)
	const none = "agent: {mode: None}\n"
	s := l.create("needy", none+oneStep)
	s.expectStalled("AgentRequired", "agent.mode None", "remove the recipe")
	for _, mode := range []string{"Agent", "UserData", "Bootstrap"} {
		s.apply(none + "readiness: {waitFor: " + mode + "}")
		s.expectStalled("AgentRequired", "waitFor "+mode, "SSH")
	}
	l.expectNoVM()
	s.apply(none + "readiness: {waitFor: SSH}")
	s.awaitPhase(v1alpha1.PhaseWaitingForSSH)
}
