package conformance

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
)

// withOtherTools makes its test parallel and gives it a guest with Debian's builds of other systems' tools.
func withOtherTools(t *testing.T) guest {
	t.Helper()
	t.Parallel()
	return boot(t, setup.Debian12, guests.ContainerConfig{}, setup.OtherSystemsTools...)
}

// upload copies a file of testdata to /root.
func (g guest) upload(name string) {
	g.t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	check(g.t, err)
	check(g.t, os.WriteFile(g.root()+"/root/"+name, data, 0o700))
}

// nest runs a script of testdata in the background, and returns the guest that the named process lives in.
func (g guest) nest(script, process string) guest {
	g.t.Helper()
	g.upload(script)
	g.sh("setsid --fork unshare --mount sh /root/" + script + " >/root/nested.log 2>&1")
	g.nested = process
	return g
}

func busyBox(t *testing.T) guest { return withOtherTools(t).nest("busybox.sh", "busybox-guest") }

func TestBusyBox(t *testing.T) {
	g := busyBox(t)
	g.expect("readlink /bin/sh; test ! -e /bin/bash", "/bin/busybox")
	d := g.next(`
		- {name: directory, file: {path: /srv/app, state: Directory, owner: daemon, mode: "2750"}}
		- {name: content, file: {path: /srv/app/conf, content: "one\n", group: adm, mode: "0640"}}
		- {name: link, file: {path: /srv/current, link: app}}
		- {name: absent, file: {path: /tmp, state: Absent}}
		- {name: keys, user: {name: root, sshAuthorizedKeys: ["` + aliceKey + `"]}}
		- {name: guarded, unless: test -d /srv/app, run: exit 1}
		- {name: run, run: 'echo "$HOME $(umask)" >>/srv/runs; echo kept; echo too >/dev/stderr'}`)
	d.Hostname = "renamed"
	g.detach(d)
	g.await(1).ready("directory", "content", "link", "absent", "keys", "run")
	g.run(d).ready()
	g.expect(`stat -c '%U:%G %a' /srv/app /srv/current/conf; cat /srv/runs /root/.ssh/authorized_keys; hostname`,
		"daemon:daemon 2750\nroot:adm 640\n/root 0022\n"+aliceKey+"\nrenamed")

	d = g.next(`[{name: strict, run: "echo key hunter2; false; echo on"}]`)
	d.Secrets = []string{"hunter2"}
	if got, want := g.run(d).failed().Error, "step \"strict\" failed with exit code 1; last output:\nkey [redacted]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	outer := g
	outer.nested = ""
	outer.serve()
	outer.sh("printf tool >/srv/www/tool")
	g.apply(fmt.Sprintf(`
		- {name: wget, file: {path: /srv/tool, url: "http://127.0.0.1:8000/tool", sha256: %x}}
		- {name: su, runAs: daemon, run: 'echo $(cat /srv/tool) $(id -un) >/srv/app/who'}`, sha256.Sum256([]byte("tool")))).ready("wget", "su")
	g.expect("cat /srv/app/who", "tool daemon")
	g.apply(`[{name: slow, timeout: 1s, run: "(setsid sleep 7001 &); sleep 7002"}]`).failed("timed out after 1s")
	g.expect(`ps | grep -c 'sleep 700[12]' || true`, "0")

	t.Run("apk is asked for what is missing", func(t *testing.T) {
		g := g.in(t)
		g.sh(`printf '%s\n' '#!/bin/sh' 'if [ $1 = info ]; then [ $3 = musl ]; else echo "$*" >/apk; fi' >/bin/apk; chmod +x /bin/apk`)
		g.apply(`[{name: present, packages: [musl]}, {name: missing, packages: [musl, jq=1.7-r0]}]`).ready("missing")
		g.expect("cat /apk", "--wait 3600 add --update-cache jq=1.7-r0")
	})
}

// withRPMs has a repository with two versions of the package greeter.
func withRPMs(t *testing.T) guest {
	t.Helper()
	g := withOtherTools(t)
	g.upload("rpms.sh")
	g.sh("for version in 1.0 2.0; do /root/rpms.sh greeter $version 'Provides: greeting'; done")
	return g
}

