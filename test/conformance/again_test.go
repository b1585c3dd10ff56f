package conformance

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/cloudinit"
)

var (
	editSeed = flag.Uint64("seed", 1, "the seed of TestReadyMeansThatEachStepHasActed")
	editOps  = flag.Int("operations", 30, "how many operations it makes")
)

func TestAStepThatReturnsRunsAgain(t *testing.T) {
	g := bare(t)
	const install, upgrade = `{name: install, run: echo 1 >/version}`, `{name: upgrade, run: echo 2 >/version}`
	g.apply("[" + install + "]").ready("install")
	g.apply("[" + upgrade + "]").ready("upgrade")
	g.apply("[" + install + "]").ready("install")
	g.expect("cat /version", "1")
	g.apply("[" + install + "]").ready()
	g.apply("[" + install + "," + upgrade + "]").ready("upgrade")

	t.Log("a recipe that fails, or has no step, was applied all the same")
	g.apply(`[{name: broken, run: "false"}]`).failed("broken")
	g.apply("[" + install + "]").ready("install")
	g.apply("[]").ready()
	g.apply("[" + install + "]").ready("install")
}

func TestAStepThatEndsInARebootRunsOnce(t *testing.T) {
	g := bare(t)
	for round, command := range []string{"reboot", "systemctl reboot", "shutdown -r now"} {
		before := g.sh("cat /proc/sys/kernel/random/boot_id")
		g.detach(g.next(`[{name: update, run: "echo >>/runs; ` + command + `"}]`))
		g.await(*g.last).ready("update")
		if g.sh("cat /proc/sys/kernel/random/boot_id") == before {
			t.Fatalf("%s: ready before the reboot", command)
		}
		g.expect("wc -l </runs", fmt.Sprint(round+1))
	}
}

// Each of these waits out the 30 s that a try is given, so they wait together.
func TestAnEditEndsOnlyATryThatItOutdates(t *testing.T) {
	t.Parallel()
	const holdsLock = `[{name: gate, run: "exec 3>/var/lib/dpkg/lock-frontend; echo 1 >/entered; until [ -e /open ]; do sleep 1; done"}]`
	const hangs, corrected = `[{name: gate, run: "echo 1 >/entered; until [ -e /open ]; do sleep 1; done"}]`, `[{name: gate, run: "true"}]`
	begin := func(first string) guest {
		g := boot(t, setup.Debian12, guests.ContainerConfig{})
		g.sh("useradd --create-home debian")
		g.detach(g.next(first))
		g.awaitFile("/entered", "1")
		return g
	}
	keyed, locked, hung := begin(hangs), begin(holdsLock), begin(hangs)
	withKey := keyed.next(hangs)
	withKey.SSHAuthorizedKeys = []v1alpha1.AuthorizedKey{aliceKey}
	keyed.detach(withKey)
	locked.detach(locked.next(corrected))
	hung.sh("sleep 3") // so that the others are overdue when this one ends
	hung.detach(hung.next(corrected))

	hung.await(2).ready("gate")
	hung.expect("pgrep -cf 'sandbar-ste[p]' || true", "0")
	for _, g := range []guest{keyed, locked} {
		g.expectJournal(2, 1, agent.StateRunning)
		g.sh("touch /open")
	}
	keyed.await(2).ready()
	locked.await(2).ready("gate")
}

func TestDeletingTheRecipesDirectoryBlocksNoEdit(t *testing.T) {
	g := bare(t)
	g.detach(g.next(`[{name: first, run: "true"}]`))
	g.await(1).ready("first")
	g.sh("rm -r /var/lib/sandbar/recipe")
	g.detach(g.next(`[{name: second, run: "false"}]`))
	g.await(2).failed(`step "second"`)
	g.sh("rm -r /var/lib/sandbar/recipe")
	g.detach(g.next(`[{name: third, run: "true"}]`))
	g.await(3).ready("third")
}

