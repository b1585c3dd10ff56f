package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/simulated"
)

func TestPluginFromFailureToRemoval(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLab(t))
	check(t, os.WriteFile(filepath.Join(u.dir, "grain.yaml"), []byte(`
apiVersion: grain/v1
kind: Sandbox
metadata: {name: job}
spec:
  mounts: [{host: ., guest: /src}]
  bootstrap:
    steps:
    - {name: gate, message: holding the door, run: "until [ -e /go ]; do sleep 0.1; done"}
    - {name: build, run: "printf '\\033[2Jno compiler\\n'; test -e /fixed || exit 7"}
`), 0o600))

	u.sandbox("job").awaitTurn()
	created := u.plugin("new", "--recipe", "grain.yaml", "--image", cluster.Debian13)
	created.startOnTerminal()
	created.prints(`spec.mounts\[0\] is left out`, `1/2 gate +[1-9]\d*s  holding the door\r\n`)
	u.plugin("wait", "job", "--timeout", "2s").start().exits(2).prints(`timed out after 2s`)
	u.shell("job", "touch /go")
	created.exits(1).prints("\x1b\\[32m✓\x1b\\[0m 1/2 gate", "\x1b\\[31m✗\x1b\\[0m 2/2 build",
		`step "build" failed with exit code 7`, `\| no compiler`, `kubectl sandbox logs job --step build -n `+u.namespace, `kubectl sandbox retry job`)

	plain := u.plugin("wait", "job")
	plain.Env = append(plain.Env, "NO_COLOR=1")
	plain.startOnTerminal()
	plain.exits(1).prints(`✗ 2/2 build`, `kubectl sandbox retry job`)
	if regexp.MustCompile("\x1b\\[(\\d+m|2J)").MatchString(plain.stdout.String()) {
		t.Errorf("%s\nwhich has colour, or the guest's escape", plain)
	}
	u.plugin("status", "job").start().exits(0).prints(`status=error .* readiness=failed  phase=build`)

	u.shell("job", "touch /fixed")
	u.plugin("retry", "job").start().exits(0).prints(`1/2 gate done in \S+, unchanged`, `2/2 build done`, `job is ready`)
	u.plugin("stop", "job").start().exits(0).prints(`job is stopped`)
	u.plugin("sh", "job").start().exits(1).prints(`job is stopped; to start it: kubectl sandbox start job`)
	u.plugin("rm", "job", "typo").start().exits(1).prints(`job deleted`, `"typo" not found in namespace`)
	sameText(t, u.run("rm", "job", "--ignore-not-found"), "")
}

func TestPluginFollowsLogsThroughAReboot(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLab(t))
	name := strings.TrimSpace(u.plugin("new", "--quiet", "--no-wait", "--recipe", "-").input(`
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
spec:
  machine: {image: "` + cluster.Debian13 + `"}
  recipe:
    steps:
    - {name: before, run: "echo one; until [ -e /go ]; do sleep 0.1; done; printf two"}
    - {name: restart, reboot: {}}
    - {name: after, run: echo three}
`).start().exits(0).stdout.String())

	logs := u.plugin("logs", name, "-f").start().prints("one\n")
	u.plugin("exec", name, "--", "touch", "/go").start() // the reboot may come before its reply
	logs.exits(0)
	if text := logs.stdout.String(); !regexp.MustCompile(`^==> before <==\none\ntwo\n(==> restart <==\n.*\n)?==> after <==\nthree\n$`).MatchString(text) {
		t.Error(logs)
	}
}

func TestPluginRevivesAnExpiredSandbox(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLabOn(t, sharedCluster(t), simulated.Kind))
	u.run("new", "brief", "--image", cluster.Debian13, "--ttl", "1s", "--no-wait")
	before := u.sandbox("brief").awaitPhase(v1alpha1.PhaseExpired).Status.StartedAt
	u.plugin("wait", "brief").start().exits(1).prints(`brief is expired; to start it`)
	u.run("start", "brief", "--no-wait")
	u.sandbox("brief").await("a new ttl", func(seen snapshot) bool { return before.Before(seen.Status.StartedAt) })
}

func TestManagerReachesGuestsThroughPortForward(t *testing.T) {
	t.Parallel()
	c := ownCluster(t, cluster.Options{NoCDI: true, Manager: cluster.ManagerOptions{Args: []string{"--guest-dialer=portforward"}}})
	u := newPluginUser(newLabOn(t, c, localvirt.Container))
	u.sandbox("far").awaitTurn()
	u.plugin("new", "far", "--image", cluster.Debian13, "--recipe", "-").input("echo first >/mark\n").start().exits(0)

	// An edit goes to the guest over the same path.
	u.sandbox("far").patch("recipe: {script: hostname >>/mark}")
	u.run("wait", "far")
	sameText(t, u.shell("far", "cat /mark"), "first\nfar\n")

	requests, err := c.ManagerRequests()
	check(t, err)
	if !slices.ContainsFunc(requests, func(r cluster.Request) bool { return r.Subresource == "portforward" }) {
		t.Error("the manager never used the portforward subresource")
	}
}

func TestPluginSaysWhyAGuestCannotBeReached(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLab(t))
	u.create("lost", "{machine: {image: images.invalid/missing}, readiness: {timeout: 1s}}")
	u.sandbox("lost").awaitReason(v1alpha1.ReasonTimeout, "cannot pull an image")
	u.plugin("wait", "lost").start().exits(2).prints("cannot pull an image", "kubectl describe sbx lost")
	u.plugin("logs", "lost", "-f").start().exits(2).prints("cannot pull an image")
	u.plugin("exec", "lost", "--", "true").start().exits(1).prints("lost is not up: .*cannot pull an image")
}

func TestPluginOnlyAsksAnExternalAgentForItsHealth(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLab(t))
	u.create("own", `
agent: {mode: External}
userData:
  value: |
    #!/bin/sh
    printf '%s' '{"hostname":"own\u009b2J\u001b","userdata_ran":true}' >/srv/health
    systemd-run python3 -m http.server --directory /srv 7475
`).expectReady()
	u.plugin("health", "own").start().exits(0).prints(`"hostname": "own2J\\u001b"`)
	u.plugin("sh", "own").start().exits(1).prints("agent.mode of own is not Managed")
}
