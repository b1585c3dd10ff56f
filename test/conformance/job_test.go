package conformance

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/journal"
	"sandbar.dev/sandbar/internal/recipe"
)

const (
	sayResult = `{name: say, run: 'echo result=$SANDBAR_JOB_RESULT >>"$SANDBAR_OUTPUT"'}`
	// jobRunner gives the pid of the runner of the job whose id is in $ID.
	jobRunner = `$(cut -d" " -f2 /run/sandbar/job/runner-job-$ID | head -n 1)`
)

// job has the guest's next number as its id, which its steps see in $ID.
func (g guest) job(timeout v1alpha1.Duration, main, finally string) recipe.Job {
	g.t.Helper()
	*g.last++
	return recipe.Job{
		ID: *g.last, Timeout: timeout, Steps: steps(g.t, main), Finally: steps(g.t, finally),
		Env: []v1alpha1.EnvVar{{Name: "ID", Value: fmt.Sprint(*g.last)}},
	}
}

// startJob hands a job over as the agent does.
func (g guest) startJob(job recipe.Job) {
	g.t.Helper()
	const script = `file=$(mktemp /run/script.XXXXXX); cat >"$file"; sh "$file" --detach; rm "$file"`
	if result := g.exec(recipe.RenderJob(job), "sh", "-ec", script); result != (guests.Result{}) {
		g.t.Fatalf("--detach: %+v", result)
	}
}

func (g guest) awaitJob(id int64) jobOutcome {
	g.t.Helper()
	var job *agent.Job
	root := g.root()
	g.eventually(fmt.Sprint("the end of job ", id), func() bool {
		job = journal.ReadJob(root, id)
		return job.State != agent.StateRunning
	})
	return jobOutcome{*job, g.t}
}

func (g guest) runJob(job recipe.Job) jobOutcome {
	g.t.Helper()
	g.startJob(job)
	return g.awaitJob(job.ID)
}

func (g guest) awaitNoJobRunner() {
	g.t.Helper()
	g.awaitCommand("! pgrep -f '^/bin/sh /run/sandbar/job/script'")
}

type jobOutcome struct {
	agent.Job
	t testing.TB
}

// is compares "STATE CODE [timeout]: STEPS; OUTPUTS", and looks for the texts in the error, in order.
func (o jobOutcome) is(want string, texts ...string) jobOutcome {
	o.t.Helper()
	got := fmt.Sprint(o.State, " ", o.ExitCode, map[bool]string{false: ":", true: " timeout:"}[o.TimedOut])
	for _, step := range o.Steps {
		got += " " + step.State
	}
	if got = strings.Join(strings.Fields(got+"; "+o.Outputs), " "); got != want {
		o.t.Errorf("job %d is %q, want %q: %s", o.ID, got, want, o.Error)
	}
	rest := o.Error
	for _, text := range texts {
		var found bool
		if _, rest, found = strings.Cut(rest, text); !found {
			o.t.Errorf("the error of job %d lacks %q at its place: %s", o.ID, text, o.Error)
			break
		}
	}
	if len(texts) == 0 && o.State == agent.StateReady && o.Error != "" {
		o.t.Errorf("job %d is ready with the error %s", o.ID, o.Error)
	}
	return o
}

func TestJobs(t *testing.T) {
	t.Parallel()
	g := boot(t, setup.Debian12, guests.ContainerConfig{RootSize: 256 << 20, Files: map[string]guests.File{
		// On a full disk, journald would free space of its own.
		"/etc/systemd/journald.conf.d/volatile.conf": {Data: []byte("[Journal]\nStorage=volatile\n")},
	}}, setup.OtherSystemsTools...)
	for _, c := range []struct {
		name string
		test func(guest)
	}{
		{"exit codes", jobExitCodes},
		{"each kind of step", jobKinds},
		{"finally", jobFinally},
		{"timeouts", jobTimeouts},
		{"a killed runner", jobKilledRunner},
		{"a new attempt", jobNewAttempt},
		{"beside a recipe", jobBesideARecipe},
		{"lost files and a full disk", jobLostFiles},
		{"BusyBox", jobOnBusyBox},
		{"a reboot", jobReboot},
		{"an agent that restarts", jobThroughTheAgent},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(g.in(t)) })
	}
}

