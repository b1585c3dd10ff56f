package guests

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sandbar.dev/sandbar/hack/setup"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func limit(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func bootContainer(t testing.TB, release setup.Release, config ContainerConfig) *Container {
	t.Helper()
	config.Dir, config.Root = t.TempDir(), must(setup.Root(t.Context(), release))(t)
	guest := must(StartContainer(limit(t), config))(t)
	t.Cleanup(guest.Kill)
	check(t, WaitBooted(limit(t), guest))
	return guest
}

func sh(t testing.TB, guest Guest, script string) string {
	t.Helper()
	result := must(guest.Exec(limit(t), nil, "sh", "-ec", script))(t)
	if result.ExitCode != 0 {
		t.Fatalf("%s: %+v", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func expect(t testing.TB, guest Guest, script, want string) {
	t.Helper()
	if got := sh(t, guest, script); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func eventually(t *testing.T, what string, met func() bool) {
	t.Helper()
	for ctx := limit(t); !met(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func expectSSH(t testing.TB, conn net.Conn) {
	t.Helper()
	defer conn.Close()
	if banner := must(bufio.NewReader(conn).ReadString('\n'))(t); !strings.HasPrefix(banner, "SSH-2.0") {
		t.Errorf("port 22 said %q", banner)
	}
}

func expectExec(t testing.TB, guest Guest) {
	t.Helper()
	got := must(guest.Exec(limit(t), strings.NewReader("in"), "sh", "-c", "cat; echo err >&2; exit 3"))(t)
	if want := (Result{Stdout: "in", Stderr: "err\n", ExitCode: 3}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := must(guest.Exec(limit(t), nil, "sh", "-c", "kill -9 $$"))(t); got.ExitCode != 137 {
		t.Errorf("a killed command gave %+v", got)
	}
}

var testSeed = &Seed{
	UserData: []byte("#cloud-config\nruncmd: ['echo ran >>/ran']\n"),
	MetaData: []byte("instance-id: one\nlocal-hostname: lab\n"),
}

func TestRootsAreLikeTheCloudImage(t *testing.T) {
	t.Parallel()
	for _, release := range []setup.Release{setup.Debian12, setup.Debian13} {
		t.Run(fmt.Sprint(release), func(t *testing.T) {
			t.Parallel()
			guest := bootContainer(t, release, ContainerConfig{Seed: testSeed})
			expect(t, guest, "cut -d. -f1 /etc/debian_version", fmt.Sprint(release))
			expect(t, guest, "cat /ran; hostname; cloud-init status", "ran\nlab\nstatus: done")
			expect(t, guest, "systemctl --failed --no-legend; ip route show default", "")
			expect(t, guest, "runuser -u debian -- sudo id -u", "0")
			expect(t, guest, "ls /etc/ssh/*_key", "/etc/ssh/ssh_host_ed25519_key")
			expect(t, guest, "! apt-get -qs install jq >&2 && { apt-get update && apt-get -y install jq; } >&2 && jq -n 1+1", "2")
			expectSSH(t, must(guest.Dial(limit(t), 22))(t))
		})
	}
}

func TestContainerRunsCommandsOnItsFiles(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	guest := bootContainer(t, setup.Debian12, ContainerConfig{
		Files:    map[string]File{"/bin/greet": {Data: []byte("#!/bin/sh\necho hello\n"), Mode: 0o755}},
		Binds:    map[string]string{"/mnt/shared": shared},
		RootSize: 16 << 20,
	})
	expectExec(t, guest)
	expect(t, guest, "greet | tee /mnt/shared/out; test ! -e /var/lib/cloud/instance", "hello")
	if got := string(must(os.ReadFile(filepath.Join(shared, "out")))(t)); got != "hello\n" {
		t.Errorf("the bound directory holds %q", got)
	}
	expect(t, guest, "head -c 17M /dev/zero 2>&1 >/big | grep -o 'No space left'", "No space left")
}

func TestContainerIsReachedAtItsAddressOnly(t *testing.T) {
	t.Parallel()
	guest := bootContainer(t, setup.Debian12, ContainerConfig{})
	sh(t, guest, `systemd-run --socket-property=ListenStream=127.0.0.1:7001 true
		systemd-run systemd-socket-activate --listen=7002 --accept --inetd cat
		until ss -ltn | grep -q :7002; do sleep 0.1; done; ss -ltn | grep -q :7001`)
	if _, err := guest.Dial(limit(t), 7001); err == nil {
		t.Error("reached a listener on the guest's loopback")
	}
	pid := os.Getpid()
	address := netip.AddrFrom4([4]byte{127, 128 | byte(pid>>16), byte(pid >> 8), byte(pid)})
	check(t, Forward(guest, address, 7002))
	target := net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 7002))
	conn := must(net.DialTCP("tcp", nil, target))(t)
	defer conn.Close()

	check(t, guest.Pause())
	must(conn.Write([]byte("echo")))(t)
	check(t, errors.Join(conn.CloseWrite(), conn.SetReadDeadline(time.Now().Add(300*time.Millisecond))))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a paused guest answered: %v", err)
	}
	check(t, errors.Join(guest.Resume(), conn.SetReadDeadline(time.Time{})))
	if got := string(must(io.ReadAll(conn))(t)); got != "echo" {
		t.Errorf("read %q after resuming", got)
	}

	guest.Kill()
	eventually(t, "the forwarded port is free", func() bool {
		listener, err := net.ListenTCP("tcp", target)
		return err == nil && listener.Close() == nil
	})
	if _, err := guest.Dial(limit(t), 7002); !errors.Is(err, ErrEnded) {
		t.Errorf("dialling a killed guest gave %v", err)
	}
}

func TestContainerKeepsItsRoot(t *testing.T) {
	t.Parallel()
	config := ContainerConfig{KeepRoot: t.TempDir()}
	guest := bootContainer(t, setup.Debian13, config)
	const bootID = "/proc/sys/kernel/random/boot_id"
	first := sh(t, guest, "cat "+bootID+" | tee /boots")
	must(guest.Exec(limit(t), nil, "sh", "-c", "systemctl reboot; sleep 7000"))(t) // a command in flight must not hold it up
	eventually(t, "the guest has rebooted", func() bool {
		result := must(guest.Exec(limit(t), nil, "cat", bootID))(t)
		return result.ExitCode == 0 && strings.TrimSpace(result.Stdout) != first
	})
	sh(t, guest, "cat "+bootID+" >>/boots")
	check(t, guest.Reset())
	check(t, WaitBooted(limit(t), guest))
	sh(t, guest, "cat "+bootID+" >>/boots")
	sh(t, guest, "systemd-run -p Type=oneshot -p RemainAfterExit=yes -p ExecStop='/bin/touch /stopped' true")
	check(t, guest.Shutdown(limit(t)))
	if code := guest.ExitCode(); code != 0 {
		t.Errorf("powering off gave exit code %d", code)
	}
	expect(t, bootContainer(t, setup.Debian13, config), "sort -u /boots | wc -l; ls /stopped", "3\n/stopped")
}

func TestContainerSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "no-such-root")
	_, err := StartContainer(limit(t), ContainerConfig{Dir: t.TempDir(), Root: missing})
	if !errors.Is(err, ErrEnded) || !strings.Contains(err.Error(), missing) {
		t.Errorf("got %v", err)
	}
}

func TestContainerEndsWithAKilledOwner(t *testing.T) {
	t.Parallel()
	if dir := os.Getenv("GUEST_OWNER_DIR"); dir != "" {
		guest := must(StartContainer(limit(t), ContainerConfig{Dir: dir, Root: must(setup.Root(t.Context(), setup.Debian12))(t)}))(t)
		check(t, guest.Pause())
		fmt.Println("cgroup", guest.cgroup)
		<-guest.Done()
		return
	}
	dir := t.TempDir()
	owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "GUEST_OWNER_DIR="+dir)
	output := must(owner.StdoutPipe())(t)
	check(t, owner.Start())
	var cgroup string
	must(fmt.Fscanf(output, "cgroup %s", &cgroup))(t)
	if len(processesIn(cgroup)) == 0 {
		t.Fatalf("nothing runs in %s", cgroup)
	}
	check(t, owner.Process.Kill())
	_ = owner.Wait()
	// The kernel removes only a cgroup with no process, and the guest's namespaces go with its last one.
	eventually(t, "the cgroup is gone", func() bool {
		_, err := os.Stat(cgroup)
		return errors.Is(err, os.ErrNotExist)
	})
	if mounts := must(os.ReadFile("/proc/self/mounts"))(t); strings.Contains(string(mounts), dir) {
		t.Errorf("mounts are left:\n%s", mounts)
	}
}

func BenchmarkContainerBoot(b *testing.B) {
	for name, seed := range map[string]*Seed{"bare": nil, "cloud-init": testSeed} {
		for _, release := range []setup.Release{setup.Debian12, setup.Debian13} {
			b.Run(fmt.Sprint(name, "/", release), func(b *testing.B) {
				for b.Loop() {
					bootContainer(b, release, ContainerConfig{Seed: seed}).Kill()
				}
			})
		}
	}
}
