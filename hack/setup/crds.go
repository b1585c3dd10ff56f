package setup

import (
	"context"
	"io"
	"sync/atomic"
)

// kubeVirtCRDs spares a process that starts many clusters from asking Go each time.
var kubeVirtCRDs atomic.Pointer[string]

// KubeVirtCRDs returns a directory with the CRDs of KubeVirt and CDI, generated from our declarations of their types.
// Files are named GROUP_PLURAL.yaml.
func KubeVirtCRDs(ctx context.Context) (string, error) {
	if dir := kubeVirtCRDs.Load(); dir != nil {
		return *dir, nil
	}
	dir, err := generateKubeVirtCRDs(ctx)
	if err == nil {
		kubeVirtCRDs.Store(&dir)
	}
	return dir, err
}

func generateKubeVirtCRDs(ctx context.Context) (string, error) {
	const kubevirt, cdi = "sandbar.dev/sandbar/internal/kubevirt", "sandbar.dev/sandbar/internal/cdi"
	versions, err := goOutput(ctx, "list", "-export", "-f={{.BuildID}}", kubevirt, cdi)
	if err != nil {
		return "", err
	}
	args := []string{"crd:generateEmbeddedObjectMeta=true,maxDescLen=0", "paths=" + kubevirt, "paths=" + cdi}
	return cached(ctx, job{
		name: "kubevirt-crds", title: "generating the CRDs of KubeVirt and CDI",
		inputs: append([]string{versions}, args...),
		build: func(dir string, log io.Writer) error {
			generator, err := ControllerGen(ctx)
			if err != nil {
				return err
			}
			return run(command(ctx, false, append([]string{generator, "output:crd:dir=" + dir}, args...)...), log)
		},
	})
}
