package conformance

import (
	"strings"
	"testing"

	"sandbar.dev/sandbar/hack/guests"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/internal/cloudinit"
)

func TestUsers(t *testing.T) {
	g := bare(t)
	twice := func(text string, changed ...string) {
		t.Helper()
		g.apply(text).ready(changed...)
		g.apply(text).ready()
	}
	// The home is a volume, and a group has the name already.
	g.sh("mkdir /home/j.doe; mount -t tmpfs -o mode=755 volume /home/j.doe; groupadd j.doe")
	twice(`[{name: u, user: {name: j.doe, sudo: true, groups: [j.doe, adm, new], sshAuthorizedKeys: ["`+aliceKey+`", "`+bobKey+`"]}}]`, "u")
	g.expect(`stat -c %U /home/j.doe /home/j.doe/.profile; id -Gn j.doe; runuser -u j.doe -- sudo -n id -un; visudo -cq`,
		"j.doe\nj.doe\nj.doe adm new\nroot")

	// A second step for the account takes nothing back.
	g.sh(`printf '# mine\nssh-rsa AAAAB3 by hand' >>/home/j.doe/.ssh/authorized_keys`)
	twice(`
		- {name: u, user: {name: j.doe, sudo: true, sshAuthorizedKeys: ['no-pty `+bobKey+`']}}
		- {name: more, user: {name: j.doe, shell: /bin/dash, uid: 2000}}`, "u", "more")
	g.expect(`cat /home/j.doe/.ssh/authorized_keys; getent passwd j.doe | cut -d: -f3,7; runuser -u j.doe -- sudo -n id -un`,
		"# mine\nssh-rsa AAAAB3 by hand\nno-pty "+bobKey+"\n2000:/bin/dash\nroot")

	twice(`[{name: renamed, user: {name: j.doe}}]`, "renamed")
	g.expect(`cat /home/j.doe/.ssh/authorized_keys; id -Gn j.doe; runuser -u j.doe -- sudo -n true || echo refused`,
		"# mine\nssh-rsa AAAAB3 by hand\nj.doe adm new\nrefused")

	twice(`[{name: u, user: {name: app, system: true, home: /opt/apps/app}}]`, "u")
	twice(`[{name: u, user: {name: app, home: /srv/apps/app/}}]`, "u")
	g.expect(`test $(id -u app) -lt 1000; test ! -e /opt/apps/app; stat -c %U /srv/apps/app/.profile`, "app")

	// A home that holds something is taken over, but not what it holds; a directory of the system's is not.
	g.sh("mkdir -p /home/late/volume")
	twice(`[{name: a, user: {name: late}}, {name: b, user: {name: guest, home: /opt}}]`, "a", "b")
	g.expect("stat -c %U /home/late /home/late/volume /opt", "late\nroot\nroot")

	g.apply(`[{name: u, user: {name: twin, uid: 2000}}]`).failed("2000 is not unique")
	g.apply(`[{name: u, user: {name: app, shell: /bin/zsh}}]`).failed("/bin/zsh is not installed")
	g.sh("mkdir /srv/apps/app/.ssh; echo private >/root/private; ln -s /root/private /srv/apps/app/.ssh/authorized_keys")
	g.apply(`[{name: u, user: {name: app, sshAuthorizedKeys: ["` + aliceKey + `"]}}]`).failed("symbolic link")
	g.expect("cat /root/private", "private")
}

func TestAVolumeInsideANewUsersHomeIsTheirs(t *testing.T) {
	t.Parallel()
	disks := newDisks(t)
	disks.attach("work", "")
	g := bootWith(t, setup.Debian13, cloudinit.Input{
		Volumes: []cloudinit.Volume{{Name: "work", Serial: "work", MountPath: "/home/dev/src/work"}},
	}, guests.ContainerConfig{Devices: disks.devices})
	g.apply(`[{name: u, user: {name: dev}}, {name: s, service: {name: app, command: sleep infinity}}]`).ready("u", "s")
	g.expect("cd /home/dev; stat -c %U . .profile src src/work", "dev\ndev\ndev\ndev")
}

