package resolve

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/internal/problem"
)

func blueprint(t *testing.T, text string) (b v1alpha1.Blueprint) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &b); err != nil {
		t.Fatal(err)
	}
	return b
}

func merge(t *testing.T, template, own string) Spec {
	t.Helper()
	base := blueprint(t, template)
	return Merge("lab", &base, blueprint(t, own))
}

func secret(name string, pairs ...string) Values {
	data := map[string][]byte{}
	for pair := range slices.Chunk(pairs, 2) {
		data[pair[0]] = []byte(pair[1])
	}
	return Values{{KindSecret, name}: data}
}

func TestMerge(t *testing.T) {
	spec := merge(t, `
machine: {image: base, cpus: 4, disk: {size: 5Gi, storageClassName: fast}, nodeSelector: {a: t, b: t}, tolerations: [{key: t}],
  volumes: [{name: one, mountPath: /t, claimName: t}, {name: two, mountPath: /two, claimName: two}]}
readiness: {timeout: 1m}
network: {egress: None, ports: [{name: web, port: 80}]}`, `
machine: {cpus: 2, disk: {size: 9Gi}, nodeSelector: {b: s}, tolerations: [{key: s}], volumes: [{name: one, mountPath: /s, emptyDisk: {size: 1Gi}}]}
network: {ports: [{name: dns, port: 53, protocol: UDP}]}`)
	want := blueprint(t, `
machine: {image: base, cpus: 2, memory: 1Gi, disk: {size: 9Gi, storageClassName: fast}, nodeSelector: {a: t, b: s},
  tolerations: [{key: t}, {key: s}], podMetadata: {}, resources: {},
  volumes: [{name: one, mountPath: /s, emptyDisk: {size: 1Gi}}, {name: two, mountPath: /two, claimName: two}]}
network: {egress: None, ports: [{name: web, port: 80, protocol: TCP}, {name: dns, port: 53, protocol: UDP}]}`)
	if diff := cmp.Diff(*want.Machine, spec.Machine) + cmp.Diff(*want.Network, spec.Network); diff != "" {
		t.Error(diff)
	}
	if spec.Timeout != time.Minute || spec.ReadyName != "lab" || spec.AgentMode != v1alpha1.AgentManaged || spec.TTL != 0 {
		t.Errorf("defaults: %+v", spec)
	}
}

func TestANewRevisionKeepsWhatIsImmutable(t *testing.T) {
	got := KeepImmutable(blueprint(t, `{machine: {image: old, cpus: 1}, userData: {value: old}}`),
		blueprint(t, `{machine: {image: new, cpus: 2, disk: {size: 1Gi}}, agent: {mode: None}, recipe: {script: new}}`))
	if diff := cmp.Diff(blueprint(t, `{machine: {image: old, cpus: 2}, userData: {value: old}, recipe: {script: new}}`), got); diff != "" {
		t.Error(diff)
	}
}

func TestRuns(t *testing.T) {
	spec := merge(t, `recipe: {env: [{name: A, value: t}, {name: B, value: t}], script: "\uFEFF\r\n#!/bin/sh\r\nbase\r\n"}`, `
recipe:
  env: [{name: B, valueFrom: {secretKeyRef: {name: s, key: pem}}}]
  steps:
  - {name: key, file: {path: /k, contentFrom: {secretKeyRef: {name: s, key: binary}}}}
  - {name: code, git: {url: "https://git.example/r", path: /r, secretRef: {name: s}}}`)
	runs, secrets, err := spec.Runs(secret("s", "pem", "first line\r\nno\n", "binary", "\xff\xfe\xfd\xfc\x00", "token", "t0ken\n"))
	if err != nil {
		t.Fatal(err)
	}
	file, git := runs[1].Steps[0].File, runs[1].Steps[1]
	got := []string{runs[0].Steps[0].Name, runs[0].Steps[0].Run, runs[0].Env[1].Value, runs[1].Env[0].Value, runs[1].Env[1].Value, *file.Content, file.Mode, git.GitPassword}
	want := []string{"script", "#!/bin/sh\nbase\n", "t", "t", "first line\r\nno\n", "\xff\xfe\xfd\xfc\x00", "0600", "t0ken"}
	if diff := cmp.Diff(want, got) + cmp.Diff([]string{"first line", "t0ken"}, secrets); diff != "" {
		t.Error(diff)
	}
	if spec.Recipes[1].Steps[0].File.Content != nil {
		t.Error("a Secret's value was written into the spec")
	}
}

