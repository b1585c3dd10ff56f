package cluster

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
)

// slot is a cluster's share of the host: the addresses 127.N.0.0/16 and two directories.
type slot struct {
	// lock is an abstract socket, which the kernel frees when the owner dies.
	lock    net.Listener
	pods    netip.Prefix
	ramDir  string
	diskDir string
}

// claimSlot takes the first free slot, and clears away the files of an owner that was killed.
func claimSlot() (*slot, error) {
	for n := byte(100); n < 250; n++ {
		lock, err := net.Listen("unix", fmt.Sprintf("@sandbar-cluster-%d", n))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		} else if err != nil {
			return nil, err
		}
		name := fmt.Sprintf("sandbar-%d-%d", os.Geteuid(), n)
		s := &slot{
			lock:    lock,
			pods:    netip.PrefixFrom(netip.AddrFrom4([4]byte{127, n, 0, 0}), 16),
			ramDir:  filepath.Join("/dev/shm", name),
			diskDir: filepath.Join(os.TempDir(), name),
		}
		if err := errors.Join(s.clear(), os.Mkdir(s.ramDir, 0o700), os.Mkdir(s.diskDir, 0o700)); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
		return s, nil
	}
	return nil, errors.New("150 local clusters are running on this host already")
}

func (s *slot) clear() error { return errors.Join(os.RemoveAll(s.ramDir), os.RemoveAll(s.diskDir)) }

func (s *slot) release() error {
	lock := s.lock
	if lock == nil {
		return nil
	}
	s.lock = nil
	return errors.Join(s.clear(), lock.Close())
}

// host is the address of the control plane. No one else binds it, so a port that was free there stays free.
func (s *slot) host() netip.Addr { return s.pods.Addr().Next() }

func (s *slot) freeAddresses(count int) ([]string, error) {
	var addresses []string
	for range count {
		listener, err := net.Listen("tcp", netip.AddrPortFrom(s.host(), 0).String())
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
