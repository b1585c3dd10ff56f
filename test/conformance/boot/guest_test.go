// Package boot tests the user-data document, and the boothook in it, under real cloud-init.
package boot

import (
	"cmp"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/cloudinit"
	"sandbar.dev/sandbar/internal/recipe"
)

const patience = 3 * time.Minute

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onBothReleases(t *testing.T, test func(*testing.T, setup.Release)) {
	for name, release := range map[string]setup.Release{"cloud-init 22.4": setup.Debian12, "cloud-init 25.1": setup.Debian13} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

// compose takes user-data as its author wrote it.
func compose(t *testing.T, in cloudinit.Input) []byte {
	t.Helper()
	var err error
	in.Machine = cmp.Or(in.Machine, "lab")
	in.TemplateUserData, err = cloudinit.Clean(in.TemplateUserData)
	check(t, err)
	in.UserData, err = cloudinit.Clean(in.UserData)
	check(t, err)
	doc, err := cloudinit.Compose(in, cloudinit.DefaultLimit)
	check(t, err)
	return doc
}

// noteInOrder is a recipe that adds a line to /order.
func noteInOrder() []byte {
	step := recipe.Step{Step: v1alpha1.Step{Name: "note", Run: "echo recipe >>/order"}}
	return recipe.Render(recipe.Delivery{Machine: "lab", Number: 1, ReadyName: "lab", Runs: []recipe.Run{{Index: 1, Steps: []recipe.Step{step}}}})
}

type guest struct {
	*guests.Container
	t *testing.T
}

// boot returns when cloud-init has ended.
func boot(t *testing.T, release setup.Release, in cloudinit.Input, config guests.ContainerConfig) guest {
	t.Helper()
	config.Seed = &guests.Seed{UserData: compose(t, in), MetaData: []byte("instance-id: id-" + cmp.Or(in.Machine, "lab") + "\n")}
	return start(t, release, config)
}

func start(t *testing.T, release setup.Release, config guests.ContainerConfig) guest {
	t.Helper()
	var err error
	if config.Root == "" {
		config.Root, err = setup.Root(t.Context(), release)
		check(t, err)
	}
	config.Dir = t.TempDir()
	container, err := guests.StartContainer(t.Context(), config)
	check(t, err)
	g := guest{container, t}
	t.Cleanup(func() {
		g.Kill()
		if console, _ := os.ReadFile(g.ConsoleLog()); t.Failed() {
			t.Logf("the console ended with:\n%s", console[max(0, len(console)-5000):])
		}
	})
	g.waitBooted()
	return g
}

func (g guest) context() context.Context {
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	g.t.Cleanup(cancel)
	return ctx
}

func (g guest) waitBooted() {
	g.t.Helper()
	check(g.t, guests.WaitBooted(g.context(), g))
}

func (g guest) powerCycle() {
	g.t.Helper()
	check(g.t, g.Reset())
	g.waitBooted()
}

// sh runs a script that must succeed.
func (g guest) sh(script string, args ...string) string {
	g.t.Helper()
	result, err := g.Exec(g.context(), nil, append([]string{"sh", "-ec", script, "sh"}, args...)...)
	check(g.t, err)
	if result.ExitCode != 0 {
		g.t.Fatalf("%s: exit status %d\n%s%s", script, result.ExitCode, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// expect compares a script's output, word by word.
func (g guest) expect(script, want string, args ...string) {
	g.t.Helper()
	if got := strings.Join(strings.Fields(g.sh(script, args...)), " "); got != want {
		g.t.Errorf("%s:\n got %s\nwant %s", script, got, want)
	}
}

func (g guest) await(condition string) {
	g.t.Helper()
	g.sh("until " + condition + "; do sleep 0.1; done 2>/dev/null")
}

func (g guest) awaitRecipe() {
	g.t.Helper()
	g.await("grep -qxE 'ready|failed' /var/lib/grain/readiness/state")
	g.expect("cat /var/lib/grain/readiness/state /var/lib/grain/readiness/error 2>/dev/null || :", "ready")
}
