package conformance

import (
	"strings"
	"testing"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/recipe"
)

// gate is a step that counts its starts in /entered, and waits for /open.
const gate = `{name: gate, run: "echo >>/lines; wc -l </lines >/entered; until [ -e /open ]; do sleep 0.05; done"}`

func (g guest) expectJournal(accepted, number int64, state string) outcome {
	g.t.Helper()
	o := g.journal()
	if o.Accepted != accepted || o.Delivery != number || o.State != state {
		g.t.Fatalf("the journal says %+v, want %d accepted and %d %s", o.Recipe, accepted, number, state)
	}
	return o
}

func TestANewerDeliveryStartsWhenTheStepEnds(t *testing.T) {
	g := bare(t)
	with := func(word string) recipe.Delivery {
		return g.next(`[` + gate + `, {name: say, run: "echo ` + word + ` >>/said"}]`)
	}
	first, second, third := with("first"), with("second"), with("third")
	g.detach(first)
	g.awaitFile("/entered", "1")
	g.detach(first)
	g.expectJournal(1, 1, agent.StateRunning).states("running pending")
	g.detach(second)
	g.detach(third)
	g.expectJournal(3, 1, agent.StateRunning)
	g.sh("touch /open")
	g.await(3).ready("say")

	for _, args := range [][]string{nil, {"--detach"}} {
		if result := g.start(second, "sh", args...); result.ExitCode == 0 || !strings.Contains(result.Stderr, "already has a newer version of the recipe") {
			t.Errorf("an older delivery with %q gave %+v", args, result)
		}
	}
	g.detach(third)
	g.expectJournal(3, 3, agent.StateReady).ready("say")
	g.expect("cat /entered /said", "1\nthird")

	script := recipe.Render(with("cut"))
	g.exec(script[:len(script)-20], "sh", "-c", "cat >/cut.sh; sh /cut.sh")
	if result := g.exec(script, "sh"); !strings.Contains(result.Stderr, "save this script in a file") {
		t.Errorf("a script on stdin gave %+v", result)
	}
	g.expectJournal(3, 3, agent.StateReady)
}

func TestInterruptedStepsResumeWithoutRepeatingFinishedOnes(t *testing.T) {
	t.Parallel()
	for name, release := range releases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := seeded(t, release, delivery(t, 1, `[
				{name: file, file: {path: /count, content: ""}}, {name: count, run: "echo once >>/count"},
				`+gate+`, {name: last, run: "true"}]`), "")
			g.awaitFile("/entered", "1")
			check(t, g.Reset())
			g.awaitFile("/entered", "2")
			g.sh("systemd-run --quiet --no-block systemctl reboot")
			g.eventually("the step's third start", func() bool { return g.file("/entered") == "3\n" })
			g.expectJournal(1, 1, agent.StateRunning).states("succeeded succeeded running pending")
			g.sh("touch /open")
			g.await(1).ready("file", "count", "gate", "last")
			g.expect("cat /count /var/lib/grain/readiness/state", "once\nready")
		})
	}
}

func TestAStepThatKeepsRebootingFailsAndStaysFailed(t *testing.T) {
	g := bare(t)
	d := g.next(`[{name: loop, run: "echo >>/boots; reboot; sleep 7000"}]`)
	g.detach(d)
	g.await(1).failed(`step "loop" was interrupted by a restart 3 times`).states("failed")
	check(t, g.Reset())
	check(t, guests.WaitBooted(t.Context(), g))
	g.detach(d)
	g.expectJournal(1, 1, agent.StateFailed)
	g.expect("wc -l </boots; cat /var/lib/grain/readiness/state", "3\nfailed")
}

func TestARunnerThatIsEndedHasFailed(t *testing.T) {
	g := bare(t)
	for signal, want := range map[string]string{"KILL": "killed", "TERM": "stopped"} {
		g.sh("rm -f /lines /entered")
		g.detach(g.next("[" + gate + "]"))
		g.awaitFile("/entered", "1")
		g.sh("systemctl kill --kill-whom=main --signal=" + signal + " 'sandbar-recipe-*'")
		want = `the recipe's runner was ` + want + ` during step "gate"`
		g.await(*g.last).failed(want).states("failed")
		g.awaitFile("/var/lib/grain/readiness/error", want)
		g.awaitFile("/var/lib/grain/readiness/state", "failed")
		g.expect("pgrep -c -f 'sandbar-ste[p]' || true", "0")
	}
	g.sh("touch /open")
	g.apply("[" + gate + "]").ready("gate")
}