func TestDNF(t *testing.T) {
	g := withRPMs(t)
	g.sh(`mkdir -p /etc/yum.repos.d /etc/dnf/vars
		echo 1 >/etc/dnf/vars/releasever
		printf '[local]\nname=local\nbaseurl=file:///srv/rpms\ngpgcheck=0\n' >/etc/yum.repos.d/local.repo
		rm /usr/bin/apt-get`)
	g.apply(`[{name: old, packages: [greeter=1.0]}, {name: any, packages: [greeter, greeting]}]`).ready("old")
	g.expect("cat /opt/greeter", "1.0")
	g.apply(`[{name: old, packages: [greeter=1.0]}, {name: new, packages: [greeter=2.0]}]`).ready("new")
	g.expect("cat /opt/greeter", "2.0")
	g.apply(`[{name: typo, packages: [greetr]}]`).failed(`step "typo"`, "greetr")
}

func TestZypper(t *testing.T) {
	g := withRPMs(t)
	// apt-get stays, as openSUSE can have a wrapper of that name. Debian's rpm keeps its database apart from zypper's.
	g.sh(`rm /usr/bin/dnf /usr/bin/dpkg-query
		mkdir -p /etc/rpm; echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros
		zypper -n addrepo --no-gpgcheck file:///srv/rpms local
		systemd-run --quiet --unit holder sleep 7000
		systemctl show -P MainPID holder >/run/zypp.pid`)
	g.detach(g.next(`[{name: old, packages: [greeter=1.0]}, {name: any, packages: [greeter, greeting]}]`))
	g.eventually("a step that waits for the lock", func() bool {
		return g.journal().State == agent.StateFailed ||
			g.exec(nil, "grep", "-rq", "Trying again", "/var/log/sandbar").ExitCode == 0
	})
	g.sh("systemctl stop holder")
	g.await(1).ready("old")
	g.expect("cat /opt/greeter", "1.0")
	g.apply(`[{name: old, packages: [greeter=1.0]}, {name: new, packages: [greeter=2.0-1]}]`).ready("new")
	g.expect("cat /opt/greeter", "2.0")
	g.apply(`[{name: back, packages: [greeter=1.0]}]`).ready("back")

	// The lists that zypper has lack these.
	g.sh(`/root/rpms.sh late 1; /root/rpms.sh rival 1 'Conflicts: greeter'
		/root/rpms.sh grumbler 1 'Provides: /bin/sh' '%post
		exit 1'`)
	g.apply(`[{name: post, packages: [greeter, grumbler]}]`).ready("post")
	g.apply(`[{name: conflict, packages: [rival]}]`).failed("exit code 4", "conflicts with greeter")
	g.apply(`[{name: typo, packages: [greetr]}]`).failed("exit code 104", "greetr")
	g.apply(`[{name: version, packages: [greeting=9]}]`).failed("rpm does not list greeting=9")

	g.sh("zypper -n addrepo --refresh file:///srv/none broken")
	g.apply(`[{name: late, packages: [late]}]`).ready("late")
	g.expect("cat /opt/greeter /opt/grumbler /opt/late", "1.0\n1\n1")
}

func TestOpenRC(t *testing.T) {
	g := withOtherTools(t).nest("openrc.sh", "openrc-init")
	g.awaitFile("/run/openrc/softlevel", "default")
	web := func(content string) string {
		return `
			- {name: conf, file: {path: /etc/web.conf, content: "` + content + `\n"}}
			- {name: hold, unless: 'until test -e /root/detached; do sleep 0.1; done', run: exit 1}
			- {name: reboot, reboot: {}, watch: []}
			- {name: web, service: {name: web, command: 'cat /etc/web.conf >>/root/starts; sleep 7003; true'}}`
	}
	firstBoot := g.file("/proc/sys/kernel/random/boot_id")
	g.detach(g.next(web("one")))
	// An earlier reboot could end the script that hands the delivery over.
	check(t, os.WriteFile(g.root()+"/root/detached", nil, 0o600))
	g.await(1).ready("conf", "reboot", "web")
	if g.file("/proc/sys/kernel/random/boot_id") == firstBoot {
		t.Error("the guest did not reboot")
	}
	g.apply(web("one")).ready()
	g.apply(web("two")).ready("conf", "web")
	g.expect("cat /root/starts; pgrep -cxf 'sleep 7003'; ls /etc/runlevels/default", "one\ntwo\n1\nsandbar-resume\nweb")

	const stopped = `[{name: stop, service: {name: web, state: Stopped}}]`
	g.apply(stopped).ready("stop")
	g.apply(stopped).ready()
	g.expect("pgrep -cxf 'sleep 7003' || true; ls /etc/runlevels/default", "0\nsandbar-resume")
	g.apply(`[{name: crash, service: {name: crash, command: echo no such port; exit 3}}]`).failed("did not stay up", "no such port")
	expectServicesToRunAsAUser(g)
}
