package conformance

import (
	"fmt"
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/recipe"
)

// countingUnit is a service that notes its configuration at each start, and that is started when that is done.
const countingUnit = `printf '%s\n' '[Service]' Type=oneshot RemainAfterExit=yes 'ExecStart=/bin/sh -c "cat /etc/app.conf >>/starts"' \
	'[Install]' WantedBy=multi-user.target >/etc/systemd/system/app.service`

func configuredApp(content, between string) string {
	return fmt.Sprintf(`[{name: conf, file: {path: /etc/app.conf, content: "%s\n"}}, %s {name: app, service: {name: app}}]`, content, between)
}

func TestAChangedFileRestartsItsServiceOnce(t *testing.T) {
	g := bare(t)
	g.sh(countingUnit)
	g.apply(configuredApp("1", "")).ready("conf", "app")
	g.apply(configuredApp("1", "")).ready()
	g.apply(configuredApp("2", "")).ready("conf", "app")
	g.apply(configuredApp("2", "")).ready()
	g.expect("cat /starts", "1\n2")

	// Owed across a failure.
	g.apply(configuredApp("3", `{name: broken, file: {path: /etc, content: ""}},`)).failed(`step "broken"`)
	g.apply(configuredApp("3", "")).ready("app")
	// Owed although the step that caused it has left the recipe.
	g.apply(configuredApp("4", `{name: broken, file: {path: /etc, content: ""}},`)).failed(`step "broken"`)
	g.apply(`[{name: app, service: {name: app}}]`).ready("app")
	// Owed although the service was not in the recipe at the time.
	g.apply(`[{name: conf, file: {path: /etc/app.conf, content: "5\n"}}]`).ready("conf")
	g.apply(configuredApp("5", "")).ready("app")
	g.expect("cat /starts", "1\n2\n3\n4\n5")

	// Owed across a reboot: one start by the boot, and one by the step.
	g.detach(g.next(configuredApp("6", `{name: reboot, reboot: {}}, {name: up, run: systemctl start app},`)))
	g.await(*g.last).ready("conf", "reboot", "up", "app")
	g.expect("tail -n 3 /starts", "5\n6\n6")
}

func TestWhatRunsAStepAgain(t *testing.T) {
	g := bare(t)
	recipeWith := func(a, b string) string {
		return fmt.Sprintf(`
			- {name: a, file: {path: /a, content: %q}}
			- {name: b, file: {path: /b, content: %q}}
			- {name: only-a, watch: [a], run: "true"}
			- {name: none, watch: [], run: "true"}
			- {name: creates, creates: /made, run: touch /made}
			- {name: unless, unless: test -e /enough, run: "true"}
			- {name: all, run: "true"}
			- {name: after, file: {path: /after, content: %[2]q}}`, a, b)
	}
	g.apply(recipeWith("1", "1")).ready("a", "b", "only-a", "none", "creates", "unless", "all", "after")
	g.apply(recipeWith("1", "1")).ready()
	g.apply(recipeWith("1", "2")).ready("b", "unless", "all", "after")
	g.sh("touch /enough")
	g.apply(recipeWith("2", "2")).ready("a", "only-a", "all").
		states("succeeded succeeded succeeded succeeded skipped skipped succeeded succeeded")
	g.sh("rm /enough")
	g.apply(recipeWith("2", "2")).ready()
	g.sh("echo drift >/b")
	g.apply(recipeWith("2", "2")).ready("b", "unless", "all")

	g.apply(`[{name: x, run: "true"}]`).ready("x")
	g.apply(`[{name: x, run: "true", message: new, timeout: 1m, retries: 2}]`).ready()
	g.apply(`[{name: x, run: "false"}]`).failed()
	g.apply(`[{name: x, run: "true"}]`).ready("x")
	g.apply(`[{name: x, run: "true", env: [{name: A, value: "1"}]}]`).ready("x")
	d := g.next(`[{name: x, run: "true"}]`)
	d.Runs[0].Env = []v1alpha1.EnvVar{{Name: "A", Value: "1"}}
	g.run(d).ready()
	d.Number, d.Runs[0].Since, d.Runs[0].Env[0].Value = d.Number+1, d.Number+1, "2"
	g.run(d).ready("x")
}

func TestHalfOfAStepsWorkDoesNotSatisfyItsGuard(t *testing.T) {
	g := bare(t)
	for _, guard := range []string{"creates: /made", "unless: test -e /made"} {
		step := func(guard, rest string) string { return `[{name: x, ` + guard + `, run: "touch /made; ` + rest + `"}]` }
		g.sh("rm -f /made")
		g.apply(step(guard, "exit 1")).failed()
		g.apply(step(guard, "exit 1")).failed()
		g.apply(step(guard, "true")).ready("x").states("succeeded")
		g.apply(step(guard, "exit 2")).ready().states("skipped")

		// A new guard is a way past a step that fails.
		g.sh("rm /made")
		g.apply(step(guard, "exit 3")).failed()
		g.apply(step("creates: /etc", "exit 3")).ready().states("skipped")
	}
	g.detach(g.next(`[` + strings.Replace(gate, "name: gate,", "name: gate, creates: /entered,", 1) + `]`))
	g.awaitFile("/entered", "1")
	check(t, g.Reset())
	g.awaitFile("/entered", "2")
}

func TestATemplatesRunIsPassedOverUntilItChanges(t *testing.T) {
	g := bare(t)
	template := func(since int64, content string) recipe.Run {
		return recipe.Run{Index: 0, Since: since, Steps: steps(t, `[{name: base, file: {path: /base, content: `+content+`}}]`)}
	}
	own := recipe.Run{Index: 1, Since: 2, Steps: steps(t, `[{name: base, run: "true"}, {name: alone, watch: [], run: "true"}]`)}
	deliver := func(machine string, number int64, runs ...recipe.Run) outcome {
		return g.run(recipe.Delivery{Machine: machine, Number: number, Runs: runs})
	}
	spare := deliver(machineName, 1, template(1, "one")).ready("base")
	g.sh("echo drift >/base")
	if warm := deliver(machineName, 2, template(1, "one"), own).ready("base", "base", "alone"); warm.Steps[0] != spare.Steps[0] {
		t.Errorf("the template's step shows as %+v, but ended as %+v", warm.Steps[0], spare.Steps[0])
	}
	g.expect("cat /base", "drift")

	// The Sandbox's run has not changed, but the template's marks reach it.
	deliver(machineName, 3, template(3, "two"), own).ready("base", "base")
	// Another machine's numbers mean nothing here, but the disk's memory of its steps does.
	g.sh("echo drift >/base")
	own.Since = 1
	deliver("copy", 2, template(1, "two"), own).ready("base", "base")
	g.expect("cat /base", "two")
	deliver("copy", 3, recipe.Run{Steps: steps(t, `[{name: base, run: exit 1}]`)}, own).failed(`template step "base"`)
}

func TestMemoryOutlastsTornLinesAndManyDeliveries(t *testing.T) {
	g := bare(t)
	const one, two = `{name: one, run: "true"}`, `{name: two, run: "true"}`
	g.apply("[" + one + "]").ready("one")
	g.sh(`cd /var/lib/sandbar/recipe; yes 'clock 1 .' | head -n 3000 >>memory; printf 'clock 0' >>memory`)
	g.apply("[" + one + "," + two + "]").ready("two")
	g.apply("[" + one + "," + two + "]").ready()
	g.expect("test $(wc -l </var/lib/sandbar/recipe/memory) -lt 20 && echo short", "short")
}