func jobExitCodes(g guest) {
	g.runJob(g.job("", `[{name: a, run: "true"}, {name: b, run: "echo why; exit 200"}, {name: c, run: "true"}]`, "")).
		is("failed 200: succeeded failed pending;", "step \"b\" failed with exit code 200; last output:\nwhy")
	g.runJob(g.job("", `[{name: a, run: "kill -s SEGV $$"}]`, "")).is("failed 139: failed;", "signal SEGV")
	g.runJob(g.job("", `[{name: a, run: no-such-command}]`, "")).is("failed 127: failed;", "not found")
	g.runJob(g.job("", `[{name: a, retries: 1, run: "mkdir /tried || exit 4; exit 3"}]`, "")).is("failed 4: failed;", "the last of 2 tries")

	secret := g.job("", `[{name: a, run: "echo key hunter2; false"}]`, `[{name: b, run: "echo hunter2 again; false"}]`)
	secret.Secrets = []string{"hunter2"}
	g.runJob(secret).is("failed 1: failed failed;", "key [redacted]", "[redacted] again")
	g.expect("grep -ls hunter2 /run/sandbar/job/journal /run/sandbar/job/runner* /run/sandbar-step/* || true; stat -c %a /run/sandbar/job", "700")
}

func jobKinds(g guest) {
	const all = `
		- {name: packages, packages: [git]}
		- {name: origin, run: "git init -q /origin; git -C /origin -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first"}
		- {name: user, user: {name: dev}}
		- {name: file, file: {path: /srv/conf, content: one}}
		- {name: git, git: {url: /origin, path: /srv/src}}
		- {name: service, service: {name: app, command: sleep 7100}}
		- {name: creates, creates: /srv/conf, run: exit 1}
		- {name: unless, unless: "true", run: exit 1}
		- {name: daemon, run: "sleep 7101 &"}
		- {name: dev, runAs: dev, workingDir: /srv, env: [{name: OWN, value: x}], run: 'echo who=$(id -un)$PWD,$OWN,$(cat conf) >>"$SANDBAR_OUTPUT"'}`
	const want = "ready 0: succeeded succeeded succeeded succeeded succeeded succeeded skipped skipped succeeded succeeded succeeded; who=dev/srv,x,one result=succeeded"
	// Nothing of the first attempt makes the second leave out a step.
	g.runJob(g.job("", all, "["+sayResult+"]")).is(want)
	g.runJob(g.job("1h", all, "["+sayResult+"]")).is(want)
	g.awaitNoJobRunner()
	g.expect("pgrep -cxf 'sleep 7101'; systemctl is-active app; git -C /srv/src log -1 --format=%s", "2\nactive\nfirst")
}

func jobFinally(g guest) {
	const finally = `[{name: first, run: "echo one; exit 5"}, {name: second, timeout: 1s, run: sleep 7200}, ` + sayResult + `]`
	g.runJob(g.job("", `[{name: test, run: exit 3}, {name: never, run: "true"}]`, finally)).
		is("failed 3: failed pending failed failed succeeded; result=failed",
			`step "test" failed with exit code 3`, "\n\n"+`finally step "first" failed with exit code 5`, `finally step "second" timed out after 1s`)
	g.runJob(g.job("", `[{name: same, run: "true"}]`, `[{name: same, run: exit 5}, `+sayResult+`]`)).
		is("failed 5: succeeded failed succeeded; result=succeeded", `finally step "same"`)
}

func jobTimeouts(g guest) {
	g.runJob(g.job("2s", `[{name: slow, timeout: 1h, retries: 3, run: "(setsid sleep 7300 &); echo waiting; sleep 7301"}, {name: never, run: "true"}]`,
		`[{name: late, run: exit 5}, `+sayResult+`]`)).
		is("failed 0 timeout: failed pending failed succeeded; result=timeout", "step \"slow\" timed out after the job's 2s; last output:\nwaiting", `"late"`)
	g.expect("pgrep -cxf 'sleep 730[01]' || true", "0")
	g.runJob(g.job("1h", `[{name: slow, timeout: 1s, run: sleep 7302}]`, "["+sayResult+"]")).
		is("failed 0: failed succeeded; result=failed", "timed out after 1s")
	// The first pause takes a second, so the timeout falls in it at the latest, and no second try may begin.
	g.runJob(g.job("1s", `[{name: flaky, retries: 5, run: "echo >>/tries; exit 3"}]`, "["+sayResult+"]")).
		is("failed 0 timeout: failed succeeded; result=timeout", "timed out after the job's 1s")
	if tries := len(g.file("/tries")); tries > 1 {
		g.t.Errorf("%d tries began", tries)
	}
}

