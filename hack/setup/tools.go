package setup

import (
	"context"
	"io"
	"path/filepath"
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
