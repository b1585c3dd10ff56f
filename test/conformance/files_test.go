package conformance

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// serve starts testdata/server.py.
func (g guest) serve() {
	g.t.Helper()
	g.upload("server.py")
	g.sh("mkdir -p /srv/www; systemd-run --quiet python3 /root/server.py")
	g.awaitFile("/run/server", "up")
}

func TestFiles(t *testing.T) {
	g := bare(t)
	g.sh("useradd -m dev")
	g.serve()
	download := func(path, content string) string {
		return fmt.Sprintf(`{path: f, url: "http://127.0.0.1:8000/%s", sha256: %X}`, path, sha256.Sum256([]byte(content)))
	}
	const describe = `stat -c '%F %U:%G %a' f; if [ -f f ]; then cat f; fi`
	for name, c := range map[string]struct{ before, file, probe, want, failure string }{
		"new":                   {file: `{path: f, content: new}`, want: "regular file root:root 644\nnew"},
		"empty":                 {file: `{path: f, content: ""}`, want: "regular empty file root:root 644"},
		"keeps owner and mode":  {before: "echo old >f; chown dev:adm f; chmod 604 f", file: `{path: f, content: new}`, want: "regular file dev:adm 604\nnew"},
		"only the owner":        {before: "printf x >f; chmod 4755 f", file: `{path: f, content: x, owner: dev}`, want: "regular file dev:dev 4755\nx"},
		"only the mode":         {before: "printf x >f", file: `{path: f, content: x, mode: "0000"}`, want: "regular file root:root 0\nx"},
		"numbers":               {file: `{path: f, content: x, owner: "4321", group: "99"}`, probe: "stat -c %u:%g f", want: "4321:99"},
		"replaces a link":       {before: "mkdir d; ln -s d f", file: `{path: f, content: x}`, probe: describe + "; ls d", want: "regular file root:root 644\nx"},
		"parents stay root's":   {file: `{path: a/b/f, content: x, owner: dev}`, probe: "stat -c '%U %a' a a/b", want: "root 755\nroot 755"},
		"directory":             {file: `{path: f/, state: Directory}`, want: "directory root:root 755"},
		"directory loses a bit": {before: "mkdir -m 2775 f", file: `{path: f, state: Directory, mode: "750"}`, want: "directory root:root 750"},
		"link":                  {before: "mkdir d; ln -s d f", file: `{path: f, link: "-x y", owner: dev}`, probe: "readlink f; stat -c %U f; ls d", want: "-x y\ndev"},
		"absent directory":      {before: "mkdir -p f/sub", file: `{path: f, state: Absent}`, probe: "ls"},
		"absent link":           {before: "mkdir -p d/sub; ln -s d f", file: `{path: f/, state: Absent}`, probe: "ls . d", want: ".:\nd\n\nd:\nsub"},
		"download":              {before: "printf tool >/srv/www/tool", file: download("tool", "tool"), want: "regular file root:root 644\ntool"},

		"content over a directory": {before: "mkdir f", file: `{path: f, content: x}`, want: "directory root:root 755", failure: "is a directory"},
		"link over a directory":    {before: "mkdir f", file: `{path: f, link: x}`, want: "directory root:root 755", failure: "is a directory"},
		"directory over a file":    {before: "echo x >f", file: `{path: f, state: Directory}`, want: "regular file root:root 644\nx", failure: "is not a directory"},
		"a file for a parent":      {before: "echo x >f", file: `{path: f/g, content: "y"}`, want: "regular file root:root 644\nx", failure: "mkdir"},
		"no such owner":            {file: `{path: f, content: x, owner: nemo}`, probe: "ls -A", failure: "there is no user nemo"},
		"no such group":            {file: `{path: f, content: x, group: nemo}`, probe: "ls -A", failure: "there is no group nemo"},
		"wrong checksum":           {before: "echo old >f; echo bad >/srv/www/bad", file: download("bad", "good"), probe: "ls -A; cat f", want: "f\nold", failure: "has the sha256"},
		"missing download":         {file: download("gone", ""), probe: "ls -A", failure: "404"},
	} {
		t.Run(name, func(t *testing.T) {
			g := g.in(t)
			dir := g.sh("cd $(mktemp -d); pwd\n" + c.before)
			step := `[{name: f, file: ` + strings.Replace(c.file, "path: ", "path: "+dir+"/", 1) + `}]`
			if c.failure != "" {
				g.apply(step).failed(c.failure)
			} else {
				g.apply(step).ready("f")
				g.apply(step).ready()
			}
			if c.probe == "" {
				c.probe = describe
			}
			g.expect("cd "+dir+"; "+c.probe, c.want)
		})
	}
}

// Each program that the step could change a file with is made to wait, so the watcher sees every state in between.
func TestAFileIsNeverPartialOrMoreReadableThanAsked(t *testing.T) {
	g := bare(t)
	g.sh(`mkdir /vault; printf old >/vault/key
		for tool in chmod chown mv sha256sum; do
			printf '#!/bin/sh\nsleep 0.05; /usr/bin/%s "$@" && sleep 0.05\n' $tool >/usr/local/bin/$tool
			/usr/bin/chmod +x /usr/local/bin/$tool
		done`)
	secret := strings.Repeat("secret\n", 20000)
	dir := g.root() + "/vault/"
	var done, sawTemporary atomic.Bool
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for !done.Load() && !t.Failed() {
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				content, info := readWithInfo(dir + entry.Name())
				if entry.Name() != "key" {
					sawTemporary.Store(true)
				} else if content != "old" && content != secret {
					t.Errorf("the file held %d bytes", len(content))
				}
				const adm = 4
				if strings.HasPrefix(content, "secret") && (info.Mode&0o007 != 0 || info.Mode&0o070 != 0 && info.Gid != adm) {
					t.Errorf("%s had mode %o and group %d", entry.Name(), info.Mode, info.Gid)
				}
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
	defer watcher.Wait()
	defer done.Store(true)
	d := g.next(`[{name: key, file: {path: /vault/key, group: adm, mode: "0640"}}]`)
	d.Runs[0].Steps[0].File.Content = &secret
	g.run(d).ready("key")
	if !sawTemporary.Load() {
		t.Error("the watcher never saw the new file on its way")
	}
}

func readWithInfo(path string) (content string, info syscall.Stat_t) {
	file, err := os.Open(path)
	if err != nil {
		return "", info
	}
	defer file.Close()
	data, _ := io.ReadAll(file)
	if syscall.Fstat(int(file.Fd()), &info) != nil {
		return "", info
	}
	return string(data), info
}