func jobKilledRunner(g guest) {
	job := g.job("", `[{name: kill, retries: 1, run: 'echo try >>/kills; kill -s KILL `+jobRunner+`; sleep 7400'}, {name: never, run: "echo on >>/kills"}]`,
		`[{name: neither, run: "echo finally >>/kills"}]`)
	g.runJob(job)
	g.awaitNoJobRunner()
	g.awaitJob(job.ID).is("interrupted 143: failed pending pending;")
	g.expect("cat /kills; pgrep -cxf 'sleep 7400' || true", "try\n0")

	g.runJob(g.job("", `[{name: kill, run: 'kill -s KILL $(pgrep -P `+jobRunner+`); sleep 7401'}, {name: never, run: "true"}]`,
		`[{name: late, run: exit 5}, `+sayResult+`]`)).
		is("failed 0: failed pending failed succeeded; result=failed", `step "kill" was cut off`, `finally step "late"`)
	g.expect("pgrep -cxf 'sleep 7401' || true", "0")
}

func jobNewAttempt(g guest) {
	const steps = `[{name: work, run: 'echo $ID >/working; echo id=$ID | tee -a "$SANDBAR_OUTPUT"; until test -e /go; do sleep 0.1; done'}]`
	const finally = `[{name: end, run: 'echo $ID >>/ends'}]`
	first, second := g.job("", steps, finally), g.job("", steps, finally)
	g.startJob(first)
	g.awaitFile("/working", fmt.Sprint(first.ID))
	g.startJob(second)
	g.awaitFile("/working", fmt.Sprint(second.ID))
	// systemd may call this for the first runner at any time, and it is then the second's script.
	g.sh("sh /run/sandbar/job/script --runner-stopped; touch /go")
	g.awaitJob(second.ID).is(fmt.Sprint("ready 0: succeeded succeeded; id=", second.ID))
	g.expect("cat /ends", fmt.Sprint(second.ID))

	g.runJob(g.job("", `[{name: before, run: "false"}, `+steps[1:], "")).is("failed 1: failed pending;")
	logs, err := journal.Logs(g.root())
	check(g.t, err)
	if text, _ := os.ReadFile(logs[len(logs)-1].Path); len(text) > 0 {
		g.t.Errorf("a step that did not run has the log %q", text)
	}
}

func jobBesideARecipe(g guest) {
	const own = `[{name: same, run: "echo recipe | tee -a /recipe-runs"}]`
	g.apply(own).ready("same")
	logs, err := journal.Logs(g.root())
	check(g.t, err)
	state := "find /var/lib/sandbar/recipe /var/lib/grain* /run/sandbar/recipe " + strings.TrimPrefix(logs[0].Path, g.root()) + " -printf '%p %s %T@\n' | sort"
	before := g.sh(state)
	g.runJob(g.job("", `[{name: same, run: "echo job"}, {name: fail, run: "false"}]`, "")).is("failed 1: succeeded failed;")
	g.awaitNoJobRunner()
	g.expect(state, before)

	job := g.job("", `[{name: wait, run: "echo yes >/waiting; until test -e /delivered; do sleep 0.1; done"}]`, "["+sayResult+"]")
	g.startJob(job)
	g.awaitFile("/waiting", "yes")
	g.apply(own).ready()
	g.apply(`[{name: broken, run: "false"}]`).failed(`step "broken"`)
	g.sh("touch /delivered")
	g.awaitJob(job.ID).is("ready 0: succeeded succeeded; result=succeeded")
	g.journal().failed(`step "broken"`)
	g.expect("cat /recipe-runs /var/lib/grain/readiness/state", "recipe\nfailed")
}

func jobLostFiles(g guest) {
	g.runJob(g.job("", `
		- {name: remove, run: 'echo lost=1 >>"$SANDBAR_OUTPUT"; rm "$SANDBAR_OUTPUT"; rm -r /var/log/sandbar'}
		- {name: root, run: 'echo a=1 >>"$SANDBAR_OUTPUT"'}
		- {name: other, runAs: daemon, run: 'echo b=2 >>"$SANDBAR_OUTPUT"'}`, "")).is("ready 0: succeeded succeeded succeeded; a=1 b=2")

	g.runJob(g.job("", `[{name: fill, run: "cat /dev/zero >/filler 2>/dev/null"}]`, `[{name: clear, run: "seq 50000; rm /filler"}, `+sayResult+`]`)).
		is("failed 1: failed succeeded succeeded; result=failed", `step "fill"`, "the disk is full")

	job := g.job("", `[{name: remove, run: "until test -e /detached; do sleep 0.1; done; rm -r /run/sandbar"}, {name: never, run: touch /after}]`, "")
	g.startJob(job)
	g.sh("touch /detached")
	g.awaitNoJobRunner()
	if got := g.awaitJob(job.ID); got.State != agent.StateInterrupted {
		g.t.Errorf("got %+v", got.Job)
	}
	g.sh("test ! -e /after")
}