func TestFaultsAreNamedAndClassed(t *testing.T) {
	const image, pull = "machine: {image: i}", "machine: {image: debian, disk: {size: 1Gi}}"
	const hopeless, waiting = problem.Hopeless, problem.Waiting
	values := secret("s", "nul", "a\x00b", "empty", "", "header", "runcmd: [hunter2]")
	for _, more := range []Values{
		secret("big", "script", strings.Repeat("x", maxScript+1), ".dockerconfigjson", strings.Repeat(" ", maxDockerConfig)+"{}"),
		secret("odd", "token", "a\nb", ".dockerconfigjson", "{}"),
		secret("many", strings.Fields(strings.Join(strings.Split("abcdefghijklmnopqrstuvwxyz0123456789", ""), " v ")+" v")...),
	} {
		maps.Copy(values, more)
	}
	// The template's env counts in both recipes.
	apostrophes := image + "\nrecipe: {script: x, env: [{name: A, value: &a \"" + strings.Repeat("'", 60<<10) + "\"}, {name: B, value: *a}, {name: C, value: *a}]}"
	for _, c := range []struct {
		template, own, reason, message string
		class                          problem.Class
	}{
		{"{}", "{}", "InvalidSpec", "machine.image", hopeless},
		{image + "\nrecipe: {script: x}", "agent: {mode: None}", "AgentRequired", "remove the recipe", hopeless},
		{image, "{agent: {mode: None}, readiness: {waitFor: UserData}}", "AgentRequired", "waitFor UserData", hopeless},
		{"machine: {image: i, volumes: [{name: a, mountPath: /d/}]}", "machine: {volumes: [{name: b, mountPath: /d}]}", "InvalidSpec", "both mounted at /d", hopeless},
		{image, "machine: {volumes: [{name: a, mountPath: /srv/../var}]}", "InvalidSpec", "would hide /var/lib/cloud", hopeless},
		{image + "\nnetwork: {ports: [{name: a, port: 1}]}", "network: {ports: [{name: b, port: 1, protocol: TCP}]}", "InvalidSpec", "both 1/TCP", hopeless},
		{image, "machine: {podMetadata: {labels: {sandbar.dev/machine: other}}}", "InvalidSpec", "cannot be set", hopeless},
		{image, "machine: {podMetadata: {labels: {kubevirt.io: virt-api}}}", "InvalidSpec", "cannot be set", hopeless},
		{image, "machine: {podMetadata: {annotations: {hooks.kubevirt.io/hookSidecars: x}}}", "InvalidSpec", "cannot be set", hopeless},
		{image, "machine: {podMetadata: {annotations: {k8s.v1.cni.cncf.io/networks: x}}}", "InvalidSpec", "cannot be set", hopeless},
		{image, "machine: {podMetadata: {labels: {app.kubernetes.io/name: x, notkubevirt.io/a: x}}}", "", "", hopeless},
		{image, "recipe: {steps: [{name: a, run: x, watch: [b]}, {name: b, run: x}]}", "InvalidSpec", "does not come before", hopeless},
		{image, "recipe: {steps: [{name: a, file: {path: /tmp/.., state: Absent}}]}", "InvalidSpec", "whole root", hopeless},
		{image, "recipe: {script: x, env: [{name: UID, value: x}]}", "InvalidSpec", "bash keeps that name", hopeless},
		{image, `recipe: {script: "a\0b"}`, "InvalidSpec", "NUL", hopeless},
		{image, "recipe: {script: x, env: [{name: E, valueFrom: {secretKeyRef: {name: s, key: nul}}}]}", "InvalidSpec", "env E of the recipe has a NUL", waiting},
		{image, "recipe: {scriptFrom: {secretKeyRef: {name: s, key: empty}}}", "InvalidSpec", "is empty", waiting},
		{image, "recipe: {scriptFrom: {secretKeyRef: {name: s, key: typo}}}", "ReferenceNotFound", "its keys are [empty, header, nul]", waiting},
		{image, "recipe: {scriptFrom: {configMapKeyRef: {name: s, key: k}}}", "ReferenceNotFound", `ConfigMap "s", which scriptFrom`, waiting},
		{image, `recipe: {steps: [{name: a, git: {url: "git@git.example:r", path: /r, secretRef: {name: s}}}]}`, "InvalidSpec", "https://", hopeless},
		{image, "userData: {valueFrom: {secretKeyRef: {name: s, key: header}}}", "InvalidUserData", "userData: line 1", waiting},
		{image, `userData: {value: "runcmd: [a]"}`, "InvalidUserData", "userData: line 1", hopeless},
		{image, `networkData: {value: "a: b"}`, "InvalidUserData", "networkData: line 1", hopeless},
		{image, `recipe: {script: x, env: [{name: E, value: "a\0b"}]}`, "InvalidSpec", "has a NUL", hopeless},
		{image, "recipe: {scriptFrom: {secretKeyRef: {name: s, key: nul}}}", "InvalidSpec", "has a NUL", waiting},
		{image, "recipe: {scriptFrom: {secretKeyRef: {name: big, key: script}}}", "InvalidSpec", "over the limit of 256 KiB", waiting},
		{image, "recipe: {script: " + strings.Repeat("é", maxScript/2+1) + "}", "InvalidSpec", "over the limit of 256 KiB", hopeless},
		{image, "recipe: {scriptFrom: {secretKeyRef: {name: many, key: typo}}}", "ReferenceNotFound", "its keys include [0, 1,", waiting},
		{apostrophes, "{}", "", "", hopeless},
		{apostrophes, "recipe: {script: x}", "InvalidSpec", "over the limit of 4 MiB", hopeless},
		{apostrophes, "recipe: {scriptFrom: {secretKeyRef: {name: s, key: header}}}", "InvalidSpec", "over the limit of 4 MiB", waiting},
		{image, `recipe: {steps: [{name: a, git: {url: "https://g", path: /r, secretRef: {name: s}}}]}`, "ReferenceNotFound", "no key token", waiting},
		{image, `recipe: {steps: [{name: a, git: {url: "https://g", path: /r, secretRef: {name: odd}}}]}`, "InvalidSpec", "more than one line", waiting},
		{pull, "machine: {imagePullSecret: gone}", "ReferenceNotFound", "does not exist", waiting},
		{pull, "machine: {imagePullSecret: s}", "InvalidSpec", "no valid .dockerconfigjson", waiting},
		{pull, "machine: {imagePullSecret: odd}", "InvalidSpec", "has no login", waiting},
		{pull, "machine: {imagePullSecret: big}", "InvalidSpec", "over the limit of 256 KiB", waiting},
		{pull, "machine: {imagePullSecret: gone, image: 'A@b'}", "InvalidSpec", "machine.image", hopeless},
	} {
		spec := merge(t, c.template, c.own)
		read, readErr := Read(slices.Concat(spec.BootReferences(), spec.RecipeReferences(), spec.ImportReferences()),
			func(object Object) (map[string][]byte, error) { return values[object], nil })
		_, bootErr := spec.Boot(read)
		_, _, runsErr := spec.Runs(read)
		_, loginErr := spec.ImportLogin(read)
		p := &problem.Problem{}
		errors.As(errors.Join(spec.Validate(), readErr, bootErr, runsErr, loginErr), &p)
		if p.Reason != c.reason || p.Class != c.class || !strings.Contains(p.Message, c.message) || strings.Contains(p.Message, "hunter2") {
			t.Errorf("%.200s: got %#v, want %s %q of class %d", c.own, p, c.reason, c.message, c.class)
		}
	}
}

