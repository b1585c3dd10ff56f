package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/hack/internal/proc"
)

// startLimit is generous, since tests start clusters on machines that are busy compiling.
const startLimit = 5 * time.Minute

var serviceRange = netip.MustParsePrefix("10.96.0.0/16")

func (c *Cluster) file(name string) string { return filepath.Join(c.Dir, name) }

// LogPath is the log of etcd, kube-apiserver or kube-controller-manager.
func (c *Cluster) LogPath(tool string) string { return c.file(tool + ".log") }

func (c *Cluster) run(dir, tool string, args ...string) (*proc.Process, error) {
	cmd := exec.Command(filepath.Join(dir, tool), args...)
	// Memory is plentiful where processors are not, and in a VM a page that was given back is slow to get again.
	cmd.Env = append(os.Environ(), "GOGC=200", "GODEBUG=madvdontneed=0")
	return proc.Start(cmd, c.LogPath(tool))
}

func (c *Cluster) startControlPlane(ctx context.Context) error {
	addresses, err := c.slot.freeAddresses(3)
	if err != nil {
		return err
	}
	if c.identity, err = newIdentity(c.slot.host()); err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		"tls.crt": c.identity.certPEM, "tls.key": c.identity.keyPEM,
		"tokens.csv": c.identity.tokenFile(), "audit-policy.yaml": []byte(auditPolicy),
	} {
		if err := os.WriteFile(c.file(name), content, 0o600); err != nil {
			return err
		}
	}
	c.Config = &rest.Config{
		Host:            "https://" + addresses[0],
		TLSClientConfig: rest.TLSClientConfig{CAData: c.identity.certPEM},
		BearerToken:     c.identity.tokens[adminUser],
		QPS:             -1,
	}
	c.Kubeconfig = c.file("kubeconfig")
	if err := writeKubeconfig(c.Kubeconfig, c.Config, ""); err != nil {
		return err
	}
	if c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: Scheme()}); err != nil {
		return err
	}

	c.etcdURL = "https://" + addresses[1]
	peerURL := "http://" + addresses[2]
	c.etcd, err = c.run(c.tools, "etcd",
		"--data-dir="+filepath.Join(c.slot.ramDir, "etcd"), "--unsafe-no-fsync", "--quota-backend-bytes=8000000000",
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--cert-file="+c.file("tls.crt"), "--key-file="+c.file("tls.key"),
		"--client-cert-auth", "--trusted-ca-file="+c.file("tls.crt"),
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL,
	)
	if err != nil {
		return err
	}
	return c.startAPIServer(ctx)
}

func (c *Cluster) startAPIServer(ctx context.Context) error {
	server, err := url.Parse(c.Config.Host)
	if err != nil {
		return err
	}
	cert, key := c.file("tls.crt"), c.file("tls.key")
	c.apiServer, err = c.run(c.servers, "kube-apiserver",
		"--etcd-servers="+c.etcdURL, "--etcd-cafile="+cert, "--etcd-certfile="+cert, "--etcd-keyfile="+key,
		"--bind-address="+server.Hostname(), "--secure-port="+server.Port(),
		"--advertise-address="+server.Hostname(), "--endpoint-reconciler-type=none",
		"--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--token-auth-file="+c.file("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--service-cluster-ip-range="+serviceRange.String(),
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		// These two wait for controllers that do not run here.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--kubelet-client-certificate="+cert, "--kubelet-client-key="+key,
		"--proxy-client-cert-file="+cert, "--proxy-client-key-file="+key, "--requestheader-client-ca-file="+cert,
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--audit-policy-file="+c.file("audit-policy.yaml"), "--audit-log-path="+c.file(auditLog),
		"--audit-log-maxsize=100000",
	)
	if err != nil {
		return err
	}
	httpClient, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return err
	}
	err = await(ctx, "the API server", c.apiServer, c.LogPath("kube-apiserver"), answers(httpClient, c.Config.Host+"/readyz"))
	if err != nil && c.etcd.Exited() {
		return fmt.Errorf("etcd has ended:\n%s", proc.Tail(c.LogPath("etcd"), 15))
	}
	return err
}

// RestartAPIServer kills kube-apiserver, which breaks every watch, and starts it again at the same address.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	c.apiServer.Kill()
	err := c.startAPIServer(ctx)
	c.mu.Unlock()
	if err == nil {
		err = c.Virt.AwaitAPI(ctx)
	}
	if err != nil {
		return err
	}
	// A garbage collector that lived through the outage can miss an owner that was deleted just then.
	return c.RestartControllers()
}

// RestartControllers starts kube-controller-manager afresh. Left alone, its garbage collector takes up to 30 seconds
// to learn of a new CRD.
func (c *Cluster) RestartControllers() error {
	if err := c.startControllers(); err != nil {
		return err
	}
	return c.awaitGarbageCollector(context.Background())
}

// awaitGarbageCollector leaves it an object whose owner does not exist.
func (c *Cluster) awaitGarbageCollector(ctx context.Context) error {
	litter := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, GenerateName: "litter-",
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "gone", UID: "gone"}},
	}}
	if err := c.Client.Create(ctx, litter); err != nil {
		return err
	}
	c.mu.Lock()
	controllers := c.controllers
	c.mu.Unlock()
	return await(ctx, "garbage collection", controllers, c.LogPath("kube-controller-manager"), func(ctx context.Context) bool {
		return apierrors.IsNotFound(c.Client.Get(ctx, client.ObjectKeyFromObject(litter), litter))
	})
}

func (c *Cluster) startControllers() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.controllers != nil {
		c.controllers.Kill()
	}
	kubeconfig := c.file("controllers.kubeconfig")
	if err := writeKubeconfig(kubeconfig, c.configFor(controllersUser), ""); err != nil {
		return err
	}
	c.controllers, err = c.run(c.servers, "kube-controller-manager",
		"--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=1000", "--kube-api-burst=2000",
		"--controllers=garbage-collector-controller,namespace-controller,resourcequota-controller,"+
			"clusterrole-aggregation-controller,persistentvolumeclaim-protection-controller",
	)
	return err
}

// await waits for something that a process should bring about, and quotes its log if it does not.
func await(ctx context.Context, what string, process *proc.Process, logPath string, met func(context.Context) bool) error {
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, startLimit, true, func(ctx context.Context) (bool, error) {
		if process.Exited() {
			return false, fmt.Errorf("the process exited with code %d", process.ExitCode())
		}
		return met(ctx), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w; %s ends:\n%s", what, err, logPath, proc.Tail(logPath, 15))
	}
	return nil
}

// answers is the condition that a GET gives 200.
func answers(httpClient *http.Client, url string) func(context.Context) bool {
	return func(ctx context.Context) bool {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return false
		}
		response, err := httpClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
}
