package grain

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"sandbar.dev/sandbar/api/v1alpha1"
)

func readFile(path string) (string, error) {
	if path != "init.yaml" {
		return "", errors.New("no file " + path)
	}
	return "#cloud-config\n{}\n", nil
}

func translateSpec(spec string) (*v1alpha1.Sandbox, []string, error) {
	return Translate("apiVersion: grain/v1\nkind: Sandbox\nspec: {"+spec+"}\n", readFile)
}

func TestEveryFieldIsTranslatedOrNamed(t *testing.T) {
	text, err := os.ReadFile("../testdata/grain.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got, warnings, err := Translate(string(text), readFile)
	if err != nil {
		t.Fatal(err)
	}
	var want v1alpha1.Sandbox
	if err := yaml.UnmarshalStrict([]byte(`
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata: {name: web-dev, annotations: {kubernetes.io/description: "A web server, café included"}}
spec:
  machine: {image: "quay.io/containerdisks/ubuntu:24.04", cpus: 4, memory: 3Gi, disk: {size: 20Gi}, architecture: arm64}
  userData: {value: "#!/bin/sh\ntouch /etc/first-boot\n"}
  readiness: {waitFor: Bootstrap, timeout: 15m0s}
  network:
    egress: Internet
    ports: [{name: tcp-80, port: 80, protocol: TCP}, {name: udp-53, port: 53, protocol: UDP}]
  recipe:
    readyName: web
    steps:
    - {name: packages, message: installing nginx, run: "set -u\napt-get update\napt-get install -y nginx\n"}
    - {name: check, run: "set -u\ntrue"}
`), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(&want, got); diff != "" {
		t.Error(diff)
	}
	var named []string
	for _, warning := range warnings {
		named = append(named, strings.Fields(warning)[0])
	}
	if diff := cmp.Diff([]string{"spec.forwards[0].host_port", "spec.gpu", "spec.mounts[0]", "spec.socket_forwards[0]"}, named); diff != "" {
		t.Error(diff)
	}
}

func TestWhatChangesGetsAWarning(t *testing.T) {
	for spec, want := range map[string]string{
		"disk_gb: 9":                     "spec.disk_gb is left out",
		"image: alpine-cloud":            "--image",
		"network: overlay":               "spec.network: overlay is left out",
		"arch: host":                     "the cluster's architecture",
		"memory: 2G":                     "spec.memory is left out: it is not a field",
		"bootstrap: {ready_name: x}":     "ready_name is left out",
		"preset: k3s, wait: userdata":    "userdata becomes Bootstrap",
		"preset: docker, userdata: 'id'": "run after the user-data",
		"bootstrap: {steps: [{name: a, run: id, user: b}]}":            "spec.bootstrap.steps[0].user is left out",
		"bootstrap: {steps: [{name: a, run: id}, {name: a, run: id}]}": "so the step is named a-2",
		"forwards: [{guest_port: 1, bind: x}]":                         "spec.forwards[0].bind is left out",
	} {
		_, warnings, err := translateSpec(spec)
		if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], want) {
			t.Errorf("%s gave %q and %v, want one warning with %q", spec, warnings, err, want)
		}
	}
}

func TestMistakesNameTheirField(t *testing.T) {
	for spec, want := range map[string]string{
		"preset: nomad":                         "spec.preset",
		"wait: forever":                         "spec.wait",
		"ready_timeout: 10":                     "spec.ready_timeout",
		"arch: mips":                            "spec.arch",
		"cpus: many":                            "line 3",
		"userdata: a, userdata_file: init.yaml": "only one of",
		"userdata_file: gone":                   "spec.userdata_file: no file gone",
		"forwards: [{host_port: 80}]":           "spec.forwards[0]",
		"bootstrap: {steps: [{name: a}]}":       "spec.bootstrap.steps[0]",
	} {
		if _, _, err := translateSpec(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", spec, err, want)
		}
	}
}

func TestAPresetComesFirstAndBringsItsDefaults(t *testing.T) {
	sandbox, _, err := translateSpec("preset: K3s, userdata_file: init.yaml, forwards: [{guest_port: 6443}], bootstrap: {steps: [{name: mine, run: id}]}")
	if err != nil {
		t.Fatal(err)
	}
	spec := sandbox.Spec
	steps := spec.Recipe.Steps
	if steps[0].Name != "k3s-packages" || steps[len(steps)-1].Name != "mine" || len(spec.Network.Ports) != 1 ||
		spec.Machine.Memory.String() != "4Gi" || spec.UserData.Value != "#cloud-config\n{}\n" {
		text, _ := yaml.Marshal(spec)
		t.Errorf("got\n%s", text)
	}
}

func TestPresetScriptsParse(t *testing.T) {
	for _, preset := range presets {
		for _, step := range preset.steps {
			if output, err := exec.CommandContext(t.Context(), "sh", "-n", "-c", step.Run).CombinedOutput(); err != nil {
				t.Errorf("%s: %v: %s", step.Name, err, output)
			}
		}
	}
}