func TestImportLogin(t *testing.T) {
	values := secret("pull", ".dockerconfigjson", `{"auths": {
		"https://index.docker.io/v1/": {"auth": "aHViOnNlY3JldA=="},
		"registry.example": {"username": "all", "password": "p"},
		"registry.example/team": {"username": "team", "password": "p"}}}`)
	for image, want := range map[string]string{
		"library/debian": "hub", "registry.example/teamwork/vm:1": "all", "registry.example/team/vm": "team", "other.example/vm": "",
	} {
		login, err := merge(t, "machine: {imagePullSecret: pull, disk: {size: 1Gi}}", `machine: {image: "`+image+`"}`).ImportLogin(values)
		if value(login).Username != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %+v, %v, want %q", image, login, err, want)
		}
	}
}

func TestMountPaths(t *testing.T) {
	cases := map[string]string{
		"/var/lib/docker": "", "/var/lib/cloudflared": "", "/home": "", "/var/log": "", "/var/lib/grain/other": "", "/usr/lib/jvm": "",
		"/var/lib/": "would hide /var/lib/cloud", "/mnt/..": "would hide /bin", "/etc": "would hide /etc/cloud",
		"/data/": "both mounted at /data", "/a\x00": "no control character", "a": "an absolute path",
	}
	for dir := range strings.FieldsSeq(`/bin /dev /etc/cloud /etc/sandbar /etc/systemd /lib /proc /run/cloud-init /run/sandbar /sbin /sys
		/usr/bin /usr/lib /usr/local/bin /usr/sbin /var/lib/cloud /var/lib/grain /var/lib/grain/readiness /var/lib/sandbar`) {
		cases[dir] = "would hide " + dir
	}
	for dir, want := range cases {
		err := validateVolumes([]v1alpha1.Volume{{Name: "a", MountPath: "/data"}, {Name: "b", MountPath: dir}})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", dir, err, want)
		}
	}
}

