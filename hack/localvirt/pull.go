package localvirt

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	containerv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// AnyRegistry in Options.Registries allows pulls from everywhere.
const AnyRegistry = "*"

// qemuUser is who reads a containerDisk in KubeVirt.
const qemuUser = 107

// MayPull reports whether an image's registry is among Options.Registries.
func (h *Host) MayPull(reference string) bool {
	parsed, err := name.ParseReference(reference)
	return err == nil && slices.ContainsFunc(h.opts.Registries, func(host string) bool {
		return host == AnyRegistry || host == parsed.Context().RegistryStr()
	})
}

// pull asks the registry every time, and downloads each disk once.
func (h *Host) pull(ctx context.Context, reference, diskPath string, login authn.AuthConfig) (Image, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return Image{}, err
	}
	auth := authn.Anonymous
	if login != (authn.AuthConfig{}) {
		auth = authn.FromConfig(login)
	}
	image, err := remote.Image(parsed, remote.WithContext(ctx), remote.WithAuth(auth),
		remote.WithPlatform(containerv1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		return Image{}, err
	}
	digest, err := image.Digest()
	if err != nil {
		return Image{}, err
	}
	disk := h.disks(fmt.Sprintf("image-%.12x.raw", sha256.Sum256([]byte(digest.Hex+diskPath))))
	h.pulling.Lock()
	defer h.pulling.Unlock()
	if _, err := os.Stat(disk); err == nil {
		return Image{Disk: disk}, nil
	}
	download := disk + ".download"
	defer os.Remove(download)
	if err := extractDisk(image, diskPath, download); err != nil {
		return Image{}, err
	}
	return Image{Disk: disk}, toRaw(ctx, download, disk)
}

// extractDisk holds an image to KubeVirt's rules: one file in /disk, or the one at want, that QEMU's user can read.
func extractDisk(image containerv1.Image, want, target string) error {
	files := mutate.Extract(image)
	defer files.Close()
	found := false
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && found {
			return nil
		} else if errors.Is(err, io.EOF) {
			return errors.New("the image holds no disk in /disk")
		} else if err != nil {
			return err
		}
		file := path.Join("/", header.Name)
		if header.Typeflag != tar.TypeReg || file != want && (want != "" || path.Dir(file) != "/disk") {
			continue
		}
		if found {
			return errors.New("more than one file found in folder /disk, only one disk is allowed")
		}
		if !readableByQEMU(header) {
			return fmt.Errorf("%s cannot be read by UID %d", file, qemuUser)
		}
		found = true
		if err := save(target, archive); err != nil {
			return err
		}
	}
}

func readableByQEMU(header *tar.Header) bool {
	switch qemuUser {
	case header.Uid:
		return header.Mode&0o400 != 0
	case header.Gid:
		return header.Mode&0o040 != 0
	}
	return header.Mode&0o004 != 0
}

func save(path string, content io.Reader) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// toRaw refuses a qcow2 disk that refers to other files, which would be this machine's.
func toRaw(ctx context.Context, source, target string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	var header struct {
		Magic         [4]byte
		Version       uint32
		BackingOffset uint64
		_             [56]byte
		Incompatible  uint64
	}
	if err := binary.Read(file, binary.BigEndian, &header); err != nil {
		return fmt.Errorf("reading the disk: %w", err)
	}
	if string(header.Magic[:]) != "QFI\xfb" {
		return os.Rename(source, target)
	}
	const externalData = 1 << 2
	if header.BackingOffset != 0 || header.Version >= 3 && header.Incompatible&externalData != 0 {
		return errors.New("the disk must not have a backing file")
	}
	partial := target + ".partial"
	if output, err := exec.CommandContext(ctx, "qemu-img", "convert", "-f", "qcow2", "-O", "raw", source, partial).CombinedOutput(); err != nil {
		return fmt.Errorf("qemu-img: %w: %s", err, output)
	}
	return os.Rename(partial, target)
}
