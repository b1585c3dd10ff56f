package install

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	appsv1 "k8s.io/api/apps/v1"

	"sandbar.dev/sandbar/hack/cluster"
	"sandbar.dev/sandbar/hack/localvirt"
)

const sandboxManifest = `
apiVersion: sandbar.dev/v1alpha1
kind: Sandbox
metadata: {name: %s}
spec:
  machine: {image: "quay.io/containerdisks/debian:12", memory: 512Mi}
  recipe: {script: %q}
`

// release is the chart's release "vms" in the namespace "operators": neither has its default name.
type release struct {
	site
	dist, repository string
}

// upgrade is how TestRelease gets its second image, and what boots from that. With the build tag full, the image is
// built from the Dockerfile and the guest is a VM.
var upgrade = struct {
	push   func(t *testing.T, repository string)
	guest  localvirt.Kind
	script string
}{
	func(t *testing.T, repository string) {
		first := must(remote.Get(must(name.NewTag(repository + ":1.0.0"))(t)))(t)
		check(t, remote.Tag(must(name.NewTag(repository+":1.1.0"))(t), first))
	},
	localvirt.Container, "systemctl is-active sandbar-agent",
}

// TestRelease installs from the files of make dist, upgrades to another image, and uninstalls.
func TestRelease(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	host := server.Listener.Addr().String()
	r := release{dist: t.TempDir(), repository: host + "/sandbar"}

	// Other platforms, or -trimpath, would compile every dependency again.
	shell(t, checkout, `make image-push VERSION=1.0.0 DIST_GOFLAGS= "$@"`,
		"DIST="+r.dist, "IMG="+r.repository+":1.0.0", "PLATFORMS=linux/"+runtime.GOARCH)
	r.checkFiles(t)

	r.site = startSite(t, cluster.Options{NoSandbar: true, Guest: localvirt.Container, Registries: []string{host}})
	containers := must(r.Namespace(t.Context(), "containers", localvirt.Container))(t)
	vms := must(r.Namespace(t.Context(), "vms", upgrade.guest))(t)
	r.helm(t, "install", "vms", "sandbar-1.0.0.tgz", "--create-namespace", "--set=image.repository="+r.repository,
		"--set=metrics.readers[0].namespace=operators,metrics.readers[0].name=prometheus")
	r.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	check(t, r.RestartControllers())
	old := r.rollOut(t)
	r.apply(t, containers, fmt.Sprintf(sandboxManifest, "before", "echo made >/made"))
	r.expectSettled(t, containers, "before", "Ready")
	before := r.versions(t, containers)

	upgrade.push(t, r.repository)
	r.helm(t, "upgrade", "vms", "sandbar-1.0.0.tgz", "--reuse-values",
		fmt.Sprintf("--set=image.tag=1.1.0,namespaces={%s,%s}", containers, vms))
	current := r.rollOut(t)
	old.Stop()
	r.apply(t, vms, fmt.Sprintf(sandboxManifest, "after", upgrade.script))
	r.expectSettled(t, vms, "after", "Ready")
	for namespace, tag := range map[string]string{containers: "1.0.0", vms: "1.1.0"} {
		if images := r.kubectl(t, "-n", namespace, "get", "vm", "-o=jsonpath={..containerDisk.image}"); !strings.Contains(images, r.repository+":"+tag) {
			t.Errorf("the VM in %s has the disks %s, want the agent's %s", namespace, images, tag)
		}
	}
	if after := r.versions(t, containers); after != before {
		t.Errorf("the upgrade changed\n%s\nto\n%s", before, after)
	}
	r.checkMetrics(t, current, vms)
	r.checkUninstall(t, current, containers)
}

func (r release) helm(t *testing.T, args ...string) string {
	t.Helper()
	cmd := r.Command(t.Context(), "helm", append(args, "--namespace=operators")...)
	cmd.Dir = r.dist
	return output(t, cmd)
}

func (r release) checkFiles(t *testing.T) {
	plugin := "kubectl-sandbox-linux-" + runtime.GOARCH
	want := "install.yaml: OK\n" + plugin + ": OK\nsandbar-1.0.0.tgz: OK\nsandbar-image.tar: OK"
	if got := shell(t, r.dist, "sha256sum --check SHA256SUMS"); got != want {
		t.Errorf("the checksums say\n%s\nwant\n%s", got, want)
	}
	if got := shell(t, r.dist, `"./$1" --version`, plugin); !strings.Contains(got, "1.0.0") {
		t.Errorf("the plugin's version is %q", got)
	}
	if image := manager(t, read(t, r.dist+"/install.yaml")).Image; image != r.repository+":1.0.0" {
		t.Errorf("install.yaml runs %s", image)
	}
}

