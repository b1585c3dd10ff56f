package access

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// DefaultPath is the PATH of commands.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"

// account is a line of /etc/passwd. os/user does not give the shell.
type account struct {
	name, home, shell string
	uid, gid          int
}

// findAccount looks up a name or a numeric id; the agent's own when who is empty.
func findAccount(who string) (account, error) {
	passwd, err := os.ReadFile("/etc/passwd")
	if err != nil {
		return account{}, err
	}
	who = cmp.Or(who, strconv.Itoa(os.Getuid()))
	for line := range strings.SplitSeq(string(passwd), "\n") {
		fields := strings.Split(line, ":")
		if len(fields) != 7 || who != fields[0] && who != fields[2] {
			continue
		}
		uid, uidErr := strconv.Atoi(fields[2])
		gid, gidErr := strconv.Atoi(fields[3])
		if uidErr == nil && gidErr == nil {
			return account{name: fields[0], home: fields[5], shell: cmp.Or(fields[6], "/bin/sh"), uid: uid, gid: gid}, nil
		}
	}
	return account{}, fmt.Errorf("the guest has no user %q", who)
}

// credential is nil for the agent's own account, which takes no privilege to become.
func (a account) credential() (*syscall.Credential, error) {
	if a.uid == os.Getuid() {
		return nil, nil
	}
	groups, err := (&user.User{Username: a.name, Gid: strconv.Itoa(a.gid)}).GroupIds()
	if err != nil {
		return nil, fmt.Errorf("list the groups of %s: %w", a.name, err)
	}
	credential := &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
	for _, group := range groups {
		id, err := strconv.ParseUint(group, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("list the groups of %s: %w", a.name, err)
		}
		credential.Groups = append(credential.Groups, uint32(id))
	}
	return credential, nil
}

// environment holds nothing of the agent's own.
func (a account) environment() []string {
	return []string{"PATH=" + DefaultPath, "HOME=" + a.home, "USER=" + a.name, "LOGNAME=" + a.name, "SHELL=" + a.shell, "LANG=C.UTF-8"}
}

// resolve takes a relative path from the home directory, or from / for an account without one. It keeps a trailing
// slash or dot, which a copy gives a meaning.
func (a account) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	if info, err := os.Stat(a.home); err != nil || !info.IsDir() {
		return "/" + path
	}
	return a.home + "/" + path
}
