package agent

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync/atomic"
)

// pollTransport carries the short GETs, of which a manager has one in flight for every guest at all times. It works in
// the caller's goroutine, where http.Transport would keep two more for each, and double what a guest costs in memory.
type pollTransport struct {
	dial DialFunc
	// config is nil for plain HTTP.
	config *tls.Config
	idle   atomic.Pointer[net.Conn]
}

// RoundTrip implements http.RoundTripper, for requests that have no body and are safe to repeat.
func (t *pollTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if conn := t.idle.Swap(nil); conn != nil {
		// The agent may have closed it since.
		if reply, err := t.exchange(*conn, request); err == nil || ctx.Err() != nil {
			return reply, err
		}
	}
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	return t.exchange(conn, request)
}

func (t *pollTransport) connect(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := t.dial(ctx)
	if err != nil || t.config == nil {
		return conn, err
	}
	// A goroutine of its own takes the handshake's large stack away with it.
	secure, shaken := tls.Client(conn, t.config), make(chan error)
	go func() { shaken <- secure.HandshakeContext(ctx) }()
	if err := <-shaken; err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

// exchange reads the whole reply, and keeps conn only if it is fit for another.
func (t *pollTransport) exchange(conn net.Conn, request *http.Request) (*http.Response, error) {
	stop := context.AfterFunc(request.Context(), func() { hangUp(conn) })
	reply, reusable, err := readReply(conn, request)
	if !stop() {
		return nil, request.Context().Err()
	}
	if !reusable || !t.idle.CompareAndSwap(nil, &conn) {
		hangUp(conn)
	}
	return reply, err
}

// hangUp skips TLS's farewell, which would wait for a guest that does not read.
func hangUp(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

func readReply(conn net.Conn, request *http.Request) (reply *http.Response, reusable bool, err error) {
	var text bytes.Buffer // given conn itself, Write would allocate 4 KiB for every poll
	if err := request.Write(&text); err != nil {
		return nil, false, err
	}
	if _, err := text.WriteTo(conn); err != nil {
		return nil, false, err
	}
	limited := &io.LimitedReader{R: conn, N: maxHeaders}
	buffered := bufio.NewReaderSize(limited, 256)
	if reply, err = http.ReadResponse(buffered, request); err != nil {
		return nil, false, err
	}
	limited.N = 2 * maxReply // room for the framing of chunks
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply+1))
	if err != nil {
		return nil, false, err
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, reply.StatusCode == http.StatusOK && !reply.Close && len(body) <= maxReply && buffered.Buffered() == 0, nil
}

func (t *pollTransport) closeIdle() {
	if conn := t.idle.Swap(nil); conn != nil {
		hangUp(*conn)
	}
}