func TestPackages(t *testing.T) {
	g := bare(t)
	// whileLocked holds a lock until the step says that it waits.
	whileLocked := func(lock, text, waiting string) {
		t.Helper()
		g.sh(`rm -f /held; systemd-run --quiet --unit holder python3 -c '
import fcntl, time
lock = open("` + lock + `", "w"); fcntl.lockf(lock, fcntl.LOCK_EX); print("yes", file=open("/held", "w"), flush=True); time.sleep(7000)'`)
		g.awaitFile("/held", "yes")
		g.detach(g.next(text))
		g.eventually("a step that waits", func() bool {
			return g.exec(nil, "grep", "-rq", waiting, "/var/log/sandbar").ExitCode == 0
		})
		g.sh("systemctl stop holder; rm /var/log/sandbar/*")
		g.await(*g.last).ready("p")
	}
	g.sh("mkdir -p /var/lib/apt/lists; test -z \"$(ls /var/lib/apt/lists | grep Packages)\"")
	whileLocked("/var/lib/dpkg/lock-frontend", `[{name: p, packages: [hello]}]`, "Waiting for cache lock")
	version := g.sh(`dpkg-query -W -f '${Version}' hello`)
	g.apply(`[{name: p, packages: [hello=` + version + `, awk, "dash:` + g.sh("dpkg --print-architecture") + `"]}]`).ready()
	whileLocked("/var/lib/dpkg/lock-frontend", `[{name: p, run: apt-get -y remove hello}]`, "Waiting for cache lock")

	// A new source, whose version is preferred only if the lists are read again.
	g.sh(`mkdir -p /srv/new/hello/DEBIAN; cd /srv/new
		printf 'Package: hello\nVersion: 99\nArchitecture: all\nMaintainer: none\nDescription: new\n' >hello/DEBIAN/control
		dpkg-deb --build hello hello.deb
		{ cat hello/DEBIAN/control; echo "Filename: ./hello.deb"; stat -c 'Size: %s' hello.deb; echo "SHA256: $(sha256sum <hello.deb | cut -c-64)"; } >Packages
		echo 'deb [trusted=yes] file:/srv/new ./' >/etc/apt/sources.list.d/new.list`)
	g.apply(`[{name: p, packages: [hello]}]`).ready("p")
	g.expect(`dpkg-query -W -f '${Version}' hello`, "99")

	// dpkg was interrupted, and the step asks for an older version.
	g.sh("touch /var/lib/dpkg/updates/0000")
	g.apply(`[{name: p, packages: [hello=` + version + `]}]`).ready("p")
	g.expect("hello", "Hello, world!")

	g.apply(`[{name: p, packages: [j.]}]`).failed("Unable to locate package j.")
	g.apply(`[{name: p, packages: [hello-]}]`).failed("hello- is not a package's name")
	g.sh("rm /var/lib/apt/lists/*Packages*; dpkg --remove hello")
	whileLocked("/var/lib/apt/lists/lock", `[{name: p, packages: [hello]}]`, "Another program is using apt")
}

