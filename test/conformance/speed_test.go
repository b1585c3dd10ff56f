package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/recipe"
)

// manySteps is a recipe of the greatest length: 32 files, 16 scripts, and 4 each of directories, users, packages and
// services.
func manySteps() (text string) {
	for i := range 64 {
		kind := `file: {path: /srv/N, content: "N", owner: daemon, mode: "0640"}`
		switch i % 16 {
		case 0, 1, 2, 3:
			kind = `run: "true"`
		case 4:
			kind = `file: {path: /srv/N, state: Directory}`
		case 5:
			kind = `user: {name: userN, groups: [adm], sudo: true, sshAuthorizedKeys: ["` + aliceKey + `"]}`
		case 6:
			kind = `packages: [curl, sudo]`
		case 7:
			kind = `service: {name: appN, command: sleep infinity}`
		}
		text += strings.ReplaceAll("- {name: stepN, "+kind+"}\n", "N,", fmt.Sprint(i, ","))
	}
	return text
}

// countProcesses reports how many processes the guest has started, which is what costs time in an emulated VM.
func (g guest) countProcesses(b *testing.B) (report func()) {
	lastPid := func() float64 {
		pid, err := strconv.ParseFloat(g.sh("echo $$"), 64)
		check(b, err)
		return pid
	}
	before := lastPid()
	return func() { b.ReportMetric((lastPid()-before)/float64(b.N), "processes/op") }
}

func BenchmarkSecondPassOver64Steps(b *testing.B) {
	g := boot(b, setup.Debian12, guests.ContainerConfig{})
	d := g.next(manySteps())
	g.run(d)
	defer g.countProcesses(b)()
	for b.Loop() {
		g.run(d).ready()
	}
}

// From handing the script over to a ready journal, with a finished template, a host name, a key and one step.
func BenchmarkWarmStart(b *testing.B) {
	template := recipe.Run{Since: 1, Steps: steps(b, manySteps())}
	g := seeded(b, setup.Debian12, recipe.Delivery{Machine: machineName, Number: 1, Runs: []recipe.Run{template}}, "")
	g.await(1)
	defer g.countProcesses(b)()
	for b.Loop() {
		d := g.next(fmt.Sprintf(`[{name: own, run: "echo %d"}]`, *g.last))
		d.Runs, d.Hostname = append([]recipe.Run{template}, d.Runs...), fmt.Sprint("claim-", d.Number)
		d.SSHAuthorizedKeys = []v1alpha1.AuthorizedKey{v1alpha1.AuthorizedKey(fmt.Sprint(bobKey, d.Number))}
		g.detach(d)
		if o := g.await(d.Number); o.Error != "" {
			b.Fatal(o.Error)
		}
	}
}
