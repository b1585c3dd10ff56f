package guests

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// qmp speaks the JSON protocol of QEMU's monitor and of its guest agent.
type qmp struct {
	socket  *os.File
	lastID  atomic.Int64
	waiting sync.Map // id -> chan qmpReply
	closed  chan struct{}
}

type qmpReply struct {
	ID     int64
	Return json.RawMessage
	Error  *struct{ Desc string }
}

// newQMP also returns the socket's other end, for QEMU. The client ends when every copy of that is closed.
func newQMP() (*qmp, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	q := &qmp{socket: os.NewFile(uintptr(fds[0]), "qmp"), closed: make(chan struct{})}
	go q.receive()
	return q, os.NewFile(uintptr(fds[1]), "qmp"), nil
}

func (q *qmp) receive() {
	defer close(q.closed)
	defer q.socket.Close()
	lines := bufio.NewScanner(q.socket)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		var reply qmpReply
		if json.Unmarshal(lines.Bytes(), &reply) != nil {
			continue // cut short by a reset
		}
		if caller, ok := q.waiting.LoadAndDelete(reply.ID); ok {
			caller.(chan qmpReply) <- reply
		}
	}
}

// call runs a command. arguments and result may be nil.
func (q *qmp) call(ctx context.Context, command string, arguments map[string]any, result any) error {
	id, replies := q.lastID.Add(1), make(chan qmpReply, 1)
	q.waiting.Store(id, replies)
	defer q.waiting.Delete(id)
	request, err := json.Marshal(struct {
		ID        int64          `json:"id"`
		Execute   string         `json:"execute"`
		Arguments map[string]any `json:"arguments,omitempty"`
	}{id, command, arguments})
	if err != nil {
		return err
	}
	go q.socket.Write(append(request, '\n')) //nolint:errcheck // blocks while the guest does not read; closed reports failure
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-q.closed:
		return ErrEnded
	case reply := <-replies:
		if reply.Error != nil {
			return fmt.Errorf("%s: %s", command, reply.Error.Desc)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(reply.Return, result)
	}
}