func TestServices(t *testing.T) {
	g := bare(t)
	const state = "systemctl is-active web || true; systemctl is-enabled web || true"
	web := func(env, fields string) string {
		return `[{name: s, env: [{name: WORD, value: ` + env + `}],
			service: {name: web, command: 'echo $WORD >>/starts; exec sleep infinity', ` + fields + `}}]`
	}
	g.apply(web("one", "enabled: false")).ready("s")
	g.expect(state, "active\ndisabled")
	g.apply(web("one", "")).ready("s")
	g.expect(state, "active\nenabled")
	g.apply(web("two", "")).ready("s")
	g.apply(web("two", "")).ready()
	g.expect("cat /starts; stat -c %a /etc/sandbar/services/web", "one\ntwo\n600")
	// Any other text would restart every service at an upgrade.
	g.expect(`sed 's/PATH=[^ ]*/PATH/; s/WORD=.*/WORD/' /etc/sandbar/services/web; grep -A1 '^.Service' /etc/systemd/system/web.service`,
		"export PATH HOME=/root LANG=C.UTF-8\nexport WORD\nexec /bin/bash -c 'echo $WORD >>/starts; exec sleep infinity'\n"+
			"[Service]\nExecStart=/bin/sh /etc/sandbar/services/web")
	g.apply(`[{name: s, service: {name: web.service, state: Stopped}}, {name: gone, service: {name: gone, state: Stopped}}]`).ready("s")
	g.expect(state, "inactive\ndisabled")

	unit := func(word string) string {
		return `
			- {name: unit, file: {path: /etc/systemd/system/own.service, content: "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=touch /` + word + `"}}
			- {name: own, service: {name: own}}`
	}
	g.apply(unit("first")).ready("unit", "own")
	g.apply(unit("second")).ready("unit", "own")
	g.apply(unit("second")).ready()
	g.expect("ls /first /second", "/first\n/second")

	g.apply(`[{name: s, service: {name: own, command: sleep 1}}]`).failed("no service step wrote it")
	for _, kind := range []string{"simple", "notify", "oneshot"} {
		g.sh(`printf '%s\n' '[Unit]' ConditionPathExists=/wanted '[Service]' Type=` + kind + ` ExecStart=/bin/true >/etc/systemd/system/if-` + kind + `.service`)
		g.apply(`[{name: s, service: {name: if-`+kind+`}}]`).failed("a condition of its unit is not met", "/wanted")
	}
	g.sh(`touch /wanted; printf '%s\n' '[Service]' Type=forking ExecStart=/bin/true >/etc/systemd/system/brief.service`)
	g.apply(`[{name: s, service: {name: if-oneshot}}]`).ready("s")
	g.apply(`[{name: s, service: {name: brief}}]`).failed("did not stay up")
	g.expect("systemctl show -p After web | grep -o cloud-config.target", "cloud-config.target")
	g.apply(`[{name: s, service: {name: gone}}]`).failed("there is no service gone")
	g.apply(`[{name: s, service: {name: crash, command: "echo no such port; exit 3"}}]`).failed("did not stay up", "no such port")
	expectServicesToRunAsAUser(g)
}

func expectServicesToRunAsAUser(g guest) {
	app := func(fields string) string {
		return `
			- {name: u, user: {name: dev, groups: [extra]}}
			- {name: app, watch: [], env: [{name: WORD, value: secret}], ` + fields + `
			  service: {name: app, command: 'echo $(id -Gn) $HOME $(pwd) $WORD $USER >>/srv/starts; exec sleep 7004'}}`
	}
	const programs = "cd /etc/sandbar/services; stat -c '%n %U %a' app*; pgrep -cxf 'sleep 7004'"
	g.sh(`mkdir -p "/srv/it's here"; touch /srv/starts; chmod 666 /srv/starts`)
	g.apply(app("runAs: dev,")).ready("u", "app")
	g.apply(app(`runAs: dev, workingDir: "/srv/it's here",`)).ready("app")
	g.apply(app(`runAs: dev, workingDir: "/srv/it's here",`)).ready()
	g.expect("cat /srv/starts", "dev extra /home/dev /home/dev secret dev\ndev extra /home/dev /srv/it's here secret dev")
	g.expect(programs, "app+dev dev 600\n1")
	g.apply(app("runAs: ghost,")).failed("there is no user ghost")
	g.apply(app("workingDir: /absent,")).failed("there is no directory /absent")
	g.apply(app("workingDir: /srv,")).ready("app")
	g.expect("tail -n 1 /srv/starts | cut -d ' ' -f 1-4; "+programs, "root /root /srv secret\napp root 600\n1")
}

