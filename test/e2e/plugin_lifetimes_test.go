package e2e

import (
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/simulated"
)

func TestPluginFollowsAJobAndWarnsOfTheExpiry(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLab(t))
	u.storeSecret("token", "value", "hunter2-hunter2")
	s := u.sandbox("ci")
	s.awaitTurn()
	created := u.plugin("new", "--recipe", "-").input(manifestOf(t, "ci", `
		lifetime: {ttlAfterFinished: 1h}
		recipe:
		  env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: token, key: value}}}]
		  steps: [{name: prepare, run: echo prepared}]
		job:
		  steps:
		  - name: test
		    run: 'echo "with $TOKEN"; until [ -e /go ]; do sleep 0.1; done; echo coverage=81 >>"$SANDBAR_OUTPUT"; test -e /fixed || exit 7'
		  finally: [{name: upload, run: 'echo "after $SANDBAR_JOB_RESULT"'}]
	`)).start().prints(`job 1/1 test\n`)
	logs := u.plugin("logs", "ci", "-f", "--redact").start().prints("prepared")
	u.shell("ci", "touch /go")
	created.exits(1).prints(`finally 1/1 upload done`, `the job of ci has failed \(JobFailed\): .*"test" failed with exit code 7`, `logs ci --step test`)
	sameText(t, logs.exits(0).stdout.String(), "==> prepare <==\nprepared\n==> test (job) <==\nwith [redacted]\n==> upload (finally) <==\nafter failed\n")
	sameText(t, u.run("logs", "ci", "--step", "upload"), "after failed\n")
	u.shell("ci", "touch /fixed")
	u.plugin("retry", "ci").start().exits(0).prints(`job 1/1 test done`, `the job of ci is complete`)
	u.plugin("status", "ci").start().exits(0).prints(`job=complete  exit_code=0  output.coverage=81\n`)

	// This user may not watch.
	u.kubectl("create", "role", "poller", "--verb=get", "--resource=sandboxes.sandbar.dev,secrets,virtualmachineinstances.kubevirt.io")
	u.kubectl("create", "role", "forwarder", "--verb=get,list,create", "--resource=pods,pods/portforward")
	for _, role := range []string{"poller", "forwarder"} {
		u.kubectl("create", "rolebinding", role, "--role="+role, "--user=poller")
	}
	eventually(t, "the authorizer to learn of the bindings", func() error {
		_, err := u.tryKubectl("", "auth", "can-i", "list", "pods", "--as=poller")
		return err
	})
	command := u.plugin("exec", "ci", "--as", "poller", "--", "sh", "-c", "echo began; exec sleep 600").start().prints("began")
	forward := u.plugin("port-forward", "ci", ":80").start().prints("Forwarding")
	shell := u.plugin("sh", "ci")
	shell.startOnTerminal()
	shell.prints(`root@ci`)

	s.patch("lifetime: {ttlAfterFinished: 4m}")
	const warning = `warning: ci expires in \d\S+, at .*: kubectl sandbox extend ci 1h -n \S+`
	command.prints(warning)
	forward.prints(warning)
	shell.prints(`\r\n` + warning + ` *\r\n`)
	u.plugin("extend", "ci", "2h").start().exits(0).prints(`ci expires in 2h\d`)

	s.patch("lifetime: {ttlAfterFinished: 1s}")
	for _, cut := range []*pluginRun{command, shell} {
		cut.prints(`ci has expired, which ends its connections; to start it again: kubectl sandbox start ci`).until("the end", cut.hasEnded)
		if cut.ProcessState.Success() || strings.Contains(cut.String(), "GOAWAY") {
			t.Errorf("%s\nand it ended with %s", cut, cut.ProcessState)
		}
	}
	sameText(t, command.stdout.String(), "began\n")
	s.awaitPhase(v1alpha1.PhaseExpired)
	u.plugin("wait", "ci").start().exits(0).prints(`the job of ci is complete`)
	u.run("rm", "--all")
	forward.exits(1).prints(`error: ci has expired and was deleted`)
}

