package agent

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"sandbar.dev/sandbar/internal/frame"
)

// Forward joins conn to a TCP port on the guest's loopback until both directions have ended, and closes conn.
// When conn has a CloseWrite method, either side can finish sending and go on reading.
func (c *Client) Forward(ctx context.Context, port int, conn net.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	body, input := io.Pipe()
	defer body.Close()
	reply, err := c.open(ctx, http.MethodPost, "/v1/forward", url.Values{"port": {strconv.Itoa(port)}}, body)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	go func() {
		_, err := io.Copy(input, conn)
		input.CloseWithError(err)
	}()
	if _, err := io.Copy(conn, frame.NewReader(reply.Body, nil)); err != nil {
		return err
	}
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		return nil
	}
	_ = half.CloseWrite() // the peer may have closed already
	// The agent ends its reply once it has passed on all that conn sent.
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}
