package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/hack/internal/proc"
)

// startLimit is generous, since tests start clusters on machines that are busy compiling.
const startLimit = 5 * time.Minute

func (c *Cluster) file(name string) string { return filepath.Join(c.Dir, name) }

// LogPath is the log of etcd, kube-apiserver or kube-controller-manager.
func (c *Cluster) LogPath(tool string) string { return c.file(tool + ".log") }

func (c *Cluster) run(tool string, args ...string) (*proc.Process, error) {
	cmd := exec.Command(c.Tool(tool), args...)
	// Memory is plentiful where processors are not.
	cmd.Env = append(os.Environ(), "GOGC=200")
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
	c.etcd, err = c.run("etcd",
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
	c.apiServer, err = c.run("kube-apiserver",
		"--etcd-servers="+c.etcdURL, "--etcd-cafile="+cert, "--etcd-certfile="+cert, "--etcd-keyfile="+key,
		"--bind-address="+server.Hostname(), "--secure-port="+server.Port(),
		"--advertise-address="+server.Hostname(), "--endpoint-reconciler-type=none",
		"--tls-cert-file="+cert, "--tls-private-key-file="+key,
		"--token-auth-file="+c.file("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+key, "--service-account-signing-key-file="+key,
		"--service-cluster-ip-range=10.96.0.0/16",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		// These two wait for controllers that do not run here.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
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
	err = awaitOK(ctx, httpClient, c.Config.Host+"/readyz", c.apiServer, c.LogPath("kube-apiserver"))
	if err != nil && c.etcd.Exited() {
		return fmt.Errorf("etcd has ended:\n%s", proc.Tail(c.LogPath("etcd"), 15))
	}
	return err
}

// RestartAPIServer kills kube-apiserver, which breaks every watch, and starts it again at the same address.
func (c *Cluster) RestartAPIServer(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.apiServer.Kill()
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	return c.Virt.AwaitAPI(ctx)
}

// RestartControllers starts kube-controller-manager afresh. Left alone, its garbage collector takes up to 30 seconds
// to learn of a new CRD.
func (c *Cluster) RestartControllers() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.controllers != nil {
		c.controllers.Kill()
	}
	kubeconfig := c.file("controllers.kubeconfig")
	if err := writeKubeconfig(kubeconfig, c.configFor(controllersUser), ""); err != nil {
		return err
	}
	c.controllers, err = c.run("kube-controller-manager",
		"--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=1000", "--kube-api-burst=2000",
		"--controllers=garbage-collector-controller,namespace-controller,resourcequota-controller,"+
			"clusterrole-aggregation-controller,persistentvolumeclaim-protection-controller",
	)
	return err
}

// awaitOK waits until a process answers a GET with 200, and quotes its log if it does not.
func awaitOK(ctx context.Context, httpClient *http.Client, url string, process *proc.Process, logPath string) error {
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, startLimit, true, func(ctx context.Context) (bool, error) {
		if process.Exited() {
			return false, fmt.Errorf("it exited with code %d", process.ExitCode())
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return false, err
		}
		if response, err := httpClient.Do(request); err == nil {
			return response.StatusCode == http.StatusOK, response.Body.Close()
		}
		return false, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w; %s ends:\n%s", url, err, logPath, proc.Tail(logPath, 15))
	}
	return nil
}
