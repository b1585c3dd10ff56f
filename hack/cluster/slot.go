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

// claimSlot takes the first free slot. On the way it clears out every slot whose owner was killed.
func claimSlot() (*slot, error) {
	var claimed *slot
	for n := byte(100); n < 250; n++ {
		name := fmt.Sprintf("sandbar-%d-%d", os.Geteuid(), n)
		s := &slot{
			pods:    netip.PrefixFrom(netip.AddrFrom4([4]byte{127, n, 0, 0}), 16),
			ramDir:  filepath.Join("/dev/shm", name),
			diskDir: filepath.Join(os.TempDir(), name),
		}
		if _, err := os.Stat(s.ramDir); err != nil && claimed != nil {
			continue
		}
		var err error
		switch s.lock, err = net.Listen("unix", fmt.Sprintf("@sandbar-cluster-%d", n)); {
		case errors.Is(err, syscall.EADDRINUSE):
		case err != nil:
			return nil, err
		case claimed == nil:
			claimed = s
		default:
			_ = s.release() // the next to claim it reports what is left
		}
	}
	if claimed == nil {
		return nil, errors.New("150 local clusters are running on this host already")
	}
	if err := errors.Join(claimed.clear(), os.Mkdir(claimed.ramDir, 0o700), os.Mkdir(claimed.diskDir, 0o700)); err != nil {
		return nil, errors.Join(err, claimed.lock.Close())
	}
	return claimed, nil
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
