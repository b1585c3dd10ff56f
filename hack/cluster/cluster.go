// Package cluster starts the local cluster: etcd, kube-apiserver and kube-controller-manager, localvirt in place of
// KubeVirt, and the manager under its shipped RBAC. Any number can run on one host, and each ends with the process
// that started it.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/internal/proc"
	"sandbar.dev/sandbar/hack/localvirt"
	"sandbar.dev/sandbar/hack/setup"
	"sandbar.dev/sandbar/hack/simulated"
)

// The images that every cluster serves.
const (
	Debian12   = "quay.io/containerdisks/debian:12"
	Debian13   = "quay.io/containerdisks/debian:13"
	AgentImage = "sandbar.local/sandbar:dev"
)

// Options say what a cluster has. The zero value is a whole cluster with QEMU guests, offline.
type Options struct {
	// Dir keeps the kubeconfig, logs and disks. The default is a temporary directory that Stop removes.
	Dir string
	// Guest is what runs a VM, unless its namespace says otherwise.
	Guest localvirt.Kind
	// Registries are the hosts that images may be pulled from, or localvirt.AnyRegistry.
	Registries []string
	// Online gives guests a route out.
	Online bool
	// Kubernetes is the version of the API server and its controllers. The default is that of setup.Tools.
	Kubernetes string

	NoKubeVirt bool // see InstallKubeVirt; implies NoCDI
	NoCDI      bool // see InstallCDI
	NoSandbar  bool // no CRDs, RBAC or manager
	NoManager  bool // see StartManager
	Manager    ManagerOptions
}

// Cluster is a running local cluster.
type Cluster struct {
	Dir string
	// Kubeconfig, Config and Client are an administrator's. Client has no cache and no rate limit.
	Kubeconfig string
	Config     *rest.Config
	Client     client.WithWatch
	// Virt stands in for KubeVirt and CDI.
	Virt *localvirt.Host
	// Simulated holds the guests of simulated.Kind.
	Simulated *simulated.Fleet

	slot     *slot
	tools    string
	servers  string // the directory of kube-apiserver and kube-controller-manager
	checkout string
	identity identity

	mu                           sync.Mutex
	etcd, apiServer, controllers *proc.Process
	etcdURL                      string
	managers                     []*Manager
}

// Start returns once everything that the options ask for is serving. The context bounds only the start.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	slot, err := claimSlot()
	if err != nil {
		return nil, err
	}
	c := &Cluster{slot: slot, Simulated: simulated.NewFleet()}
	if err := c.start(ctx, opts); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) (err error) {
	if c.checkout, err = setup.Checkout(ctx); err != nil {
		return err
	}
	if c.tools, err = setup.Tools(ctx); err != nil {
		return err
	}
	if c.servers = c.tools; opts.Kubernetes != "" {
		if c.servers, err = setup.Kubernetes(ctx, opts.Kubernetes); err != nil {
			return err
		}
	}
	c.Dir = c.slot.diskDir
	if opts.Dir != "" {
		if c.Dir, err = filepath.Abs(opts.Dir); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return err
	}
	if err := c.startControlPlane(ctx); err != nil {
		return err
	}
	if err := c.startVirt(ctx, opts); err != nil {
		return err
	}
	if !opts.NoSandbar {
		if err := c.installSandbar(ctx); err != nil {
			return err
		}
	}
	if err := c.startControllers(); err != nil {
		return err
	}
	if !opts.NoSandbar && !opts.NoManager {
		if _, err := c.StartManager(ctx, opts.Manager); err != nil {
			return err
		}
	}
	return c.awaitGarbageCollector(ctx)
}

