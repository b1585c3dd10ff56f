// Command image makes and publishes Sandbar's container image, with no container engine.
package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"sandbar.dev/sandbar/hack/iso"
)

const usage = `usage:
  image disk AGENT ISO           put the agent on a disk
  image archive DIR IMAGE TAR    make an OCI archive from DIR/ARCH/, as hack/image-files.sh fills them
  image push TAR IMAGE           publish an archive, with the credentials of docker login`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	work, err := os.MkdirTemp("", "image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	switch {
	case len(args) == 3 && args[0] == "disk":
		return iso.WriteAgent(args[2], args[1])
	case len(args) == 4 && args[0] == "archive":
		return archive(work, args[1], args[2], args[3])
	case len(args) == 3 && args[0] == "push":
		return push(work, args[1], args[2])
	default:
		return errors.New(usage)
	}
}

func archive(work, dir, image, path string) error {
	tag, err := name.NewTag(image)
	if err != nil {
		return err
	}
	architectures, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("the image needs at least one Linux platform: %w", err)
	}
	var index v1.ImageIndex = empty.Index
	for _, entry := range architectures {
		arch := entry.Name()
		built, err := build(filepath.Join(dir, arch), filepath.Join(work, arch+".tar"), arch)
		if err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: built, Descriptor: v1.Descriptor{Platform: platform}})
	}
	out, err := layout.Write(filepath.Join(work, "layout"), empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": image, "org.opencontainers.image.ref.name": tag.TagStr()}
	if err := out.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	return writeTar(path, string(out))
}

// build makes the image that the Dockerfile's last stage does.
func build(dir, layerPath, arch string) (v1.Image, error) {
	if err := writeTar(layerPath, dir); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromFile(layerPath, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: "65532:65532", Entrypoint: []string{"/sandbar"}},
	})
	if err != nil {
		return nil, err
	}
	image = mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON)
	return mutate.AppendLayers(image, layer)
}

func writeTar(path, dir string) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	defer out.Close()
	writer := tar.NewWriter(out)
	return errors.Join(writer.AddFS(os.DirFS(dir)), writer.Close(), out.Close())
}

func push(work, path, image string) error {
	tag, err := name.NewTag(image)
	if err != nil {
		return err
	}
	if output, err := exec.Command("tar", "-xf", path, "-C", work).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	outer, err := layout.ImageIndexFromPath(work)
	if err != nil {
		return err
	}
	manifest, err := outer.IndexManifest()
	if err != nil {
		return err
	}
	if len(manifest.Manifests) != 1 {
		return fmt.Errorf("%s holds %d images, not one", path, len(manifest.Manifests))
	}
	digest := manifest.Manifests[0].Digest
	index, err := outer.ImageIndex(digest)
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return err
	}
	fmt.Printf("pushed %s@%s\n", tag, digest)
	return nil
}