func jobOnBusyBox(g guest) {
	g = g.nest("busybox.sh", "busybox-guest")
	g.expect("readlink /bin/sh", "/bin/busybox")
	g.runJob(g.job("1h", `[{name: su, runAs: daemon, run: 'echo who=$(id -un) >>"$SANDBAR_OUTPUT"'}, {name: fail, run: exit 3}]`, "["+sayResult+"]")).
		is("failed 3: succeeded failed succeeded; who=daemon result=failed")
	first := g.job("", `[{name: long, run: "echo yes >/began; sleep 7500"}]`, "")
	g.startJob(first)
	g.awaitFile("/began", "yes")
	g.runJob(g.job("1s", `[{name: slow, run: sleep 7501}]`, "["+sayResult+"]")).is("failed 0 timeout: failed succeeded; result=timeout")
	g.runJob(g.job("", `[{name: none, run: "! ps | grep 'sleep 750[01]'"}]`, "")).is("ready 0: succeeded;")
}

func jobReboot(g guest) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	before := g.file(bootID)
	job := g.job("", `[{name: reboot, run: "until test -e /may-reboot; do sleep 0.1; done; echo once >>/reboots; reboot"}, {name: never, run: "echo on >>/reboots"}]`,
		`[{name: neither, run: "echo finally >>/reboots"}]`)
	g.startJob(job)
	check(g.t, os.WriteFile(g.root()+"/may-reboot", nil, 0o600))
	g.eventually("another boot", func() bool { now := g.file(bootID); return now != "" && now != before })
	g.eventually("the end of the boot", func() bool { return guests.WaitBooted(g.t.Context(), g) == nil })
	g.expect("cat /reboots; test ! -e /run/sandbar/job", "once")
}

// startAgent runs the real agent as a service whose end takes all its children with it.
func (g guest) startAgent() *agent.Client {
	g.t.Helper()
	path, err := cluster.Build(g.t.Context(), cluster.AgentBinary)
	check(g.t, err)
	program, err := os.ReadFile(path)
	check(g.t, err)
	agentKeys, clientKeys, err := agent.NewCredentials()
	check(g.t, err)
	g.sh("mkdir -p /etc/sandbar")
	for file, data := range map[string][]byte{"/agent": program, "/etc/sandbar/agent.key": agentKeys.PrivateKey, "/etc/sandbar/client.pub": agentKeys.PeerPublicKey} {
		if result := g.exec(data, "install", "-m", "700", "/dev/stdin", file); result.ExitCode != 0 {
			g.t.Fatalf("%s: %+v", file, result)
		}
	}
	g.sh("systemd-run --quiet --unit agent /agent")
	client, err := agent.NewClient(func(ctx context.Context) (net.Conn, error) { return g.Dial(ctx, agent.Port) }, clientKeys)
	check(g.t, err)
	g.t.Cleanup(client.Close)
	return client
}

func jobThroughTheAgent(g guest) {
	client, ctx := g.startAgent(), g.t.Context()
	var status agent.Status
	await := func(what string, met func() bool) {
		g.t.Helper()
		g.eventually(what, func() bool {
			var err error
			status, err = client.Status(ctx, "", 0)
			return err == nil && met()
		})
	}
	await("the agent", func() bool { return true })
	job := g.job("", `[{name: work, run: 'echo once | tee -a /agent-runs; until test -e /restarted; do sleep 0.1; done'}]`, "["+sayResult+"]")
	send := func(id int64) { check(g.t, client.StartJob(ctx, id, status.BootID, recipe.RenderJob(job))) }
	send(job.ID)
	g.awaitFile("/agent-runs", "once")
	g.sh("systemctl restart agent")
	await("the agent again", func() bool { return true })
	send(job.ID)
	send(job.ID - 1)
	g.sh("touch /restarted")
	await("the job's end", func() bool { return status.Job.State != agent.StateRunning })
	jobOutcome{*status.Job, g.t}.is("ready 0: succeeded succeeded; result=succeeded")
	g.expect("cat /agent-runs", "once")

	log, err := client.StepLog(ctx, status.Job.Steps[0], 0)
	check(g.t, err)
	defer log.Close()
	if text, err := io.ReadAll(log); string(text) != "once\n" {
		g.t.Errorf("the step's log is %q, %v", text, err)
	}
}