func TestRead(t *testing.T) {
	denied := errors.New("denied")
	distinct := func(n int) (references References) {
		for i := range n {
			references = append(references, Reference{Object{KindSecret, fmt.Sprint(i)}, "used"})
		}
		return references
	}
	for name, c := range map[string]struct {
		references   References
		used, unused int
		err          error
		gets         int
		want         string
	}{
		"each object once":      {references: slices.Repeat(distinct(MaxObjects), 2), gets: MaxObjects},
		"too many objects":      {references: distinct(MaxObjects + 1), want: fmt.Sprint(problem.Hopeless, "InvalidSpec")},
		"too much that is used": {references: distinct(9), used: 1<<20 + 1, gets: 4, want: fmt.Sprint(problem.Waiting, "InvalidSpec")},
		"too much in all":       {references: distinct(99), unused: 1<<20 + 1, gets: 32, want: fmt.Sprint(problem.Waiting, "InvalidSpec")},
		"a failed request":      {references: distinct(2), err: denied, gets: 1, want: fmt.Sprint(problem.Transient, "RequestFailed")},
	} {
		gets, got := 0, ""
		values, err := Read(c.references, func(Object) (map[string][]byte, error) {
			gets++
			return map[string][]byte{"used": make([]byte, c.used), "unused": make([]byte, c.unused)}, c.err
		})
		if p := problem.From(err); p != nil {
			got = fmt.Sprint(p.Class, p.Reason)
		}
		if got != c.want || gets != c.gets {
			t.Errorf("%s: got %q after %d objects, want %q after %d", name, got, gets, c.want, c.gets)
		}
		if kept := values[Object{KindSecret, "0"}]; err == nil && len(kept) != 1 {
			t.Errorf("%s: kept %q, want only the key that is used", name, kept)
		}
	}
}

