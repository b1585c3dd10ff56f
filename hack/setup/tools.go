package setup

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
)

// Tools returns a directory with etcd, kube-apiserver, kube-controller-manager, kubectl, helm, kustomize and
// golangci-lint.
func Tools(ctx context.Context) (string, error) {
	dir, err := cached(ctx, job{
		name: "tools", title: "installing Kubernetes, etcd, helm, kustomize and golangci-lint",
		inputs: []string{script("tools.sh")},
		build: func(dir string, log io.Writer) error {
			return run(command(ctx, false, bash("tools.sh", dir)...), log)
		},
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "bin"), nil
}

// ControllerGen returns the path of the controller-gen that hack/tools.mod pins, which Go builds and caches.
func ControllerGen(ctx context.Context) (string, error) {
	checkout, err := Checkout(ctx)
	if err != nil {
		return "", err
	}
	return goOutput(ctx, "tool", "-modfile="+filepath.Join(checkout, "hack", "tools.mod"), "-n", "controller-gen")
}

// Checkout returns the top directory of the checkout that holds the working directory.
func Checkout(ctx context.Context) (string, error) {
	goMod, err := goOutput(ctx, "env", "GOMOD")
	return filepath.Dir(goMod), err
}

func goOutput(ctx context.Context, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
