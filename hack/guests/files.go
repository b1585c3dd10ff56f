package guests

import (
	"archive/tar"
	"cmp"
	"errors"
	"os"
	"strings"
)

// bootFiles tell a container's cloud-init what to do, as a VM's seed disk would.
func bootFiles(seed *Seed) map[string]File {
	if seed == nil {
		return map[string]File{"/etc/cloud/cloud-init.disabled": {}}
	}
	files := map[string]File{
		"/etc/cloud/cloud.cfg.d/91-container.cfg": {Data: []byte("network: {config: disabled}\n")},
	}
	for name, data := range seed.files() {
		files["/var/lib/cloud/seed/nocloud/"+name] = File{Data: data, Mode: 0o600}
	}
	return files
}

// writeTar archives sets of files. A later set's file replaces an earlier one's when unpacked.
func writeTar(path string, sets ...map[string]File) error {
	out, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	archive := tar.NewWriter(out)
	for _, files := range sets {
		for name, file := range files {
			if err := addFile(archive, name, file); err != nil {
				return err
			}
		}
	}
	return errors.Join(archive.Close(), out.Close())
}

func addFile(archive *tar.Writer, name string, file File) (err error) {
	if file.Source != "" {
		if file.Data, err = os.ReadFile(file.Source); err != nil {
			return err
		}
	}
	header := &tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: int64(cmp.Or(file.Mode, 0o644)), Size: int64(len(file.Data))}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = archive.Write(file.Data)
	return err
}
