package setup

import (
	"context"
	"io"
)

// KubeVirtCRDs returns a directory with the CRDs of KubeVirt and CDI, generated from the types that go.mod pins.
// Files are named GROUP_PLURAL.yaml.
func KubeVirtCRDs(ctx context.Context) (string, error) {
	const kubevirt, cdi = "kubevirt.io/api", "kubevirt.io/containerized-data-importer-api"
	versions, err := goOutput(ctx, "list", "-m", kubevirt, cdi)
	if err != nil {
		return "", err
	}
	args := []string{
		"crd:allowDangerousTypes=true,generateEmbeddedObjectMeta=true,maxDescLen=0",
		"paths=" + kubevirt + "/core/v1", "paths=" + cdi + "/pkg/apis/core/v1beta1",
	}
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