func TestAFullDiskIsAFailureThatSaysSo(t *testing.T) {
	t.Parallel()
	g := boot(t, setup.Debian12, guests.ContainerConfig{RootSize: 48 << 20, Files: map[string]guests.File{
		// On a full disk, journald would free space of its own.
		"/etc/systemd/journald.conf.d/volatile.conf": {Data: []byte("[Journal]\nStorage=volatile\n")},
	}})
	const clear = `[{name: clear, file: {path: /filler, state: Absent}}]`
	g.detach(g.next(`[{name: fill, run: "cat /dev/zero >/filler"}]`))
	g.await(*g.last).failed(`step "fill"`, "the disk is full")
	g.awaitFile("/var/lib/grain/readiness/state", "failed")
	g.apply(clear).ready("clear")

	g.apply(`[{name: quiet, run: "cat /dev/zero >/filler || true"}, {name: next, file: {path: /new, content: x}}]`).
		failed("the disk is full")
	g.expect("ls -A / | grep -c -e sandbar -e new || true", "0")

	// Not even the script fits.
	g.sh("cat /dev/zero >>/filler || true")
	big := g.next(`[{name: big, run: "# ` + strings.Repeat("x", 100<<10) + `"}]`)
	g.start(big, "sh", "--detach")
	g.await(big.Number).failed("the disk is full")
	g.sh("rm /filler")
	g.apply(clear).ready()
}

func TestARecipeWaitsForAnotherBootstrapOnlyOnce(t *testing.T) {
	g := bare(t)
	const state = "/var/lib/grain/readiness/state"
	g.sh("mkdir -p /var/lib/grain/readiness; echo Running >" + state)
	g.detach(g.next(`[{name: x, run: "test -e /prepared"}]`))
	for _, other := range []string{"failed", "running"} {
		g.eventually("a runner that waits", func() bool { return g.sh("pgrep -cxf 'sleep 0.5' || true") != "0" })
		g.expectJournal(1, 0, agent.StatePending)
		g.sh("echo " + other + " >" + state)
	}
	g.sh("touch /prepared; echo ' READY ' >" + state)
	g.await(1).ready("x")

	g.sh("grain-ready-report failed daemon gone")
	g.detach(g.next(`[{name: x, run: "false"}]`))
	g.await(2).failed()
	copied := delivery(t, 1, `[{name: x, run: "true"}]`)
	copied.Machine = "copy"
	g.detach(copied)
	g.await(1).ready("x")

	// Without runs, our own stamps go and another's stay.
	g.run(recipe.Delivery{Machine: "copy", Number: 2}).ready()
	g.expect("ls /var/lib/grain/readiness; grain-ready-report running", "")
	g.detach(recipe.Delivery{Machine: "copy", Number: 3})
	g.await(3).ready()
	g.expect("cat "+state, "running")
	copied.Number = 4
	g.detach(copied)
	g.await(4).states("succeeded")
}

func TestHostnameHostsAndKeysConverge(t *testing.T) {
	t.Parallel()
	for name, release := range releases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const usersOwn = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJ7Xq0kQ1c9b0Zr3m1Yw8m5mJ6Zq0kQ1c9b0Zr3m1Yw8m5mJ own"
			d := recipe.Delivery{Machine: machineName, Number: 1, SSHAuthorizedKeys: []v1alpha1.AuthorizedKey{aliceKey + "\n"}}
			d.Hosts = map[string]string{"db": "192.0.2.1", "gone": "192.0.2.2", "portless": ""}
			g := seeded(t, release, d, "#cloud-config\nmanage_etc_hosts: true\nssh_authorized_keys: ["+usersOwn+"]\n")
			const hosts = "getent -s files hosts db gone app portless | xargs"
			const keys = "sort /home/debian/.ssh/authorized_keys; grep -c alice /root/.ssh/authorized_keys || true"
			g.await(1).ready()
			g.expect(keys, usersOwn+"\n"+aliceKey+"\n1")
			g.expect(hosts, "192.0.2.1 db 192.0.2.2 gone")

			d.Hosts = map[string]string{"db": "192.0.2.3", "app": "2001:db8::4"}
			d.Number, d.Hostname, d.SSHAuthorizedKeys = 2, "claimed", []v1alpha1.AuthorizedKey{bobKey}
			g.detach(d)
			g.await(2).ready()
			const host = "hostname; getent hosts claimed | cut -d' ' -f1; test ! -e /var/lib/grain/readiness/state"
			g.expect(host, "claimed\n127.0.1.1")
			g.expect(hosts, "192.0.2.3 db 2001:db8::4 app")
			g.sh("echo 192.0.2.9 gone >>/etc/hosts") // it is gone again once cloud-init has rewritten the file
			check(t, g.Reset())
			check(t, guests.WaitBooted(t.Context(), g))
			g.expect(host, "claimed\n127.0.1.1")
			g.expect(hosts, "192.0.2.3 db 2001:db8::4 app")
			g.expect(keys, bobKey+"\n"+usersOwn+"\n0")

			others := g.sh("echo 192.0.2.9 db >>/etc/hosts; grep -v -e 192.0.2.3 -e 2001:db8::4 /etc/hosts")
			d.Number, d.SSHAuthorizedKeys, d.Hosts = 3, nil, map[string]string{}
			g.run(d).ready()
			g.expect("cat /etc/hosts; ! grep 192.0.2 /etc/cloud/templates/*", others)
			g.expect(keys, usersOwn+"\n0")
		})
	}
}
