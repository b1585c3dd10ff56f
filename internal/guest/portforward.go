package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	upgrade "k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
)

// portForwardProtocol is KubeVirt's websocket subprotocol, whose binary messages are the connection's bytes.
const portForwardProtocol = "plain.kubevirt.io"

type portForwardDialer struct {
	config *rest.Config
	server *url.URL
}

// NewPortForwardDialer reaches guests through the API server and KubeVirt's portforward subresource, so it works
// from outside the pod network. A refusal wraps the API server's status, for apierrors.IsForbidden and its kin.
func NewPortForwardDialer(config *rest.Config) (Dialer, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the client for KubeVirt's portforward: %w", err)
	}
	return &portForwardDialer{config: config, server: server}, nil
}

// Dial connects to a TCP port of the guest. The connection answers KubeVirt's pings only while it is being read, and
// KubeVirt closes it after a minute without an answer.
func (d *portForwardDialer) Dial(ctx context.Context, to Address, port int) (net.Conn, error) {
	socket, err := d.open(ctx, d.server.JoinPath("apis/subresources.kubevirt.io/v1/namespaces", to.Namespace,
		"virtualmachineinstances", to.Name, "portforward", strconv.Itoa(port), "tcp"))
	if failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		err = failure.Cause
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", portForwardCause(err, to, port), err)
	}
	conn := &messageConn{Conn: socket.NetConn(), socket: socket}
	socket.SetPingHandler(conn.pong)
	return conn, nil
}

// open uses client-go's websocket. coder/websocket sends in pieces of 4 KiB, which halves the speed of an upload.
func (d *portForwardDialer) open(ctx context.Context, target *url.URL) (*websocket.Conn, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	transport, holder, err := upgrade.RoundTripperFor(d.config) // good for one connection
	if err != nil {
		return nil, err
	}
	return upgrade.Negotiate(transport, holder, request, portForwardProtocol)
}

func portForwardCause(err error, to Address, port int) string {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("missing permission: get on virtualmachineinstances/portforward "+
			"(API group subresources.kubevirt.io) in namespace %s", to.Namespace)
	case apierrors.IsNotFound(err):
		return fmt.Sprintf("VM %s is not running", to.Name)
	case apierrors.IsBadRequest(err):
		return fmt.Sprintf("VM %s is not running or has no network interface yet", to.Name)
	case apierrors.IsConflict(err):
		return fmt.Sprintf("VM %s is paused", to.Name)
	case apierrors.IsInternalError(err):
		return fmt.Sprintf("KubeVirt could not connect to port %d of VM %s", port, to.Name)
	default:
		return fmt.Sprintf("ask KubeVirt to forward port %d of VM %s", port, to.Name)
	}
}

// messageConn is the stream of a websocket's messages. The embedded connection is the one beneath the socket.
type messageConn struct {
	net.Conn
	socket  *websocket.Conn
	message io.Reader
	writing sync.Mutex
	ponging atomic.Bool
}

// pong has no deadline. The default one is a second, and missing it behind a slow upload breaks the connection.
func (c *messageConn) pong(ping string) error {
	if c.ponging.CompareAndSwap(false, true) {
		go func() {
			defer c.ponging.Store(false)
			_ = c.socket.WriteControl(websocket.PongMessage, []byte(ping), time.Time{}) // the next write fails too
		}()
	}
	return nil
}

func (c *messageConn) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		if c.message == nil {
			_, c.message, err = c.socket.NextReader()
			// KubeVirt passes on the guest's end of the stream by closing, with no closing message.
			if websocket.IsCloseError(err, websocket.CloseNormalClosure, websocket.CloseGoingAway, websocket.CloseAbnormalClosure) {
				err = io.EOF
			}
		} else if n, err = c.message.Read(p); errors.Is(err, io.EOF) {
			c.message, err = nil, nil
		}
	}
	return n, err
}

func (c *messageConn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.socket.WriteMessage(websocket.BinaryMessage, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *messageConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetWriteDeadline sets both deadlines: the connection's ends a pending write, and the socket sets its own on each next one.
func (c *messageConn) SetWriteDeadline(t time.Time) error {
	err := c.Conn.SetWriteDeadline(t)
	c.writing.Lock()
	defer c.writing.Unlock()
	return errors.Join(err, c.socket.SetWriteDeadline(t))
}
