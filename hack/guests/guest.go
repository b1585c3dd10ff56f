// Package guests boots Debian guests on this machine, as containers or under QEMU. A guest ends when the process
// that started it does, however that ends, and leaves nothing behind but the files in its directory.
package guests

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"sandbar.dev/sandbar/hack/internal/proc"
)

// Address is every guest's own address, on a network that only it is on.
const Address = "10.0.2.15"

// ErrEnded is returned for work on a guest that has powered off or was killed.
var ErrEnded = errors.New("the guest has ended")

// Guest is a running machine. It lasts through reboots.
type Guest interface {
	// Dial connects to a TCP port at Address, so it does not reach what listens on the guest's loopback only.
	Dial(ctx context.Context, port int) (net.Conn, error)
	// Exec runs a command as root, once the guest is up far enough. stdin may be nil. A command that fails is no error.
	Exec(ctx context.Context, stdin io.Reader, argv ...string) (Result, error)
	// Pause stops all that runs in the guest until Resume.
	Pause() error
	Resume() error
	// Reset boots the guest again from the same root, without shutting it down.
	Reset() error
	// Shutdown asks the guest to power off, and waits. The guest runs on if ctx ends first.
	Shutdown(ctx context.Context) error
	// Kill pulls the plug and waits. It may be called at any time, and again.
	Kill()
	// Done is closed when the guest has ended.
	Done() <-chan struct{}
	// ExitCode waits for the guest to end. It is 0 if the guest powered off, and may be after Kill.
	ExitCode() int
	// Pid is a process on this machine that lasts as long as the guest.
	Pid() int
	// ConsoleLog is the path of the file that receives the console's output.
	ConsoleLog() string
}

// Result is how a command ended. A signal gives 128 plus its number.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Seed is what cloud-init's NoCloud datasource reads.
type Seed struct {
	UserData      []byte
	MetaData      []byte // default: a fixed instance-id
	NetworkConfig []byte // optional
}

func (s *Seed) files() map[string][]byte {
	files := map[string][]byte{"user-data": s.UserData, "meta-data": s.MetaData}
	if len(s.MetaData) == 0 {
		files["meta-data"] = []byte("instance-id: guest\nlocal-hostname: guest\n")
	}
	if len(s.NetworkConfig) > 0 {
		files["network-config"] = s.NetworkConfig
	}
	return files
}

// WaitBooted waits until systemd has run all of the boot, cloud-init included, whether or not all of it succeeded.
func WaitBooted(ctx context.Context, guest Guest) error {
	return poll(ctx, guest, "booting", 100*time.Millisecond, func() bool {
		result, _ := guest.Exec(ctx, nil, "systemctl", "is-system-running", "--wait") // fails early in a boot
		state := strings.TrimSpace(result.Stdout)
		return state == "running" || state == "degraded"
	})
}

// Forward passes connections to TCP ports of a loopback address on to the guest, until the guest ends.
func Forward(guest Guest, address netip.Addr, ports ...int) error {
	if !address.IsLoopback() {
		return fmt.Errorf("forwarding from %s: not a loopback address", address)
	}
	ctx, cancel := context.WithCancel(context.Background())
	for _, port := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: address.AsSlice(), Port: port})
		if err != nil {
			cancel()
			return err
		}
		go serve(ctx, listener, func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) { return guest.Dial(ctx, port) })
	}
	go func() {
		<-guest.Done()
		cancel()
	}()
	return nil
}

// dialer gives the other side of a connection that was made to an address.
type dialer = func(ctx context.Context, to netip.AddrPort) (net.Conn, error)

// serve relays a listener's connections, and closes them and it when ctx ends.
func serve(ctx context.Context, listener *net.TCPListener, dial dialer) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			return
		}
		go relay(ctx, client, dial)
	}
}

func relay(ctx context.Context, client *net.TCPConn, dial dialer) {
	defer client.Close()
	server, err := dial(ctx, client.LocalAddr().(*net.TCPAddr).AddrPort())
	if err != nil {
		_ = client.SetLinger(0) // a reset is the nearest thing to a refusal
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		copyAndEnd(server, client)
	}()
	copyAndEnd(client, server)
	<-sent
}

func copyAndEnd(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if tcp, ok := to.(*net.TCPConn); ok && err == nil {
		_ = tcp.CloseWrite()
		return
	}
	_ = to.Close()
}

// poll waits for a condition, and quotes the console if the guest or ctx ends first.
func poll(ctx context.Context, guest Guest, doing string, interval time.Duration, met func() bool) error {
	for !met() {
		var cause error
		select {
		case <-time.After(interval):
			continue
		case <-guest.Done():
			cause = ErrEnded
		case <-ctx.Done():
			cause = ctx.Err()
		}
		return fmt.Errorf("%s: %w; the console ends:\n%s", doing, cause, proc.Tail(guest.ConsoleLog(), 15))
	}
	return nil
}

// shutDown repeats a request to power off, since a guest that is still booting does not hear it.
func shutDown(ctx context.Context, guest Guest, request func()) error {
	err := poll(ctx, guest, "shutting down", 2*time.Second, func() bool {
		request()
		return false
	})
	if errors.Is(err, ErrEnded) {
		return nil
	}
	return err
}