func TestProbesMergeByNameAndEachEditGivesANewID(t *testing.T) {
	const template = "readiness: {unreachableAfter: 5s, probes: [{name: web, tcpSocket: {port: 1}}, {name: unit, service: {name: nginx}}]}"
	spec := merge(t, template, "readiness: {probes: [{name: web, httpGet: {port: 80}}, {name: queue, run: a, period: 2s, timeout: 1s, failureThreshold: 1}]}")
	probes := spec.AgentProbes(7)
	if diff := cmp.Diff([]agent.Probe{
		{Delivery: 7, Port: 80, Path: "/", PeriodMS: 5000, TimeoutMS: 3000, FailureThreshold: 3},
		{Delivery: 7, Service: "nginx", PeriodMS: 5000, TimeoutMS: 3000, FailureThreshold: 3},
		{Delivery: 7, Run: "a", PeriodMS: 2000, TimeoutMS: 1000, FailureThreshold: 1},
	}, probes, cmpopts.IgnoreFields(agent.Probe{}, "ID")); diff != "" || spec.UnreachableAfter != 5*time.Second {
		t.Errorf("unreachable after %s; %s", spec.UnreachableAfter, diff)
	}
	before := merge(t, template, "").AgentProbes(7)
	if before[0].ID == probes[0].ID || before[1].ID != probes[1].ID || spec.AgentProbes(8)[1].ID == probes[1].ID {
		t.Errorf("an ID must change with its probe and the delivery, and with nothing else: %+v became %+v", before, probes)
	}
}

func TestProbesThatCannotRunAreRefused(t *testing.T) {
	for own, want := range map[string]string{
		"readiness: {waitFor: Bootstrap}":                                   "",
		"readiness: {waitFor: Agent}":                                       "set it to Auto",
		"agent: {mode: External}":                                           "only Sandbar's own agent runs readiness.probes",
		`readiness: {probes: [{name: a, run: "a\0"}]}`:                      `probe "a" has a NUL byte`,
		"readiness: {probes: [{name: a, httpGet: {port: 1, path: /100%}}]}": "write a % as %25",
	} {
		err := merge(t, "{machine: {image: i}, readiness: {probes: [{name: up, run: x}]}}", own).Validate()
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", own, err, want)
		}
	}
}

func TestProbesGetTheEnvOfASandboxWithNoSteps(t *testing.T) {
	runs, _, err := merge(t, "recipe: {script: a, env: [{name: A, value: t}]}", "recipe: {env: [{name: A, value: s}]}").Runs(nil)
	if err != nil || len(runs) != 2 || runs[0].Env[0].Value != "t" || runs[1].Env[0].Value != "s" || len(runs[1].Steps) > 0 {
		t.Errorf("got %+v, %v", runs, err)
	}
	runs, _, err = merge(t, "", "{recipe: {env: [{name: A, value: s}]}, readiness: {probes: [{name: a, run: a}]}}").Runs(nil)
	if err != nil || len(runs) != 1 || runs[0].Env[0].Value != "s" {
		t.Errorf("with no step at all: got %+v, %v", runs, err)
	}
}

func TestNoWordOfSecretUserDataIsQuoted(t *testing.T) {
	spec := merge(t, "", "userData: {valueFrom: {secretKeyRef: {name: s, key: k}}}")
	warnings := spec.UserDataWarnings(secret("s", "k", "#cloud-config\nhunter1: a\nhunter2: a\nhunter3: a\nhunter4: a\n"))
	_, err := spec.Boot(secret("s", "k", "#cloud-config\nmerge_how: hunter2()\n"))
	if got := fmt.Sprint(warnings, err); len(warnings) != 3 || strings.Contains(got, "hunter") ||
		!strings.Contains(got, "(and 1 more)") || !strings.Contains(got, "names a merger") {
		t.Errorf("got %s", got)
	}
}

func TestLinesAndValuesOfSecretUserDataAreRedacted(t *testing.T) {
	spec := merge(t, `userData: {value: "#!/bin/sh\necho not a secret"}`, "userData: {valueFrom: {secretKeyRef: {name: s, key: k}}}")
	boot, err := spec.Boot(secret("s", "k", "#cloud-config\npassword: 'hunter2!'\nwrite_files:\n- path: /a\n  content: |\n    TOKEN=ghp_abcdefg\n"))
	if got := spec.BootSecrets(boot); err != nil || strings.Join(got, "|") != "password: 'hunter2!'|hunter2!|- path: /a|content: ||TOKEN=ghp_abcdefg|ghp_abcdefg" {
		t.Errorf("got %q, %v", got, err)
	}
}
