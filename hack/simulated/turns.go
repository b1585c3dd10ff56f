package simulated

import (
	"context"
	"net"
	"sync"
)

// takingTurns holds either a listening socket or one connection, never both.
type takingTurns struct {
	net.Listener // the first socket
	ctx          context.Context
	// hungUp is closed when the last connection has been.
	hungUp chan struct{}
}

func (t *takingTurns) Accept() (net.Conn, error) {
	socket := t.Listener
	if t.hungUp != nil {
		select {
		case <-t.hungUp:
		case <-t.ctx.Done():
			return nil, net.ErrClosed
		}
		var err error
		if socket, err = net.Listen("tcp", t.Addr().String()); err != nil {
			return nil, err
		}
	}
	defer socket.Close()
	defer context.AfterFunc(t.ctx, func() { _ = socket.Close() })()
	accepted, err := socket.Accept()
	if err != nil {
		return nil, err
	}
	hungUp := make(chan struct{})
	t.hungUp = hungUp
	return turn{accepted, sync.OnceFunc(func() { close(hungUp) })}, nil
}

type turn struct {
	net.Conn
	end func()
}

func (t turn) Close() error {
	defer t.end()
	return t.Conn.Close()
}
