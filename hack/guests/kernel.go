package guests

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	cgroup2Mount  = regexp.MustCompile(`(?m)^\S+ (\S+) cgroup2 `)
	cgroup2Member = regexp.MustCompile(`(?m)^0::(.*)$`)
	namespaceInit = regexp.MustCompile(`(?m)^NSpid:.*\t1$`)
)

// ownCgroup is this process's directory in the cgroup v2 tree, which hybrid hosts have too.
func ownCgroup() (string, error) {
	mounts, mountsErr := os.ReadFile("/proc/self/mounts")
	groups, groupsErr := os.ReadFile("/proc/self/cgroup")
	mount, member := cgroup2Mount.FindSubmatch(mounts), cgroup2Member.FindSubmatch(groups)
	if mount == nil || member == nil {
		return "", errors.Join(errors.New("container guests need cgroup v2, which is not mounted"), mountsErr, groupsErr)
	}
	return filepath.Join(string(mount[1]), string(member[1])), nil
}

// processesIn lists a cgroup's own processes, oldest first. One that is gone has none.
func processesIn(cgroup string) []int {
	text, _ := os.ReadFile(filepath.Join(cgroup, "cgroup.procs"))
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// initIn returns the cgroup's process that is number 1 in its own namespace, or 0.
func initIn(cgroup string) int {
	for _, pid := range processesIn(cgroup) {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); namespaceInit.Match(status) {
			return pid
		}
	}
	return 0
}

// dialIn connects from inside another network namespace.
func dialIn(ctx context.Context, namespace, address string) (conn net.Conn, err error) {
	there, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer there.Close()
	err = visitNetwork(func(here *os.File) error {
		if sameFile(here, there) {
			return ErrEnded // its process id has been reused, and the address is not ours to dial from here
		}
		return unix.Setns(int(there.Fd()), unix.CLONE_NEWNET)
	}, func() error {
		conn, err = (&net.Dialer{}).DialContext(ctx, "tcp4", address)
		return err
	})
	return conn, err
}

const threadNetwork = "/proc/thread-self/ns/net"

// visitNetwork works in the network namespace that enter moves its thread to. Sockets stay there when the thread returns.
func visitNetwork(enter func(here *os.File) error, work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	here, err := os.Open(threadNetwork)
	if err != nil {
		return err
	}
	defer here.Close()
	if err := enter(here); err != nil {
		return fmt.Errorf("entering the guest's network: %w", err)
	}
	err = work()
	if err := unix.Setns(int(here.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(fmt.Sprintf("a thread is stuck in a guest's network: %v", err))
	}
	return err
}

func sameFile(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// kvmWorks goes by the CPU's flags too: under some hypervisors /dev/kvm opens, but its guests never run.
func kvmWorks() bool {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	return regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpus) && unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil
}
