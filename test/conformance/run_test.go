package conformance

import (
	"os"
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/journal"
)

// log returns the output of the last delivery's step with this index.
func (g guest) log(index int) string {
	g.t.Helper()
	logs, err := journal.Logs(g.root())
	check(g.t, err)
	data, err := os.ReadFile(logs[index].Path)
	check(g.t, err)
	return string(data)
}

func TestStepsHaveTheSameSurroundingsByAnyCarrier(t *testing.T) {
	g := bare(t)
	g.sh("useradd -m dev; usermod -aG adm dev")
	const probe = `'echo "$(id -Gn) $HOME $USER $PWD $(umask) $PATH ${LEAK-} $(readlink /proc/self/fd/0)" $(ls -l /proc/self/fd | grep -c -e lock -e memory);` +
		// Signals from 32 on are libc's own. Whatever make starts has one ignored, and no program can undo that.
		` echo ignored $((0x$(grep SigIgn /proc/self/status | cut -f2) & 0x7fffffff)) >/dev/stderr; echo end'`
	const rest = " 0022 /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin  /dev/null 0\nignored 0\nend\n"
	for _, args := range [][]string{nil, {"--detach"}} {
		d := g.next(`[{name: root, run: ` + probe + `}, {name: dev, runAs: dev, workingDir: /tmp, run: ` + probe + `}]`)
		d.Runs[0].Env = []v1alpha1.EnvVar{{Name: "CARRIER", Value: strings.Join(args, "")}}
		g.start(d, "cd /etc; umask 077; unset HOME; LEAK=1 PATH=/bin sh", args...)
		g.await(d.Number).ready("root", "dev")
		for i, want := range []string{"root /root root /root" + rest, "dev adm /home/dev dev /tmp" + rest} {
			if got := g.log(i); got != want {
				t.Errorf("with %q:\n got %q\nwant %q", args, got, want)
			}
		}
	}
}

func TestRunSteps(t *testing.T) {
	g := bare(t)
	t.Run("a failure names the step, the code and the last lines, and ends the run", func(t *testing.T) {
		g := g.in(t)
		o := g.apply(`
			- {name: first, run: "true"}
			- {name: build, message: compiling, run: "seq 30; echo broken >&2; exit 7"}
			- {name: later, run: touch /later}`).failed().states("succeeded failed pending")
		const want = "step \"build\" failed with exit code 7; last output:\n22\n23\n24\n25\n26\n27\n28\n29\n30\nbroken"
		if o.Error != want {
			t.Errorf("got %q, want %q", o.Error, want)
		}
		g.expect("test ! -e /later; cd /var/lib/grain/readiness; test ! -e ../userdata-ran; cat state phase message error",
			"failed\nbuild\ncompiling\n"+want)
	})
	for name, c := range map[string]struct{ step, want string }{
		"errexit":           {`run: "false\ntrue"`, "exit code 1"},
		"pipefail":          {`run: "(exit 4) | cat"`, "exit code 4"},
		"a signal":          {`run: kill -KILL $$`, "exit code 137 (signal KILL)"},
		"a #! line":         {`run: "#!/usr/bin/env python3\nraise SystemExit(6 * 7)"`, "exit code 42"},
		"no interpreter":    {`run: "#!/usr/bin/ruby\nputs 1"`, "/usr/bin/ruby: not found"},
		"no user":           {`runAs: nemo, run: "true"`, "there is no user nemo"},
		"no directory":      {`workingDir: /nowhere, run: "true"`, "/nowhere"},
		"the last try":      {`retries: 1, run: exit 3`, "exit code 3 on the last of 2 tries"},
		"a failed stamp":    {`run: grain-ready-report failed db "no schema"`, "reported the state failed; last output:\nno schema"},
		"a guard that hung": {`timeout: 1s, unless: sleep 7000, run: "true"`, "timed out after 1s"},
	} {
		t.Run(name, func(t *testing.T) { g.in(t).apply(`[{name: x, `+c.step+`}]`).failed(`step "x"`, c.want) })
	}
	t.Run("a retry is not stopped by what the failed try left", func(t *testing.T) {
		g := g.in(t)
		g.apply(`[{name: flaky, retries: 5, unless: test -e /tries, run: "echo x >>/tries; test $(wc -l </tries) = 2"}]`).
			ready("flaky").states("succeeded")
		g.expect("cat /tries", "x\nx")
	})
	t.Run("a step that stamps ready does not end the run", func(t *testing.T) {
		g := g.in(t)
		g.apply(`
			- {name: early, run: grain-ready-report ready}
			- {name: late, message: still busy, run: "cd /var/lib/grain/readiness; echo $(cat state phase message); exit 1"}`).
			failed("running late still busy")
	})
	t.Run("a timeout ends the whole tree, and no earlier step's daemon", func(t *testing.T) {
		g := g.in(t)
		g.detach(g.next(`
			- {name: daemon, timeout: 1h, run: "sleep 7100 &"}
			- name: stuck
			  timeout: 3s
			  run: |
			    (setsid sleep 7001 &)
			    (env -i sleep 7002 &)
			    env -i setsid sleep 7003 &
			    trap '' TERM
			    echo waiting
			    sleep 7004`))
		g.await(*g.last).failed("step \"stuck\" timed out after 3s; last output:\nwaiting")
		g.expect("pgrep -ax sleep | cut -d' ' -f2-", "sleep 7100")
	})
	t.Run("a step may empty /var/log", func(t *testing.T) {
		g.in(t).apply(`[{name: tidy, run: "rm -rf /var/log/sandbar"}, {name: next, run: "echo heard; false"}]`).failed("heard")
	})
	t.Run("a volume that could not be mounted stops every step", func(t *testing.T) {
		g := g.in(t)
		g.sh("echo volume home was not mounted >/run/sandbar/volume-error")
		defer g.sh("rm /run/sandbar/volume-error")
		g.apply(`[{name: x, run: "true"}]`).failed("volume home was not mounted").states("pending")
	})
}

