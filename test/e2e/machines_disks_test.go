package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/localvirt"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

func TestClaimOutlivesItsSandbox(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	first := l.sandbox("disks")
	first.awaitTurn()
	l.kubectl("apply", "--filename=config/samples/disks.yaml")
	first.expectReady()
	expectEqual(t, "the volumes", first.sh("findmnt -no FSTYPE /home/dev; findmnt -no FSTYPE /scratch"), "ext4\next4")
	const fileSystemID = "blkid -s UUID -o value $(findmnt -no SOURCE %s)"
	id := first.sh(fmt.Sprintf(fileSystemID, "/home/dev"))

	l.kubectl("delete", "sandbox", first.name)
	l.awaitNames(&virtv1.VirtualMachineInstanceList{})
	l.awaitNames(&corev1.PersistentVolumeClaimList{}, "disks-home")
	var claim corev1.PersistentVolumeClaim
	l.get("disks-home", &claim)
	expectEqual(t, "the claim's owners", len(claim.OwnerReferences), 0)

	second := l.create("successor", `
machine:
  image: `+cluster.Debian13+`
  volumes: [{name: old-home, mountPath: /srv/old, claimName: disks-home}]
recipe: {steps: [{name: read, run: cp /srv/old/history /root/found}]}`)
	second.expectReady()
	expectEqual(t, "what the first step found", second.sh("cat /root/found; cut -d. -f1 /etc/debian_version"), "set up on disks\n13")
	expectEqual(t, "the file system", second.sh(fmt.Sprintf(fileSystemID, "/srv/old")), id)
}

func TestAStartRedoesTheWorkOfALostVolumeAndTakesTheCurrentAgent(t *testing.T) {
	t.Parallel()
	s := newLab(t).create("scratch", machineWith("disk: {size: 4Gi}, volumes: [{name: scratch, mountPath: /scratch, emptyDisk: {size: 64Mi}}]")+`
		recipe:
		  steps:
		  - {name: root, run: `+noted("root")+`}
		  - {name: settings, file: {path: /scratch/settings, content: a=1}}
		  - {name: cache, run: `+noted("cache")+`; `+gate("cache")+`; echo warm >/scratch/cache}`)
	s.awaitStep("cache")
	s.open("cache")
	s.expectReady()
	const agent = "/usr/local/bin/sandbar-agent"
	current := s.sh("cksum " + agent)
	s.sh("rm /var/tmp/gate-cache; cp " + agent + " /tmp/other; echo other >>/tmp/other; mv -f /tmp/other " + agent)
	s.patch("powerState: Stopped")
	s.awaitPhase(v1alpha1.PhaseStopped)

	mark := s.mark()
	s.patch("powerState: Running")
	s.awaitStep("cache")
	s.neverSince(mark, "Ready with a blank volume", snapshot.ready)
	s.open("cache")
	s.expectReady()
	expectEqual(t, "the volume", s.sh("cat /scratch/cache /scratch/settings"), "warm\na=1")
	s.expectTrace("root cache cache")
	expectEqual(t, "the agent", s.sh("cksum "+agent), current)

	t.Log("without cloud-init, nothing mounts the volume")
	s.sh("touch /etc/cloud/cloud-init.disabled; systemd-run --quiet --on-active=1 --timer-property=AccuracySec=0.1 systemctl reboot")
	s.expectStalled(v1alpha1.ReasonBootstrapFailed, "a volume is not mounted", "cloud-init did not run")
	s.patch("recipe: {steps: [{name: write, run: touch /scratch/lost}]}")
	s.awaitInGuest("grep -q 'not mounted' /var/lib/sandbar/recipe/journal && test ! -e /scratch/lost")
}