// Steps write to the root or to one of two volumes. The model knows which must run, and no other may.
func TestReadyMeansThatEachStepHasActed(t *testing.T) {
	t.Parallel()
	d := newDisks(t)
	var volumes []cloudinit.Volume
	for _, name := range []string{"a", "b"} {
		d.attach("sbx-"+name, "")
		volumes = append(volumes, cloudinit.Volume{Name: name, Serial: "sbx-" + name, MountPath: "/" + name})
	}
	g := boot(t, setup.Debian12, guests.ContainerConfig{Devices: d.devices})
	mount := func() { g.runBoothook(cloudinit.Input{Machine: machineName, Volumes: volumes}) }
	mount()

	random := rand.New(rand.NewPCG(*editSeed, 0))
	places := []string{"srv", "a", "b"}
	// A recipe has the version of each step, or 0 where it lacks the step. done is the same for what has acted.
	var current, done [6]int
	history := [][6]int{current}
	for op := range *editOps {
		edited := true
		switch choice := random.IntN(15); {
		case choice < 7:
			current[random.IntN(len(current))] = random.IntN(3)
			current[random.IntN(len(current))] = 1 + random.IntN(2)
		case choice < 10:
			current = history[random.IntN(len(history))]
		case choice < 11:
			check(t, g.Reset())
			check(t, guests.WaitBooted(t.Context(), g))
			mount()
		default:
			lost := 1 + random.IntN(2)
			g.sh(fmt.Sprintf("umount /%s; dd if=/dev/zero of=%ssbx-%[1]s bs=1M count=32 conv=fsync", places[lost], byID))
			mount()
			done[lost], done[lost+len(places)] = 0, 0
			edited = op == 0
		}
		history = append(history, current)
		var texts, mustRun []string
		for i, version := range current {
			if version > 0 {
				texts = append(texts, fmt.Sprintf(`{name: s%d, run: "echo %d >/%s/s%[1]d"}`, i, version, places[i%len(places)]))
			}
			if version > 0 && (version != done[i] || len(mustRun) > 0) { // a step that acts triggers the later ones
				mustRun = append(mustRun, fmt.Sprint("s", i))
			}
		}
		t.Log(op, current, "has acted:", done)
		if edited {
			*g.last++
		} else if len(mustRun) > 0 && g.journal().State == agent.StateReady {
			t.Fatal("the journal still says ready after the loss of a volume")
		}
		// After the loss of a volume, the manager sends the same delivery again.
		g.detach(delivery(t, *g.last, "["+strings.Join(texts, ",")+"]"))
		g.await(*g.last).ready(mustRun...)
		done = current
		for i, version := range current {
			if path := fmt.Sprintf("/%s/s%d", places[i%len(places)], i); version > 0 && g.file(path) != fmt.Sprintln(version) {
				t.Fatalf("ready, but %s holds %q and not %d", path, g.file(path), version)
			}
		}
	}
}

func TestAUsersServicesAreInReachOfRunAs(t *testing.T) {
	g := bare(t)
	g.apply(`[{name: account, user: {name: dev}},
		{name: linger, run: "loginctl enable-linger dev; systemctl start user@$(id -u dev)"},
		{name: unit, runAs: dev, run: systemctl --user daemon-reload}]`).ready("account", "linger", "unit")
}

// A container has no memory of its own to run out of, so the steps move the kernel's counter. test/e2e has a VM do it.
func TestOnlyTheStepInWhichTheKernelKilledSaysSo(t *testing.T) {
	g := bare(t)
	g.sh("echo oom_kill 0 >/counters; mount --bind /counters /proc/vmstat")
	const said = "killed a process for lack of memory"
	g.apply(`[{name: build, run: "echo oom_kill 1 >/counters; kill -KILL $$"}]`).failed(`step "build" failed with exit code 137`, said)
	o := g.apply(`[{name: survivor, run: "echo oom_kill 2 >/counters"}, {name: other, file: {path: /proc/no, content: x}}]`).failed(`"other"`)
	if strings.Contains(o.Error, said) {
		t.Error(o.Error)
	}
}

func TestASoftRebootResumesTheRecipe(t *testing.T) {
	t.Parallel()
	g := boot(t, setup.Debian13, guests.ContainerConfig{})
	g.detach(g.next(`[{name: a, run: "echo >>/runs; systemctl soft-reboot"}, {name: b, run: "true"}]`))
	g.await(1).ready("a", "b")
	g.expect("wc -l </runs", "1")
}
