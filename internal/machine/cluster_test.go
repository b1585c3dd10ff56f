package machine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	cdiv1 "sandbar.dev/sandbar/internal/cdi"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

func newVM(t *testing.T, machine string) *virtv1.VirtualMachine {
	return VirtualMachine(Owner{Namespace: "team"}, "lab-0", machineSpec(t, machine), &Applied{}, "agent:1")
}

func TestOnlyAClusterWithIPv6FirstAddsNetworkData(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.244.0.7"), netip.MustParseAddr("fd00:10:244::7")
	for name, test := range map[string]struct {
		podIPs []netip.Addr
		own    bool
		want   string
	}{
		"outside a pod": {}, "IPv4 first": {podIPs: []netip.Addr{v4, v6}}, "the user's own": {podIPs: []netip.Addr{v6}, own: true},
		"IPv6 first": {podIPs: []netip.Addr{v6, v4}, want: "{type: dhcp4}"},
		"IPv6 alone": {podIPs: []netip.Addr{v6}, want: `dns_nameservers: ["fd00:10:96::a"], dns_search: ["team.svc.cluster.local","svc.cluster.local"]`},
	} {
		vm := VirtualMachine(Owner{Namespace: "team"}, "lab-0", machineSpec(t, "{image: i}"), &Applied{HasNetworkData: test.own}, "agent:1")
		Cluster{
			ManagerNamespace: "sandbar", PodIPs: test.podIPs, Nameservers: []netip.Addr{netip.MustParseAddr("fd00:10:96::a")},
			SearchDomains: []string{"sandbar.svc.cluster.local", "svc.cluster.local"},
		}.AddNetworkData(vm)
		if got := vm.Spec.Template.Spec.Volumes[1].CloudInitNoCloud.NetworkData; !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, want %q in it", name, got, test.want)
		}
	}
}

func TestTheImporterGetsWhatItCanPull(t *testing.T) {
	for image, want := range map[string]string{
		"debian:12": "debian:12", "host:5000/debian:12": "host:5000/debian:12",
		"debian:12@sha256:0a": "debian@sha256:0a", "host:5000/a/debian:12@sha256:0a": "host:5000/a/debian@sha256:0a", "host:5000/debian@sha256:0a": "host:5000/debian@sha256:0a",
	} {
		source := newVM(t, fmt.Sprintf("{image: %q, architecture: arm64, disk: {size: 2Gi}}", image)).Spec.DataVolumeTemplates[0].Spec.Source.Registry
		if *source.URL != "docker://"+want || source.Platform.Architecture != "arm64" {
			t.Errorf("%s: got %s for %v", image, *source.URL, source.Platform)
		}
	}
}

func TestARootIsReadWriteOnceUnlessCDIKnowsItsClass(t *testing.T) {
	for profile, want := range map[*cdiv1.StorageProfile]string{
		nil: "[ReadWriteOnce]", {}: "[ReadWriteOnce]",
		decode[cdiv1.StorageProfile](t, "status: {claimPropertySets: [{accessModes: [ReadWriteMany]}]}"): "[]",
	} {
		vm := newVM(t, "{image: i, disk: {size: 2Gi}}")
		AddAccessModes(vm, profile)
		if got := fmt.Sprint(vm.Spec.DataVolumeTemplates[0].Spec.Storage.AccessModes); got != want {
			t.Errorf("%+v: got %s, want %s", profile, got, want)
		}
	}
}

func TestTheDefaultClassIsCDIs(t *testing.T) {
	classes := decode[storagev1.StorageClassList](t, `items:
- metadata: {name: plain}
- metadata: {name: old, creationTimestamp: "2025-01-01T00:00:00Z", annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
- metadata: {name: young, creationTimestamp: "2026-01-01T00:00:00Z", annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
- metadata: {name: virt, annotations: {storageclass.kubevirt.io/is-default-virt-class: "true"}}`).Items
	for count, want := range []string{"", "", "old", "young", "virt"} {
		if got := DefaultStorageClass(classes[:count]); got != want {
			t.Errorf("of the first %d: got %q, want %q", count, got, want)
		}
	}
}

func TestAnInstancesPodIsItsOwnOnItsNode(t *testing.T) {
	pod := func(name, owner, node, phase string) corev1.Pod {
		return *decode[corev1.Pod](t, fmt.Sprintf("{metadata: {name: %s, ownerReferences: [{uid: %s, controller: true}]}, spec: {nodeName: %s}, status: {phase: %s}}", name, owner, node, phase))
	}
	pods := []corev1.Pod{pod("earlier", "other", "a", "Running"), pod("left", "this", "b", "Succeeded"), pod("source", "this", "a", "Running"), pod("target", "this", "b", "Running")}
	for node, want := range map[string]string{"a": "source", "b": "target", "c": ""} {
		got := PodOf(decode[virtv1.VirtualMachineInstance](t, "{metadata: {uid: this}, status: {nodeName: "+node+"}}"), pods)
		if (got == nil) != (want == "") || got != nil && got.Name != want {
			t.Errorf("on node %s: got %v, want %q", node, got, want)
		}
	}
}

func TestAVMKeepsOutOfMeshesAndLetsANodeDrain(t *testing.T) {
	vm := newVM(t, "{image: i}")
	template := vm.Spec.Template
	if pod := template.ObjectMeta; pod.Labels["sidecar.istio.io/inject"] != "false" || pod.Labels["istio.io/dataplane-mode"] != "none" ||
		pod.Annotations["linkerd.io/inject"] != "disabled" || template.Spec.EvictionStrategy != "LiveMigrateIfPossible" {
		t.Errorf("got %+v", template)
	}
}

func TestOnlyAStartBringsTheCurrentAgentAndAnEvictionStrategy(t *testing.T) {
	for has, want := range map[virtv1.EvictionStrategy]bool{"": true, "None": false} {
		vm := newVM(t, "{image: i}")
		vm.UID, vm.ResourceVersion, vm.Spec.Template.Spec.EvictionStrategy = "this", "7", has
		if got := string(StopPatch(vm)); got != `{"metadata":{"uid":"this"},"spec":{"runStrategy":"Halted"}}` {
			t.Errorf("the stop is %s", got)
		}
		vm.Spec.RunStrategy = new(virtv1.RunStrategyHalted)
		stored, _ := json.Marshal(vm)
		patch, err := StartPatch(bytes.Replace(stored, []byte(`"image":"agent:1"`), []byte(`"image":"agent:1","undeclared":1`), 1), "agent:2")
		if err != nil || bytes.Contains(patch, []byte("LiveMigrateIfPossible")) != want {
			t.Errorf("with %q the start is %s, %v", has, patch, err)
		}
		for _, part := range []string{`"runStrategy":"Always"`, `"resourceVersion":"7"`, `"image":"agent:2","undeclared":1`, `"image":"i"`} {
			if !bytes.Contains(patch, []byte(part)) {
				t.Errorf("no %s in %s", part, patch)
			}
		}
	}
}