func TestPluginAsksBeforeItDiscardsARoot(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLabOn(t, sharedCluster(t), simulated.Kind))
	template := func(name, disk string) {
		u.apply(`{apiVersion: sandbar.dev/v1alpha1, kind: SandboxTemplate, metadata: {name: ` + name + `}, spec: {machine: {image: "` + cluster.Debian13 + `"` + disk + `}}}`)
	}
	template("kept", ", disk: {size: 8Gi}")
	template("lost", "")
	u.run("new", "kept", "--template", "kept", "--label", "team=web")
	u.run("new", "lost", "--template", "lost", "--label", "team=web")
	u.run("new", "other", "--image", cluster.Debian13)
	template("lost", ", disk: {size: 8Gi}") // which its Sandbox has not taken
	answer := func(reply, question, verb string, args ...string) *pluginRun {
		run := u.plugin(verb, args...)
		keyboard, _ := run.startOnTerminal()
		run.prints(question)
		_, err := keyboard.WriteString(reply)
		check(t, err)
		return run
	}
	answer("\n", `discards the root disk of lost, other, with .*\r\nGo on\? \[y/N\] `, "stop", "--all").exits(1).prints("nothing was stopped")

	u.kubectl("create", "role", "viewer", "--verb=get", "--resource=sandboxes.sandbar.dev")
	u.kubectl("create", "rolebinding", "viewer", "--role=viewer", "--user=viewer")
	eventually(t, "the authorizer to learn of the binding", func() error {
		_, err := u.tryKubectl("", "auth", "can-i", "get", "sandboxes.sandbar.dev", "--as=viewer")
		return err
	})
	answer("no\n", `may discard the root disk of kept: `, "restart", "kept", "--as=viewer").exits(1).prints("nothing was stopped")

	before := u.sandbox("lost").awaitReady().Status.Instance
	answer("y\n", `Go on`, "restart", "lost").exits(0).prints(`(?s)lost is stopped.*lost is ready`)
	u.sandbox("lost").await("a new instance", func(seen snapshot) bool { return seen.ready() && seen.Status.Instance != before })
	answer("", `kept is stopped`, "stop", "kept").exits(0)
	answer("", `lost is stopped`, "stop", "lost", "--yes").exits(0)
	u.plugin("start", "-l", "team=web").start().exits(0).prints(`kept is ready`, `lost is ready`)
	sameText(t, u.run("rm", "-l", "team=web"), "sandbox.sandbar.dev/kept deleted\nsandbox.sandbar.dev/lost deleted\n")
	expectEqual(t, "the generation of the one that was never chosen", u.sandbox("other").now().Generation, 1)
	u.plugin("stop", "--all").start().exits(0).prints(`other is stopped`)
}

func TestPluginRevivesASandboxAfterItsJobOrIdleness(t *testing.T) {
	t.Parallel()
	u := newPluginUser(newLabOn(t, sharedCluster(t), simulated.Kind))
	done := u.create("done", "{job: {steps: [{name: test, run: 'true'}]}, lifetime: {ttlAfterFinished: 1s}}")
	u.run("new", "idle", "--image", cluster.Debian13, "--idle-timeout", "1s", "--no-wait")
	for name, s := range map[string]*sandbox{"done": done, "idle": u.sandbox("idle")} {
		before := s.awaitPhase(v1alpha1.PhaseExpired).Status.StartedAt
		u.run("start", name, "--no-wait")
		s.await("a new start", func(seen snapshot) bool {
			return before.Before(seen.Status.StartedAt) && seen.Status.Phase == v1alpha1.PhaseExpired
		})
	}
	u.plugin("extend", "idle", "1h").start().exits(1).prints(`nothing to extend: idle has expired because it was idle`)
	u.plugin("extend", "done", "1h").start().exits(0).prints(`done had expired, and starts again`)
	u.plugin("start", "done").start().exits(0).prints(`done is ready`)
}
