package access

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"sandbar.dev/sandbar/agent"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// serve runs the routes as the agent does, and returns a client and a function that cuts its connections.
func serve(t testing.TB, mux *http.ServeMux) (*agent.Client, func()) {
	t.Helper()
	guest, host, err := agent.NewCredentials()
	must(t, err)
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.TLS, err = guest.TLSConfig()
	must(t, err)
	server.StartTLS()
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	client, err := agent.NewClient(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}, host)
	must(t, err)
	return client, server.CloseClientConnections
}

func connect(t testing.TB) (*agent.Client, func()) {
	t.Helper()
	mux := http.NewServeMux()
	Register(mux)
	return serve(t, mux)
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// screen is output that a test reads while it is written.
type screen struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *screen) await(t testing.TB, text string) {
	t.Helper()
	eventually(t, text, func() bool { return strings.Contains(s.String(), text) })
}

func TestCopyBothWays(t *testing.T) {
	t.Parallel()
	client, _ := connect(t)
	source, guest, back := filepath.Join(t.TempDir(), "tree"), t.TempDir(), t.TempDir()
	content := bytes.Repeat([]byte("\x00\xff\r\n"), 1<<20)
	must(t, os.Mkdir(source, 0o750), os.WriteFile(source+"/a & b", content, 0o751), os.Symlink("a & b", source+"/link"))

	var done, total int64
	progress := func(d, t int64) { done, total = d, t }
	must(t, client.Upload(t.Context(), agent.Copy{Local: source, Guest: guest, Progress: progress}))
	if done != 4<<20 || total != done {
		t.Errorf("the upload ended at %d of %d", done, total)
	}
	socket, err := net.Listen("unix", guest+"/tree/s")
	must(t, err)
	defer socket.Close()
	var skipped string
	done, total = 0, 0
	must(t, client.Download(t.Context(), agent.Copy{Local: back, Guest: guest + "/tree/.", Progress: progress, Skipped: func(name string) { skipped += name }}))
	if done != 4<<20 || total != done || skipped != "s" {
		t.Errorf("the download ended at %d of %d, and skipped %q", done, total, skipped)
	}

	got, readErr := os.ReadFile(back + "/link")
	info, statErr := os.Stat(back + "/a & b")
	link, linkErr := os.Readlink(back + "/link")
	must(t, readErr, statErr, linkErr)
	if !bytes.Equal(got, content) || info.Mode() != 0o751 || link != "a & b" {
		t.Errorf("got %d bytes with mode %v, and a link to %q", len(got), info.Mode(), link)
	}
}

func TestCopyNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	client, _ := connect(t)
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/big", make([]byte, 16<<20), 0o600))
	for want, err := range map[string]error{
		"/gone: no such file":            client.Download(t.Context(), agent.Copy{Guest: dir + "/gone", Local: dir}),
		"/lost: no such file":            client.Upload(t.Context(), agent.Copy{Local: dir + "/lost", Guest: dir}),
		"there is no directory " + dir:   client.Upload(t.Context(), agent.Copy{Local: dir + "/big", Guest: dir + "/a/b"}),
		`the guest has no user "nosuch"`: client.Upload(t.Context(), agent.Copy{Local: dir + "/big", Guest: dir, User: "nosuch"}),
		"neither a regular file nor":     client.Download(t.Context(), agent.Copy{Guest: os.DevNull, Local: dir}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALostConnectionLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	for _, upload := range []bool{true, false} {
		client, cut := connect(t)
		source, target := filepath.Join(t.TempDir(), "f"), t.TempDir()
		must(t, os.WriteFile(source, nil, 0o600), os.Truncate(source, 1<<30), os.WriteFile(target+"/f", []byte("old"), 0o600))
		progress := func(done, _ int64) {
			if done > 8<<20 {
				cut()
			}
		}
		var err error
		if upload {
			err = client.Upload(t.Context(), agent.Copy{Local: source, Guest: target, Progress: progress})
		} else {
			err = client.Download(t.Context(), agent.Copy{Guest: source, Local: target, Progress: progress})
		}
		if err == nil {
			t.Errorf("upload=%t: a cut copy succeeded", upload)
		}
		eventually(t, "the partial file to go", func() bool { entries, _ := os.ReadDir(target); return len(entries) == 1 })
		if content, _ := os.ReadFile(target + "/f"); string(content) != "old" {
			t.Errorf("upload=%t: the old file now has %d bytes", upload, len(content))
		}
	}
}

// forward returns both ends of a forwarded connection, and the result of Forward.
func forward(t *testing.T) (local, remote *net.TCPConn, result <-chan error) {
	t.Helper()
	client, _ := connect(t)
	listen := func() *net.TCPListener {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	front, server := listen(), listen()
	local, err := net.DialTCP("tcp", nil, front.Addr().(*net.TCPAddr))
	must(t, err)
	accepted, err := front.Accept()
	must(t, err)
	ended := make(chan error, 1)
	go func() { ended <- client.Forward(t.Context(), server.Addr().(*net.TCPAddr).Port, accepted) }()
	remote, err = server.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { local.Close(); remote.Close() })
	return local, remote, ended
}

func TestForwardLetsEitherSideFinishFirst(t *testing.T) {
	t.Parallel()
	message := bytes.Repeat([]byte("\x00\xff"), 3<<20)
	for _, localFirst := range []bool{true, false} {
		first, second, result := forward(t)
		if !localFirst {
			first, second = second, first
		}
		for _, ends := range [][2]*net.TCPConn{{first, second}, {second, first}} {
			go func() {
				_, _ = ends[0].Write(message)
				_ = ends[0].CloseWrite()
			}()
			if got, err := io.ReadAll(ends[1]); err != nil || !bytes.Equal(got, message) {
				t.Fatalf("localFirst=%t: %d bytes arrived: %v", localFirst, len(got), err)
			}
		}
		must(t, <-result)
	}
}

func TestForwardToAClosedPortSaysSo(t *testing.T) {
	t.Parallel()
	client, _ := connect(t)
	// The port of a connection's own end is ours, and has no listener.
	local, _, _ := forward(t)
	conn, _ := net.Pipe()
	err := client.Forward(t.Context(), local.LocalAddr().(*net.TCPAddr).Port, conn)
	if err == nil || !strings.Contains(err.Error(), "of the guest's loopback") {
		t.Fatalf("got %v", err)
	}
}

func BenchmarkDownload(b *testing.B) {
	client, _ := connect(b)
	source := filepath.Join(b.TempDir(), "f")
	must(b, os.WriteFile(source, make([]byte, 64<<20), 0o600))
	b.SetBytes(64 << 20)
	for b.Loop() {
		must(b, client.Download(b.Context(), agent.Copy{Guest: source, Local: source + ".copy"}))
	}
}
