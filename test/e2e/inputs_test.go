package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/hack/simulated"
)

// noise does not compress.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return string(data)
}

func gzipOf(t testing.TB, text string) string {
	t.Helper()
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err := zipper.Write([]byte(text))
	check(t, errors.Join(err, zipper.Close()))
	return packed.String()
}

// asWindowsSaves adds a byte-order mark, a leading blank line and CRLF.
func asWindowsSaves(text string) string {
	return "\ufeff\r\n" + strings.ReplaceAll(text, "\n", "\r\n")
}

// expectHidden looks everywhere that someone who may not read Secrets can.
func (s *sandbox) expectHidden(secrets ...string) {
	s.t.Helper()
	s.awaitInGuest("test -e /run/cloud-init/result.json")
	console := s.instance().Console()
	expectContains(s.t, console, "Debian")
	var statuses strings.Builder
	for _, seen := range s.history() {
		text, err := yaml.Marshal(seen.Sandbox)
		check(s.t, err)
		statuses.Write(text)
	}
	for place, text := range map[string]string{
		"a status":          statuses.String(),
		"an object":         s.lab.kubectl("get", "virtualmachines,virtualmachineinstances,pods,networkpolicies,events", "--output=json"),
		"the manager's log": s.lab.cluster.Manager().Log(),
		"the console":       console,
	} {
		for _, secret := range secrets {
			digest := fmt.Sprintf("%x", sha256.Sum256([]byte(secret)))
			for _, form := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret)), digest[:16]} {
				if strings.Contains(text, form) {
					s.t.Errorf("%s gives away %q, as %q", place, secret, form)
				}
			}
		}
	}
}

func TestValuesReachTheGuestAndSecretsGoNoFurther(t *testing.T) {
	t.Parallel()
	const token, keyLine, setting = "t0ken-$(of)-'ci'", "c2Vjb25kIGxpbmU", "a \"setting\"\nof two lines, ünïcode"
	blob := noise(4096)
	l := newLab(t)
	l.storeSecret("ci", "token", token)
	l.storeSecret("signing", "key", "first line of the key\n"+keyLine+"\n")
	l.storeSecret("binary", "blob", blob)
	l.kubectl("create", "configmap", "settings", "--from-literal=text="+setting)
	s := l.create("values", `
		recipe:
		  env:
		  - {name: TOKEN, valueFrom: {secretKeyRef: {name: ci, key: token}}}
		  - {name: SETTING, valueFrom: {configMapKeyRef: {name: settings, key: text}}}
		  steps:
		  - {name: key, file: {path: /srv/key, contentFrom: {secretKeyRef: {name: signing, key: key}}}}
		  - {name: blob, file: {path: /srv/blob, contentFrom: {secretKeyRef: {name: binary, key: blob}}}}
		  - {name: text, file: {path: /srv/text, contentFrom: {configMapKeyRef: {name: settings, key: text}}}}
		  - name: careless
		    run: |
		      printf %s "$TOKEN|$SETTING" >/srv/env
		      grain-ready-report running careless "using $TOKEN"
		      `+gate("careless")+`
		      echo "$SETTING"
		      tail -n 1 /srv/key
		      echo "denied for $TOKEN"
		      exit 1`)

	s.awaitReason("Bootstrapping", "careless: using [redacted]")
	s.open("careless")
	s.expectStalled("BootstrapFailed", setting, "denied for [redacted]")
	s.awaitEvent(corev1.EventTypeWarning, "BootstrapFailed")
	expectEqual(t, "env", s.sh("cat /srv/env"), token+"|"+setting)
	expectEqual(t, "text", s.sh("cat /srv/text"), setting)
	expectEqual(t, "blob", s.sh("base64 -w0 /srv/blob"), base64.StdEncoding.EncodeToString([]byte(blob)))
	expectEqual(t, "modes", s.sh("stat -c %a /srv/key /srv/text"), "600\n644")

	// The guest goes on holding a value after the recipe has let go of it.
	s.apply("recipe: {steps: [{name: after, run: " + gate("after") + "}]}")
	s.awaitStep("after")
	s.expectHidden(token, keyLine)
}

func TestSecretUserDataIsNotQuoted(t *testing.T) {
	t.Parallel()
	const password = "hunter2-in-user-data"
	l := newLab(t)
	l.storeSecret("boot", "user-data", "#cloud-config\nchpasswd: [\n  "+password+"\n")
	s := l.create("private", "userData: {valueFrom: {secretKeyRef: {name: boot, key: user-data}}}")
	s.expectStalled("InvalidUserData", "line ")
	l.storeSecret("boot", "user-data", "#cloud-config\nwrite_files: [{path: /srv/file, owner: "+password+"}]\n")
	s.awaitReason("UserDataFailed", "write", "files")
	s.awaitEvent(corev1.EventTypeWarning, "UserDataFailed")
	s.sh(`grain-ready-report running login "with ` + password + `"`)
	s.await("in phase login", func(seen snapshot) bool { return seen.guestSays().Phase == "login" })
	s.expectHidden(password)
}

