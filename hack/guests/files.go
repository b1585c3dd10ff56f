package guests

import (
	"archive/tar"
	"cmp"
	"errors"
	"os"
	"strings"
)

// containerConfig has cloud-init read the seed again at each boot, as it does a disk. For a seed in its own directory
// it would trust its cache, and so miss new user-data on a root that was kept.
const containerConfig = `network: {config: disabled}
datasource: {NoCloud: {seedfrom: "file:///var/lib/seed/"}}
`

// bootFiles tell a container's cloud-init what to do, as a VM's seed disk would.
func bootFiles(seed *Seed) map[string]File {
	if seed == nil {
		return map[string]File{"/etc/cloud/cloud-init.disabled": {}}
	}
	files := map[string]File{
		"/etc/cloud/cloud.cfg.d/91-container.cfg": {Data: []byte(containerConfig)},
	}
	for name, data := range seed.files() {
		files["/var/lib/seed/"+name] = File{Data: data, Mode: 0o600}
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
