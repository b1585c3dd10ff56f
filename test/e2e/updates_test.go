package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

const ofBase = "templateRef: {name: base}\n"

func (s *sandbox) awaitOutdated(reason string, parts ...string) snapshot {
	s.t.Helper()
	return s.await(fmt.Sprintf("Outdated by %q", parts), func(seen snapshot) bool {
		outdated := seen.condition(v1alpha1.ConditionOutdated)
		return outdated.Reason == reason && hasAll(outdated.Message, parts...)
	})
}

func (s *sandbox) awaitUpdate(count int64) snapshot {
	s.t.Helper()
	s.await(fmt.Sprint("at update ", count), func(seen snapshot) bool { return seen.Status.Update.Count == count })
	return s.expectReady()
}

func TestAFollowerTakesARotatedSecretAndThenANewImage(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.storeSecret("login", "password", "first-password")
	l.addClaim("data")
	template := func(image string) {
		l.addTemplate(untab(`
			machine: {image: "` + image + `"}
			updates: {sources: Follow, replace: IfNeeded}
			recipe:
			  steps:
			  - {name: before, run: ` + noted("before") + `}
			  - {name: login, run: 'echo "$P" >/root/login; ` + noted("login") + `', env: [{name: P, valueFrom: {secretKeyRef: {name: login, key: password}}}]}
			  - {name: after, run: ` + noted("after") + `, watch: [before]}
			  - {name: user, service: {name: user, command: exec sleep 1d}, watch: [login]}
			  - {name: other, service: {name: other, command: exec sleep 1d}, watch: [before]}`))
	}
	template(cluster.Debian13)
	s := l.create("web", ofBase+"machine: {volumes: [{name: data, mountPath: /data, claimName: data}]}")
	first := s.expectReady()
	process := func(service string) string { return s.sh("systemctl show -p MainPID " + service) }
	user, other := process("user"), process("other")

	l.kubectl("patch", "secret", "login", `--patch=stringData: {password: second-password}`)
	s.awaitUpdate(1)
	s.expectTrace("before login after login")
	expectEqual(t, "the value", s.sh("cat /root/login"), "second-password")
	expectEqual(t, "which services were restarted", fmt.Sprint(process("user") != user, process("other") != other), "true false")

	s.sh("echo kept >/data/file")
	instances, err := l.cluster.Client.Watch(t.Context(), &virtv1.VirtualMachineInstanceList{},
		&client.ListOptions{Namespace: l.namespace, Raw: &metav1.ListOptions{ResourceVersion: s.vmi().ResourceVersion}})
	check(t, err)
	defer instances.Stop()
	template(cluster.Debian12)
	second := s.awaitUpdate(2)
	expectEqual(t, "the VM that was replaced", second.Status.Replaces, first.Status.VirtualMachine)
	expectEqual(t, "the new guest", s.sh("cat /data/file /root/login; cut -d. -f1 /etc/debian_version"), "kept\nsecond-password\n12")
	s.expectTrace("before login after")
	s.awaitEvent(corev1.EventTypeNormal, "Replacing")
	l.awaitNames(&virtv1.VirtualMachineList{}, second.Status.VirtualMachine)
	l.awaitNames(&corev1.SecretList{}, "login", second.Status.VirtualMachine)
	for oldIsGone := false; ; {
		event := <-instances.ResultChan()
		if event.Object.(client.Object).GetName() == second.Status.VirtualMachine {
			expectEqual(t, "the old instance was gone before the new one came", oldIsGone, true)
			break
		}
		oldIsGone = event.Type == watch.Deleted
	}
}

func TestAPinnedSandboxSaysWhatItLacksAndTakesACommitInAnyOrder(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	template := func(image, step string) {
		l.addTemplate(`{machine: {image: "` + image + `"}, recipe: {steps: [{name: ` + step + `, run: make, env: [{name: P, valueFrom: {secretKeyRef: {name: login, key: password}}}]}]}}`)
	}
	l.storeSecret("login", "password", "first-password")
	template(cluster.Debian13, "old")
	s := l.post("web", ofBase)
	vm := s.expectReady().Status.VirtualMachine
	mark := s.mark()

	l.storeSecret("login", "password", "second-password")
	s.awaitOutdated(v1alpha1.ReasonSourcesChanged, `Secret "login" has changed`, "spec.revision")
	s.neverSince(mark, "not Ready", snapshot.notReady)

	t.Log("kustomize puts the Sandbox before its template")
	s.patch("revision: next")
	s.expectReady()
	template(cluster.Debian12, "new")
	seen := s.awaitUpdate(2)
	expectEqual(t, "its steps and its VM", seen.steps()+" "+seen.Status.VirtualMachine, "new=Succeeded "+vm)
	s.expectCondition(seen, v1alpha1.ConditionOutdated, metav1.ConditionTrue, v1alpha1.ReasonReplacementRequired, "the template's machine.image", "updates.replace: IfNeeded")
	s.never("showing a value", func(seen snapshot) bool {
		status, _ := json.Marshal(seen.Status) // it came from JSON
		return strings.Contains(string(status), "-password")
	})
	expectEqual(t, "the template's status", l.kubectl("get", "sandboxtemplate", "base", "--output=jsonpath={.status}"), "")
}