func TestStepsMayWaitForCloudInitAndLeaveDaemons(t *testing.T) {
	t.Parallel()
	for name, release := range releases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := delivery(t, 1, `
				- {name: wait, run: "cloud-init status --wait || test $? = 2; cat /from-user"}
				- {name: late, service: {name: late}}
				- {name: daemon, run: "while echo tick; do sleep 0.1; done &"}
				- {name: leak, env: [{name: TOKEN, value: tr0ub4dor}], run: 'echo "visible $TOKEN" | tee /dev/stderr; exit 1'}`)
			d.Secrets = []string{"tr0ub4dor"}
			g := seeded(t, release, d, `#cloud-config
write_files:
- path: /etc/systemd/system/late.service
  content: |
    [Unit]
    After=cloud-final.service multi-user.target
    [Service]
    Type=oneshot
    RemainAfterExit=yes
    ExecStart=/bin/true
runcmd: [touch /from-user]
`)
			g.await(1).failed("visible [redacted]").states("succeeded succeeded succeeded failed")
			g.eventually("the runner's end", func() bool {
				return g.sh("systemctl list-units --plain --no-legend --state=active,deactivating 'sandbar-recipe-*'") == ""
			})
			ticks := len(g.log(2))
			g.eventually("more output from the daemon", func() bool { return len(g.log(2)) > ticks })

			public := g.console() + g.sh("journalctl --sync; journalctl -o export; cat /var/log/cloud-init*.log")
			if !strings.Contains(public, "Sandbar recipe") || strings.Contains(public, "tr0ub4dor") || strings.Contains(public, "visible") {
				t.Errorf("the console and the system's logs should show the runner and nothing of its steps:\n%s", public)
			}
			g.expect(`runuser -u debian -- grep -rls 'tr0ub[4]dor' /etc /run /var /tmp || true`, "")
		})
	}
}

func TestSecretsAreRedactedBeforeAnythingIsCut(t *testing.T) {
	g := bare(t)
	long := strings.Repeat("0123456789", 900)
	for name, c := range map[string]struct {
		secrets      []string
		output, want string
	}{
		"special characters": {[]string{`a.*[\n&'"$(x)`}, `<a.*[\n&'"$(x)> abc`, "<[redacted]> abc"},
		"overlapping":        {[]string{"abcd", "cdef", "bc"}, "-abcdef-", "-[redacted]-"},
		"overlapping itself": {[]string{"aba"}, "ababa!", "[redacted]!"},
		"a part of the mask": {[]string{"hunter2", "act"}, "hunter2", "[redacted]"},
		"coloured in part":   {[]string{"hunter2"}, "hun\x1b[1;31mter\x1b[m2\rdone\a", "[redacted]\ndone"},
		"after binary ones":  {[]string{"\x00", "\x01", "hunter2"}, "hunter2", "[redacted]"},
		"not ASCII":          {[]string{"pässwörd"}, "ü pässwörd", "ü [redacted]"},
		"where a line is cut": {[]string{"hunter2"}, strings.Repeat("x", 197) + "hunter2" + strings.Repeat("y", 500),
			strings.Repeat("x", 197) + "[re [...] " + strings.Repeat("y", 200)},
		"where the log is cut": {[]string{long + "!"}, strings.Repeat(long+"!", 3) + " end", "[redacted] end"},
	} {
		t.Run(name, func(t *testing.T) {
			g := g.in(t)
			d := g.next(`[{name: x, run: 'printf %s "$OUTPUT"; exit 1'}]`)
			d.Secrets, d.Runs[0].Env = c.secrets, []v1alpha1.EnvVar{{Name: "OUTPUT", Value: c.output}}
			if _, got, _ := strings.Cut(g.run(d).failed().Error, "\n"); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