func TestClaimWithUnknownContentsIsNeverFormatted(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.addClaim("data")
	disk, err := l.cluster.Virt.ClaimDisk(t.Context(), l.namespace, "data")
	check(t, err)
	before, err := os.ReadFile(disk)
	check(t, err)
	copy(before[len(before)/2:], "a database that keeps no signature at its start")
	check(t, os.WriteFile(disk, before, 0o600))

	s := l.create("box", machineWith("volumes: [{name: precious, mountPath: /data, claimName: data}]")+
		"recipe: {steps: [{name: write, run: touch /root/ran}]}")
	s.expectStalled(v1alpha1.ReasonBootstrapFailed, "volume precious", "neither formatted nor mounted")
	s.sh("cloud-init status --wait; test ! -e /root/ran")
	s.never("Ready", snapshot.ready)
	s.patch("powerState: Stopped")
	s.awaitPhase(v1alpha1.PhaseStopped)
	after, err := os.ReadFile(disk)
	check(t, err)
	expectEqual(t, "the disk is as it was", bytes.Equal(before, after), true)
}

func TestEvictedSandboxSaysThatItsDiskWasReset(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := l.create("box", machineWith("volumes: [{name: scratch, mountPath: /scratch, emptyDisk: {size: 32Mi}}]")+
		"recipe: {steps: [{name: setup, run: '"+gate("setup")+"; echo ran >>/root/ran'}]}")
	s.awaitStep("setup")
	s.open("setup")
	before := s.expectReady().Status
	s.sh("touch /root/own /scratch/own")

	l.kubectl("delete", "pod", "--selector="+v1alpha1.LabelMachine+"="+before.VirtualMachine, "--wait=false")
	s.await("not Ready", snapshot.notReady)
	evicted := s.mark()
	s.awaitBootTo("setup", before.Instance)
	s.neverSince(evicted, "Ready", snapshot.ready)
	s.open("setup")
	after := s.expectReady()
	expectEqual(t, "the VM", after.Status.VirtualMachine, before.VirtualMachine)
	expectEqual(t, "restarts", after.Status.Restarts, 1)
	expectEqual(t, "the disks", s.sh("mountpoint -q /scratch; test ! -e /root/own; ls /scratch; cat /root/ran"), "ran")
	expectContains(t, after.condition(v1alpha1.ConditionMachineRunning).Message, "disk was reset")
	expectContains(t, s.awaitEvent(corev1.EventTypeWarning, v1alpha1.ReasonDiskReset).Message, "disk was reset")
}

func TestRecreatedSandboxGetsANewRootDisk(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	spec := machineWith("disk: {size: 2Gi}")
	s := l.create("box", spec)
	before := s.expectReady().Status.VirtualMachine
	s.sh("touch /root/predecessor; sync")

	s.awaitTurn()
	_, err := l.tryKubectl(manifestOf(t, s.name, spec), "replace", "--force", "--filename=-")
	check(t, err)
	after := s.expectReady().Status.VirtualMachine
	if after == before {
		t.Errorf("the new Sandbox has the VM of the old, %s", before)
	}
	s.sh("test ! -e /root/predecessor")
	l.awaitNames(&corev1.PersistentVolumeClaimList{}, after+"-root")
}

func TestDeletedVMSaysThatItsPersistentRootWasReset(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	s := l.post("box", machineWith("disk: {size: 2Gi}"))
	before := s.expectReady().Status
	l.kubectl("delete", "virtualmachine", before.VirtualMachine, "--wait=false")
	expectContains(t, s.awaitEvent(corev1.EventTypeWarning, v1alpha1.ReasonDiskReset).Message, "was deleted", "disk was reset")
	s.await("Ready again", func(seen snapshot) bool { return seen.ready() && seen.Status.Instance != before.Instance })
}

func TestDiskImportShowsItsProgress(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	image := l.serveImage(localvirt.Image{ImportTime: 10 * time.Minute})
	s := l.post("box", "machine: {image: '"+image+"', disk: {size: 2Gi}}")
	first := s.await("importing", func(seen snapshot) bool { return seen.Status.ImportedPercent > 0 })
	later := s.await("further on", func(seen snapshot) bool { return seen.Status.ImportedPercent > first.Status.ImportedPercent })
	expectEqual(t, "the phase", later.Status.Phase, v1alpha1.PhasePreparingDisk)
	expectEqual(t, "the message", later.message(), fmt.Sprintf("importing the root disk (%d%%)", later.Status.ImportedPercent))
	if !first.Status.AttemptStartedAt.Before(later.Status.AttemptStartedAt) {
		t.Error("the timeout counts while the import advances")
	}
}