func (c *Cluster) startVirt(ctx context.Context, opts Options) (err error) {
	c.Virt, err = localvirt.New(ctx, localvirt.Options{
		Config:      c.configFor(localvirt.User),
		Dir:         filepath.Join(c.Dir, "localvirt"),
		Pods:        c.slot.pods,
		Services:    serviceRange,
		Certificate: c.identity.certificate,
		Guest:       opts.Guest,
		StandIns:    map[localvirt.Kind]localvirt.StandIn{simulated.Kind: c.Simulated},
		Registries:  opts.Registries,
		Online:      opts.Online,
	})
	if err != nil {
		return err
	}
	// Only QEMU can boot the real images, and only when their registry may be asked.
	if !c.Virt.MayPull(Debian12) || c.Virt.DefaultKind() != localvirt.VM {
		c.Virt.AddImage(Debian12, localvirt.Image{Release: setup.Debian12})
		c.Virt.AddImage(Debian13, localvirt.Image{Release: setup.Debian13})
	}
	if opts.NoKubeVirt {
		return nil
	}
	if !opts.NoCDI {
		if err := c.Virt.InstallCDI(ctx); err != nil {
			return err
		}
	}
	return c.Virt.InstallKubeVirt(ctx)
}

func (c *Cluster) installSandbar(ctx context.Context) error {
	for _, args := range [][]string{
		{"apply", "--server-side", "-k", "config/crd"},
		{"apply", "--server-side", "-k", "config/rbac"},
		{"wait", "--for=condition=Established", "crd", "--all"},
	} {
		if output, err := c.Command(ctx, "kubectl", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("kubectl %v: %w\n%s", args, err, output)
		}
	}
	return nil
}

// InstallKubeVirt adds KubeVirt to a cluster that started without it.
func (c *Cluster) InstallKubeVirt(ctx context.Context) error {
	if err := c.Virt.InstallKubeVirt(ctx); err != nil {
		return err
	}
	return c.RestartControllers()
}

// InstallCDI adds CDI to a cluster that started without it.
func (c *Cluster) InstallCDI(ctx context.Context) error {
	if err := c.Virt.InstallCDI(ctx); err != nil {
		return err
	}
	return c.RestartControllers()
}

// Stop ends every process and guest of the cluster.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, manager := range c.managers {
		manager.Kill()
	}
	var err error
	if c.Virt != nil {
		err = c.Virt.Stop()
	}
	for _, process := range []*proc.Process{c.controllers, c.apiServer, c.etcd} {
		if process != nil {
			process.Kill()
		}
	}
	return errors.Join(err, c.slot.release())
}

// Tool is the path of kubectl, helm or kustomize.
func (c *Cluster) Tool(name string) string { return filepath.Join(c.tools, name) }

// Path lists the directories that hold the tools and what Build has built.
func (c *Cluster) Path() string { return binDir(c.checkout) + string(os.PathListSeparator) + c.tools }

// Command runs kubectl, helm or kustomize in the checkout, as the cluster's administrator.
func (c *Cluster) Command(ctx context.Context, tool string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Tool(tool), args...)
	cmd.Dir = c.checkout
	cmd.Env = append(c.Env(), "GOGC=400") // kubectl is done before it needs to collect
	return cmd
}

// Env is this process's environment, with KUBECONFIG and PATH set for the cluster.
func (c *Cluster) Env() []string {
	return slices.Concat(os.Environ(), []string{
		"KUBECONFIG=" + c.Kubeconfig,
		"KUBECACHEDIR=" + filepath.Join(c.Dir, "kubecache"),
		"PATH=" + c.Path() + string(os.PathListSeparator) + os.Getenv("PATH"),
	})
}

// Namespace creates a namespace with a unique name, whose VMs run as the given kind, or as the default for "".
func (c *Cluster) Namespace(ctx context.Context, prefix string, kind localvirt.Kind) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}
	if kind != "" {
		namespace.Annotations = map[string]string{localvirt.KindAnnotation: string(kind)}
	}
	err := c.Client.Create(ctx, namespace)
	return namespace.Name, err
}

// Scheme knows the types of Kubernetes, KubeVirt, CDI and Sandbar.
func Scheme() *runtime.Scheme {
	scheme := localvirt.Scheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		panic(err)
	}
	return scheme
}
