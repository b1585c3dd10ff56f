package guests

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Gateway answers a container guest's TCP connections to a range of addresses. It is a listener in a network namespace
// at the other end of the guest's cable, so it shares no port or firewall with the guest, and it forwards no packet.
type Gateway struct {
	Range netip.Prefix
	// Dial gives the other side of each connection. An error resets the connection.
	Dial func(ctx context.Context, to netip.AddrPort) (net.Conn, error)
}

// open returns the gateway's network namespace, and serves in it until ctx ends.
func (g *Gateway) open(ctx context.Context) (namespace *os.File, err error) {
	err = visitNetwork(func(*os.File) error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		if namespace, err = os.Open(threadNetwork); err != nil {
			return err
		}
		var config net.ListenConfig
		config.SetMultipathTCP(false) // a socket map takes only plain TCP
		listener, err := config.Listen(ctx, "tcp4", ":0")
		if err != nil {
			return err
		}
		go serve(ctx, listener.(*net.TCPListener), g.Dial)
		return takeEveryPort(ctx, listener.(*net.TCPListener), namespace)
	})
	return namespace, err
}

// takeEveryPort hands all of a namespace's connections to one listener until ctx ends. A BPF sk_lookup program does
// that with nothing installed, and leaves each connection the address that was dialled.
func takeEveryPort(ctx context.Context, listener *net.TCPListener, namespace *os.File) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	var socket uint64
	err = raw.Control(func(fd uintptr) { socket = uint64(fd) })
	// After a failure, each further call does nothing and returns no descriptor. The layouts are those of linux/bpf.h.
	bpf := func(command uintptr, attributes unsafe.Pointer, size uintptr) int {
		if err != nil {
			return -1
		}
		fd, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(attributes), size)
		if errno != 0 {
			err = fmt.Errorf("the guest's gateway needs BPF, whose command %d failed: %w", command, errno)
		}
		return int(fd)
	}
	sockets := bpf(unix.BPF_MAP_CREATE, unsafe.Pointer(&[4]uint32{unix.BPF_MAP_TYPE_SOCKMAP, 4, 8, 1}), 16)
	defer unix.Close(sockets)
	entry := struct {
		sockets    int
		key, value *uint64
	}{sockets, new(uint64), &socket}
	bpf(unix.BPF_MAP_UPDATE_ELEM, unsafe.Pointer(&entry), unsafe.Sizeof(entry))

	// Each instruction is an opcode, the source and destination registers, an offset and a constant.
	type instruction struct {
		opcode, registers uint8
		offset            int16
		constant          int32
	}
	code := []instruction{
		{0xbf, 0x16, 0, 0},                  // r6 = the lookup
		{0x62, 0x0a, -4, 0},                 // key = 0
		{0x18, 0x11, 0, int32(sockets)}, {}, // r1 = sockets
		{0xbf, 0xa2, 0, 0}, {0x07, 0x02, 0, -4}, // r2 = &key
		{0x85, 0, 0, 1}, {0x15, 0, 7, 0}, {0xbf, 0x07, 0, 0}, // if r7 = map_lookup_elem(r1, r2); r7 != nil {
		{0xbf, 0x61, 0, 0}, {0xbf, 0x72, 0, 0}, {0xb7, 0x03, 0, 0}, {0x85, 0, 0, 124}, // sk_assign(r6, r7, 0)
		{0xbf, 0x71, 0, 0}, {0x85, 0, 0, 86}, // sk_release(r7) }
		{0xb7, 0, 0, 1}, {0x95, 0, 0, 0}, // return SK_PASS
	}
	load := struct {
		kind, length uint32
		code         *instruction
		license      *byte
		_            [11]uint32
		attachAs     uint32
	}{kind: unix.BPF_PROG_TYPE_SK_LOOKUP, length: uint32(len(code)), code: &code[0], license: new(byte), attachAs: unix.BPF_SK_LOOKUP}
	program := bpf(unix.BPF_PROG_LOAD, unsafe.Pointer(&load), unsafe.Sizeof(load))
	defer unix.Close(program)
	link := bpf(unix.BPF_LINK_CREATE, unsafe.Pointer(&[3]uint32{uint32(program), uint32(namespace.Fd()), unix.BPF_SK_LOOKUP}), 12)
	context.AfterFunc(ctx, func() { _ = unix.Close(link) })
	return err
}
