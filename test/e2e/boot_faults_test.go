package e2e

import (
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

func TestAStepThatPowersOffHaltsTheVM(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := l.create("off", `recipe: {steps: [{name: "off", run: "sleep 2; poweroff; sleep 300"}]}`)
	seen := s.expectStalled(v1alpha1.ReasonBootstrapFailed, `step "off"`, "3 instances")
	expectEqual(t, "the steps", seen.steps(), "off=Failed")
	l.awaitNames(&virtv1.VirtualMachineInstanceList{})
	var vm virtv1.VirtualMachine
	l.get(s.vmName(), &vm)
	expectEqual(t, "the run strategy", *vm.Spec.RunStrategy, virtv1.RunStrategyHalted)
	s.never("Ready", snapshot.ready)

	s.apply(oneStep)
	s.expectReady()
}

func TestACrashOfCloudInitFailsAtOnce(t *testing.T) {
	t.Parallel()
	s := newLab(t).create("clean", `userData: {value: "#cloud-config\nruncmd: ['pid=$PPID; echo dying; kill -KILL $pid']\n"}`+"\n"+oneStep)
	s.expectStalled(v1alpha1.ReasonUserDataFailed, "cloud-init did not finish", `script "runcmd"`, "dying")
	s.never("Ready", snapshot.ready)
}

func TestAnIncludeThatFailsIsNamed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := l.create("include", `userData: {value: "#include\nfile:///srv/absent.yaml\n"}`)
	s.expectStalled(v1alpha1.ReasonUserDataFailed, "#include", "/srv/absent.yaml")
	expectContains(t, newPluginUser(l).run("logs", s.name, "--console"), "Cloud-init v.")
	s.never("Ready", snapshot.ready)
}