func TestDiskOnAClassLikeThatOfK3sOrKind(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: " + l.namespace + "}, provisioner: rancher.io/local-path, volumeBindingMode: WaitForFirstConsumer}")
	digest := "@sha256:" + strings.Repeat("0a", 32)
	l.cluster.Virt.AddImage("images.example/slow"+digest, localvirt.Image{ImportTime: 8 * time.Second, DownloadTime: 8 * time.Second})
	s := l.post("box", "machine: {image: 'images.example/slow:12"+digest+"', nodeSelector: {zone: nowhere}, disk: {size: 2Gi, storageClassName: "+l.namespace+"}}")
	s.awaitReason("ErrorUnschedulable", "didn't match")
	s.patch("machine: {nodeSelector: null}")
	s.expectReady()
	s.never("given a percentage", func(seen snapshot) bool { return seen.Status.ImportedPercent > 0 })
}

func TestDiskOnSharedStorageCanMigrate(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	l.apply("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: " + l.namespace + "}, provisioner: nfs.csi.k8s.io}\n---\n" +
		"{apiVersion: cdi.kubevirt.io/v1beta1, kind: StorageProfile, metadata: {name: " + l.namespace + "}, status: {claimPropertySets: [{accessModes: [ReadWriteMany]}]}}")
	s := l.post("box", machineWith("disk: {size: 2Gi, storageClassName: "+l.namespace+"}"))
	s.expectReady()
	expectEqual(t, "it can migrate", s.vmi().IsMigratable(), true)
}

func TestDiskTroubleShowsInTheMessage(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	broken := l.serveImage(localvirt.Image{ImportError: "connection reset by peer"})
	for name, test := range map[string]struct{ spec, reason, cause string }{
		"small":    {machineWith("disk: {size: 1Gi}"), "PreparingDisk", "too small to contain image"},
		"broken":   {"machine: {image: '" + broken + "', disk: {size: 2Gi}}", "PreparingDisk", "connection reset by peer"},
		"unknown":  {"machine: {image: 'images.test/unknown:1', disk: {size: 2Gi}}", "PreparingDisk", "failed to pull image images.test/unknown:1"},
		"no-class": {machineWith("disk: {size: 2Gi, storageClassName: missing}"), "PreparingDisk", `storageclass.storage.k8s.io "missing" not found`},
		"no-claim": {machineWith("volumes: [{name: data, mountPath: /data, claimName: missing}]"), "ErrorPvcNotFound", "missing does not exist"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := l.in(t).post(name, test.spec)
			expectEqual(t, "the phase", s.awaitReason(test.reason, test.cause).Status.Phase, v1alpha1.PhasePreparingDisk)
			s.never("Stalled", snapshot.stalled)
			s.expectTimeout(test.cause)
		})
	}
}

func TestPrivateImageServesBothKindsOfRoot(t *testing.T) {
	t.Parallel()
	const password = "pass:with a colon"
	for name, disk := range map[string]string{"ephemeral": "", "persistent": "disk: {size: 2Gi}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newQuickLab(t)
			image := l.serveImage(localvirt.Image{Username: "reader", Password: password})
			l.kubectl("create", "secret", "docker-registry", "login", "--docker-server="+strings.Split(image, "/")[0], "--docker-username=reader", "--docker-password="+password)
			with := l.post("with", fmt.Sprintf("machine: {image: %q, imagePullSecret: login, %s}", image, disk))
			without := l.post("without", fmt.Sprintf("machine: {image: %q, %s}", image, disk))
			with.expectReady()
			without.await("refused", func(seen snapshot) bool { return seen.mentions("401 Unauthorized") })

			without.patch("machine: {imagePullSecret: login}")
			without.expectReady()
			if shown := l.kubectl("get", "sandboxes,virtualmachines,datavolumes,events", "--output=json"); strings.Contains(shown, password) {
				t.Errorf("the password is shown:\n%s", shown)
			}
		})
	}
}