const (
	firstKey  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFirstFirstFirstFirstFirstFirstFirstFirstFir first@example.com"
	secondKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAISecondSecondSecondSecondSecondSecondSecondS second@example.com"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const network = "version: 2\nethernets:\n  eth0:\n    dhcp4: true\n    mtu: 1400\n"
	l := newLab(t)
	l.storeConfigMap("boot", "user-data", asWindowsSaves(
		"#cloud-config\nwrite_files:\n- path: /srv/theirs\n  content: |\n    written\nruncmd:\n- "+noted("runcmd")+"\n"))
	l.storeSecret("network", "config", asWindowsSaves(network))
	l.storeConfigMap("setup", "script", asWindowsSaves("#!/usr/bin/python3\nprint(open('/srv/theirs').read(), file=open('/var/tmp/trace', 'a'))\n"))
	spec := func(key, recipe string) string {
		return `
			userData: {valueFrom: {configMapKeyRef: {name: boot, key: user-data}}}
			networkData: {valueFrom: {secretKeyRef: {name: network, key: config}}}
			sshAuthorizedKeys: [` + strconv.Quote(key+"\r\n") + `]
			recipe: ` + recipe
	}
	s := l.create("windows", spec(firstKey, "{scriptFrom: {configMapKeyRef: {name: setup, key: script}}}"))
	s.expectReady()
	s.expectTrace("runcmd written")
	expectEqual(t, "their file", s.sh("wc -c </srv/theirs"), "8")
	expectEqual(t, "keys", s.sh("tr '\\r' R <~debian/.ssh/authorized_keys | grep -v '^#'"), firstKey)
	// A container guest is given the network configuration, and does not apply it.
	expectEqual(t, "network data", s.sh("cat /var/lib/seed/network-config"), strings.TrimSpace(network))

	s.apply(spec(secondKey, "{script: "+strconv.QuoteToASCII(asWindowsSaves("if true; then\n"+noted("inline")+"\nfi\n"))+"}"))
	s.expectReady()
	s.expectTrace("runcmd written inline")
	expectEqual(t, "keys after an edit", s.sh("tr '\\r' R <~debian/.ssh/authorized_keys | grep -v '^#'"), secondKey)
}

func TestAuthorizedKeyLogsIn(t *testing.T) {
	t.Parallel()
	s := newLab(t).create("login", "{}")
	s.expectReady()
	key := s.sh("ssh-keygen -q -t ed25519 -N '' -f /root/key && cat /root/key.pub")
	const login = "ssh -q -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no debian@127.0.0.1 id -un || echo refused"
	expectEqual(t, "before the key is added", s.sh(login), "refused")
	s.apply("sshAuthorizedKeys: [" + key + "]")
	s.expectReady()
	expectEqual(t, "with the key", s.sh(login), "debian")
	s.apply("{}")
	s.expectReady()
	expectEqual(t, "after the key is removed", s.sh(login), "refused")
}

// With no module that writes or starts the script, and the guest's own rescue stopped, only the agent can carry it.
func TestDisplacedRecipeIsRescued(t *testing.T) {
	t.Parallel()
	s := newLab(t).create("displaced", `
		userData:
		  value: |
		    #cloud-config
		    runcmd:
		    cloud_config_modules: [locale]
		    cloud_final_modules: [final-message]
		    bootcmd: [systemctl --no-block stop sandbar-rescue]
		recipe: {script: `+noted("rescued")+`}`)
	s.expectReady()
	s.expectTrace("rescued")
	expectEqual(t, "the guest's own rescue", s.sh("systemctl is-active sandbar-rescue || true"), "inactive")
}

func TestInvalidUserDataNamesTheCauseAndLine(t *testing.T) {
	t.Parallel()
	l := newLabOn(t, sharedCluster(t), simulated.Kind)
	l.storeConfigMap("bomb", "user-data", gzipOf(t, "#cloud-config\n"+strings.Repeat("#", 64<<20)))
	for name, c := range map[string]struct {
		spec  string
		parts []string
	}{
		"no-header":       {`userData: {value: "packages: [git]"}`, []string{"userData", "line 1", "#cloud-config"}},
		"misspelt-header": {`userData: {value: "\n#cloud_config\npackages: [git]"}`, []string{"userData", "line 2", "#cloud-config"}},
		"broken-yaml":     {`userData: {value: "#cloud-config\nruncmd:\n- a\n\tb: c\n"}`, []string{"userData", "line 4", "tab"}},
		"broken-network":  {`networkData: {value: "version: 2\nethernets: a: b\n"}`, []string{"networkData", "line 2"}},
		"bomb":            {`userData: {valueFrom: {configMapKeyRef: {name: bomb, key: user-data}}}`, []string{"userData", "expands", "limit", "MiB"}},
	} {
		t.Run(name, func(t *testing.T) {
			l.in(t).create(name, c.spec).expectStalled("InvalidUserData", c.parts...)
		})
	}
	l.expectNoVM()
}

func TestUserDataTooBigIsRefusedBeforeAnyVM(t *testing.T) {
	t.Parallel()
	const limit = 768 << 10
	l := newLabOn(t, sharedCluster(t), simulated.Kind)
	l.storeConfigMap("payload", "data", noise(limit))
	const heavy = "recipe: {steps: [{name: payload, file: {path: /srv/data, contentFrom: {configMapKeyRef: {name: payload, key: data}}}}]}"
	s := l.create("heavy", heavy)
	message := s.expectStalled("UserDataTooBig", "Sandbox heavy", strconv.Itoa(limit), "largest part", "recipe").message()
	if size, err := strconv.Atoi(regexp.MustCompile(`\d+`).FindString(message)); err != nil || size <= limit {
		t.Errorf("the message does not give the size: %s", message)
	}
	l.expectNoVM()

	l.storeConfigMap("payload", "data", noise(limit/2))
	s.patch(`revision: "2"`)
	s.expectReady()
}

func TestSamplesThatNeedNoInternet(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ probe, want string }{
		"hello": {"cat /srv/hello/report", "Hello from Sandbar on hello"},
		"web":   {"curl -fsS localhost", "<h1>Hello from Sandbar</h1>"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			manifest, err := os.ReadFile("../../config/samples/" + name + ".yaml")
			check(t, err)
			l := newLab(t)
			s := l.sandbox(name)
			s.awaitTurn()
			l.apply(string(manifest))
			s.expectReady()
			expectContains(t, s.sh(c.probe), c.want)
		})
	}
}
