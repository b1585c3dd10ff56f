package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/hack/internal/proc"
	"sandbar.dev/sandbar/hack/iso"
	"sandbar.dev/sandbar/hack/localvirt"
)

// The service account that config/rbac ships.
const (
	ManagerNamespace      = "sandbar-system"
	ManagerServiceAccount = "sandbar"
)

// ManagerOptions vary how the manager runs. The zero value runs the checkout's, as shipped.
type ManagerOptions struct {
	// Args follow the cluster's own flags, and so override them.
	Args []string
	// Env is added to the environment.
	Env []string
	// Binary replaces the manager built from the checkout.
	Binary string
	// Namespace and ServiceAccount replace the shipped account.
	Namespace, ServiceAccount string
	// ProxyURL is an HTTP proxy that the manager tunnels through.
	ProxyURL string
	// Server is a plain-HTTP reverse proxy that the manager takes for the API server. It gets no token, and passes
	// requests on with ManagerConfig.
	Server string
}

// Manager is one run of the manager.
type Manager struct {
	HealthAddress, MetricsAddress string
	// ProfileAddress serves /debug/pprof.
	ProfileAddress string
	LogPath        string

	user    string
	process *proc.Process
}

// StartManager runs a manager, beside any that are running, and waits until it answers /healthz.
func (c *Cluster) StartManager(ctx context.Context, opts ManagerOptions) (*Manager, error) {
	if c.Manager() == nil {
		if err := c.AddAgentImage(ctx, AgentImage); err != nil {
			return nil, err
		}
	}
	if opts.Binary == "" {
		path, err := Build(ctx, ManagerBinary)
		if err != nil {
			return nil, err
		}
		opts.Binary = path
	}
	opts.Namespace = cmp.Or(opts.Namespace, ManagerNamespace)
	opts.ServiceAccount = cmp.Or(opts.ServiceAccount, ManagerServiceAccount)
	config, err := c.ServiceAccountConfig(ctx, opts.Namespace, opts.ServiceAccount)
	if err != nil {
		return nil, err
	}
	config.Host = cmp.Or(opts.Server, config.Host)
	manager, err := c.runManager(config, opts)
	if err != nil {
		return nil, err
	}
	healthy := answers(http.DefaultClient, "http://"+manager.HealthAddress+"/healthz")
	if err := await(ctx, "the manager", manager.process, manager.LogPath, healthy); err != nil {
		manager.Kill()
		return nil, err
	}
	return manager, nil
}

func (c *Cluster) runManager(config *rest.Config, opts ManagerOptions) (*Manager, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := "manager"
	if len(c.managers) > 0 {
		name = fmt.Sprintf("manager-%d", len(c.managers)+1)
	}
	kubeconfig := c.file(name + ".kubeconfig")
	addresses, err := c.slot.freeAddresses(3)
	if err := errors.Join(err, writeKubeconfig(kubeconfig, config, opts.ProxyURL)); err != nil {
		return nil, err
	}
	manager := &Manager{
		HealthAddress: addresses[0], MetricsAddress: addresses[1], ProfileAddress: addresses[2], LogPath: c.file(name + ".log"),
		user: fmt.Sprintf("system:serviceaccount:%s:%s", opts.Namespace, opts.ServiceAccount),
	}
	cmd := exec.Command(opts.Binary, append([]string{
		"--kubeconfig=" + kubeconfig,
		"--agent-image=" + AgentImage,
		"--manager-namespace=" + opts.Namespace,
		"--leader-election-namespace=" + opts.Namespace,
		"--health-probe-bind-address=" + manager.HealthAddress,
		"--metrics-bind-address=" + manager.MetricsAddress,
		"--pprof-bind-address=" + manager.ProfileAddress,
	}, opts.Args...)...)
	cmd.Env = append(os.Environ(), opts.Env...)
	if manager.process, err = proc.Start(cmd, manager.LogPath); err != nil {
		return nil, err
	}
	c.managers = append(c.managers, manager)
	return manager, nil
}

// Manager is the one that was started last, or nil.
func (c *Cluster) Manager() *Manager {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.managers) == 0 {
		return nil
	}
	return c.managers[len(c.managers)-1]
}

// Stop sends SIGTERM and waits, as a rollout does.
func (m *Manager) Stop() { m.process.Stop(30 * time.Second) }

// Kill sends SIGKILL and waits.
func (m *Manager) Kill() { m.process.Kill() }

// Signal sends any signal.
func (m *Manager) Signal(signal syscall.Signal) { m.process.Signal(signal) }

// Pid is the manager's process id.
func (m *Manager) Pid() int { return m.process.Pid() }

// Exited reports whether the manager has ended.
func (m *Manager) Exited() bool { return m.process.Exited() }

// Log is all that the manager has printed, or the reason that it cannot be read.
func (m *Manager) Log() string {
	text, err := os.ReadFile(m.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// ManagerConfig has the rights of the shipped service account.
func (c *Cluster) ManagerConfig(ctx context.Context) (*rest.Config, error) {
	return c.ServiceAccountConfig(ctx, ManagerNamespace, ManagerServiceAccount)
}

// ServiceAccountConfig has the rights of an existing service account.
func (c *Cluster) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](365 * 24 * 60 * 60)},
	}
	if err := c.Client.SubResource("token").Create(ctx, account, request); err != nil {
		return nil, fmt.Errorf("getting a token for %s/%s: %w", namespace, name, err)
	}
	config := rest.CopyConfig(c.Config)
	config.BearerToken = request.Status.Token
	return config, nil
}

// AddAgentImage serves the checkout's agent under an image name.
func (c *Cluster) AddAgentImage(ctx context.Context, name string) error {
	agent, err := Build(ctx, AgentBinary)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(c.Dir, "agent-")
	if err != nil {
		return err
	}
	disk := filepath.Join(dir, "agent.iso")
	if err := iso.WriteAgent(disk, agent); err != nil {
		return err
	}
	c.Virt.AddImage(name, localvirt.Image{Disk: disk})
	return nil
}