// rollOut does a kubelet's part: it runs the Deployment's image, with its arguments and service account.
func (r release) rollOut(t *testing.T) *cluster.Manager {
	t.Helper()
	deployment := r.kubectl(t, "-n", "operators", "get", "deployment", "vms", "-o=yaml")
	pod := ofKind[appsv1.Deployment](t, deployment, "Deployment")[0].Spec.Template.Spec
	container := pod.Containers[0]
	// Here the pod's addresses would be all of this machine's.
	args := slices.DeleteFunc(arguments(container, "operators"), func(arg string) bool {
		return arg == fmt.Sprintf("--health-probe-bind-address=:%d", container.Ports[0].ContainerPort) ||
			arg == fmt.Sprintf("--metrics-bind-address=:%d", container.Ports[1].ContainerPort)
	})
	if len(args) != len(container.Args)-2 {
		t.Fatalf("the ports %v are not those of %q", container.Ports, container.Args)
	}
	manager := must(r.StartManager(t.Context(), cluster.ManagerOptions{
		Binary: pullManager(t, container.Image), Args: args, Namespace: "operators", ServiceAccount: pod.ServiceAccountName,
	}))(t)
	for _, path := range []string{container.LivenessProbe.HTTPGet.Path, container.ReadinessProbe.HTTPGet.Path} {
		eventually(t, func() error {
			_, err := get("http://"+manager.HealthAddress+path, "")
			return err
		})
	}
	return manager
}

// versions changes with any write to a Sandbox or its Secret, and with any edit or restart of its VM.
func (r release) versions(t *testing.T, namespace string) string {
	t.Helper()
	const each = `-o=jsonpath={range .items[*]}{.kind} {.metadata.uid} {.metadata.%s}{"\n"}{end}`
	return r.kubectl(t, "-n", namespace, "get", "sandbox,secret", fmt.Sprintf(each, "resourceVersion")) + "\n" +
		r.kubectl(t, "-n", namespace, "get", "virtualmachine,virtualmachineinstance", fmt.Sprintf(each, "generation"))
}

// checkMetrics wants each metric of the dashboard and the alerts to be served, and to readers only.
func (r release) checkMetrics(t *testing.T, manager *cluster.Manager, namespace string) {
	r.kubectl(t, "-n", "operators", "create", "serviceaccount", "prometheus")
	url := "https://" + manager.MetricsAddress + "/metrics"
	for token, want := range map[string]string{"": "401", "forged": "401", r.kubectl(t, "-n", "operators", "create", "token", "vms"): "403"} {
		if _, err := get(url, token); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want status %s", err, want)
		}
	}
	r.apply(t, namespace, `
{apiVersion: sandbar.dev/v1alpha1, kind: SandboxPool, metadata: {name: empty}, spec: {templateRef: {name: none}, replicas: 0}}
---
{apiVersion: sandbar.dev/v1alpha1, kind: Sandbox, metadata: {name: bad}, spec: {machine: {image: none}, userData: {value: "#cloud-config\n["}}}`)
	queries := read(t, checkout+"/charts/sandbar/files/alerts.yaml") + read(t, checkout+"/charts/sandbar/files/dashboard.json")
	names := regexp.MustCompile(`\b[a-z]+(_[a-z]+)+\b`).FindAllString(queries, -1)
	if !slices.Contains(names, "sandbar_sandboxes") {
		t.Fatalf("found only the names %q", names)
	}
	token := r.kubectl(t, "-n", "operators", "create", "token", "prometheus")
	eventually(t, func() error {
		served, err := get(url, token)
		for _, name := range names {
			if name != "histogram_quantile" && !strings.Contains(served, "\n"+name+"{") && !strings.Contains(served, "\n"+name+" ") {
				err = errors.Join(err, fmt.Errorf("%s is not served", name))
			}
		}
		return err
	})
}

func (r release) checkUninstall(t *testing.T, manager *cluster.Manager, namespace string) {
	// Helm upgrades what is in a release's manifest, and by default deletes it too.
	if manifest := r.helm(t, "get", "manifest", "vms"); !strings.Contains(manifest, "name: sandboxes.sandbar.dev") {
		t.Error("the CRDs are not part of the release")
	}
	manager.Stop()
	r.helm(t, "uninstall", "vms")
	vm := r.kubectl(t, "-n", namespace, "get", "sandbox", "before", "-o=jsonpath={.status.virtualMachine}")
	guest := must(r.Virt.Instance(namespace, vm))(t)
	if !guest.Alive() {
		t.Error("the guest ended with the release")
	}
	r.kubectl(t, "-n", namespace, "delete", "sandbox", "before")
	eventually(t, func() error {
		if left := r.kubectl(t, "-n", namespace, "get", "virtualmachine,secret", "-o=name"); left != "" || guest.Alive() {
			return fmt.Errorf("left behind: %q; the guest runs: %t", left, guest.Alive())
		}
		return nil
	})
}

// The manager signs its own certificate.
var trusting = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

func get(url, token string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := trusting.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