func TestGit(t *testing.T) {
	g := bare(t)
	g.apply(`[{name: g, git: {url: /srv/www/repo, path: /work}}]`).failed("git is not installed")
	g.apply(`[{name: p, packages: [git]}]`).ready("p")
	installed := g.log(0)
	g.apply(`[{name: p, packages: [git, git-]}]`).failed()
	g.apply(`[{name: p, packages: [git]}]`).ready()
	if got := g.log(0); got != installed || !strings.Contains(got, "Setting up git") {
		t.Errorf("after a check, the log should still be that of the install: %q", got)
	}
	g.sh(`git config --system user.name dev; git config --system user.email dev@example.com
		git init -q -b trunk /origin; cd /origin
		commit() { echo $1 >version; git add .; git commit -qm $1; }
		echo notes >notes; commit one; git tag -am v1 v1
		git checkout -qb feature; commit feature
		git checkout -q --detach; commit pull; git update-ref refs/pull/7/head HEAD
		git checkout -q trunk; commit two; git branch twin; git tag v2`)
	checkout := func(ref string) string {
		return `[{name: g, git: {url: /origin, path: /work, ref: "` + ref + `"}}, {name: test, run: "true"}]`
	}
	const where = "cd /work; cat version; git rev-parse --abbrev-ref HEAD"
	for _, c := range [][2]string{
		{"", "two\ntrunk"}, {"twin", "two\ntwin"}, {"v2", "two\nHEAD"},
		{"v1", "one\nHEAD"}, {"feature", "feature\nfeature"}, {"refs/pull/7/head", "pull\nHEAD"},
		{g.sh("git -C /origin rev-parse trunk~"), "one\nHEAD"}, {g.sh("git -C /origin rev-parse --short feature"), "feature\nHEAD"},
		{"refs/heads/trunk", "two\ntrunk"},
	} {
		g.apply(checkout(c[0])).ready("g", "test")
		g.apply(checkout(c[0])).ready()
		g.expect(where, c[1])
	}
	g.apply(checkout("nowhere")).failed("no branch, tag or commit nowhere")

	// A rewritten branch is followed, and an edit that is not in its way stays.
	g.sh("echo mine >/work/notes; cd /origin; echo three >version; git commit -qam three --amend")
	g.apply(checkout("trunk")).ready("g", "test")
	g.expect("cat /work/version /work/notes", "three\nmine")
	g.sh("echo mine >/work/version; cd /origin; echo four >version; git commit -qam four")
	g.apply(checkout("trunk")).failed("no local edit is lost", "version")
	g.sh("git -C /work commit -qam mine")
	g.apply(checkout("trunk")).failed("has commits on trunk that the server lacks")
	g.expect(where, "mine\ntrunk")

	g.sh("mkdir /taken; touch /taken/.data")
	g.apply(`[{name: g, git: {url: /origin, path: /taken}}]`).failed("/taken is in the way")
	g.expect("ls -A /taken", ".data")

	t.Run("an interrupted clone starts over", func(t *testing.T) {
		g := g.in(t)
		g.sh(`printf '%s\n' '#!/bin/sh' 'if [ "$1" = checkout ]; then rm $0; : >.git/HEAD; echo half >version; exit 1; fi' \
			'exec /usr/bin/git "$@"' >/usr/local/bin/git; chmod +x /usr/local/bin/git`)
		g.apply(`[{name: clone, retries: 1, git: {url: /origin, path: /again}}]`).ready("clone")
		g.expect("test ! -e /usr/local/bin/git; cat /again/version; git -C /again status --short", "four")
	})
	t.Run("a token stays out of command lines, logs and the checkout", func(t *testing.T) {
		g := g.in(t)
		g.serve()
		g.sh(`useradd -m dev; git config --system credential.helper store
			git clone -q --bare /origin /srv/www/private; git -C /srv/www/private update-server-info`)
		private := func(password string) outcome {
			d := g.next(`[{name: g, runAs: dev, git: {url: "http://127.0.0.1:8000/private", path: /home/dev/private}}]`)
			d.Runs[0].Steps[0].GitUsername, d.Runs[0].Steps[0].GitPassword = "bot", password
			return g.run(d)
		}
		private("").failed("could not read Username")
		private("wrong").failed("Authentication failed")
		private(`s3cr3t '"$token`).ready("g")
		g.expect("cat /home/dev/private/version; grep -rl s3cr3t /home /var/log /run /etc || true", "four")
		if !strings.Contains(g.file("/run/command-lines"), "remote-http") {
			t.Error("the server did not see git's command lines")
		}
	})
}