func TestOnlyItsOwnSettingDiscardsAPersistentRoot(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	template := func(image string) {
		l.addTemplate(`{machine: {image: "` + image + `", disk: {size: 4Gi}}, updates: {sources: Follow, replace: IfNeeded}}`)
	}
	template(cluster.Debian13)
	s := l.post("box", ofBase)
	vm := s.expectReady().Status.VirtualMachine
	template(cluster.Debian12)
	seen := s.awaitOutdated(v1alpha1.ReasonReplacementRequired, "machine.image", "persistent root")
	expectEqual(t, "its VM", seen.Status.VirtualMachine, vm)
	l.kubectl("wait", "sandboxtemplate/base", `--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=ReplacementRequired`, "--timeout="+patience.String())

	s.patch("updates: {replace: IfNeeded}")
	seen = s.awaitUpdate(1)
	expectEqual(t, "its image", seen.Status.Image, cluster.Debian12)
	l.awaitNames(&corev1.PersistentVolumeClaimList{}, seen.Status.VirtualMachine+"-root")
}

func TestATypoIsCorrectedByApplyUntilAGuestHasRun(t *testing.T) {
	t.Parallel()
	l := newQuickLab(t)
	spec := func(image, userData string) string {
		return fmt.Sprintf("{machine: {image: %q}, userData: {value: %q}}", image, userData)
	}
	const good = "#cloud-config\nruncmd: [ls]\n"
	s := l.create("typo", spec("quay.io/containerdisks/debain:13", "#cloud-config\nruncmd: [ls\n"))
	s.expectStalled(v1alpha1.ReasonInvalidUserData)
	s.apply(spec("quay.io/containerdisks/debain:13", good))
	s.awaitPhase(v1alpha1.PhasePreparingImage)
	s.apply(spec(cluster.Debian13, good))
	l.awaitNames(&virtv1.VirtualMachineList{}, s.expectReady().Status.VirtualMachine)

	for _, edit := range []string{spec(cluster.Debian12, good), spec(cluster.Debian13, good+"# more\n")} {
		_, err := l.tryKubectl(manifestOf(t, s.name, edit), "apply", "--filename=-")
		expectContains(t, fmt.Sprint(err), "cannot be changed", "updates.replace: IfNeeded")
	}
}

func TestALabOfThree(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	sample, err := os.ReadFile("../../config/samples/lab.yaml")
	check(t, err)
	db, app, visitor := l.sandbox("db"), l.sandbox("app"), l.sandbox("client")
	db.awaitTurn()
	l.apply(strings.Replace(string(sample), "create table notes", "create tabel notes", 1))

	t.Log("a failing database is named by the other two, which boot beside it")
	db.expectStalled(v1alpha1.ReasonBootstrapFailed)
	for _, s := range []*sandbox{app, visitor} {
		s.awaitReason(v1alpha1.ReasonDependencyFailed, `Sandbox "db" has stalled`, `step "schema"`, "syntax error")
		s.awaitCondition(v1alpha1.ConditionAgentConnected)
		s.never("running a step", func(seen snapshot) bool { return strings.Count(seen.steps(), "=Pending") != len(seen.Status.Steps) })
	}

	l.apply(string(sample))
	visitor.awaitReady()
	expectEqual(t, "what the client fetched", visitor.sh("cat /root/page"), "Hello from the database")

	t.Log("the client reaches only what it depends on")
	var service corev1.Service
	l.get("db", &service)
	query := `python3 -c 'import xmlrpc.client as x; print(x.ServerProxy("http://` + service.Spec.ClusterIP + `:9000").query("select 1"))' 2>/dev/null || echo refused`
	expectEqual(t, "queries by the app and the client", app.sh(query)+" "+visitor.sh(query), "[[1]] refused")

	t.Log("a dependency that is lost later does not end Ready")
	mark := app.mark()
	l.kubectl("delete", "sandbox", "db")
	l.awaitText("the app's egress rules", "3", func() string { return fmt.Sprint(len(l.policy(app.vmName()).Spec.Egress)) })
	app.neverSince(mark, "not Ready", snapshot.notReady)
}
