// Package iso writes the small ISO 9660 images that carry a cloud-init seed or the agent.
package iso

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/iso9660"
)

// Write makes an image whose top directory holds files, all executable.
func Write(path, label string, files map[string][]byte) error {
	workspace, err := os.MkdirTemp("", "iso")
	if err != nil {
		return err
	}
	defer os.RemoveAll(workspace)
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(workspace, name), data, 0o755); err != nil {
			return err
		}
	}
	out, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	image, err := iso9660.Create(file.New(out, false), 0, 0, 2048, workspace)
	if err != nil {
		return err
	}
	if err := image.Finalize(iso9660.FinalizeOptions{RockRidge: true, VolumeIdentifier: label}); err != nil {
		return err
	}
	// Linux reads ahead of the last file, so images end in padding.
	info, err := out.Stat()
	if err != nil {
		return err
	}
	return errors.Join(out.Truncate((info.Size()/2048+150)*2048), out.Close())
}

// WriteAgent makes the agent's disk from its binary.
func WriteAgent(path, binary string) error {
	agent, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	return Write(path, "sandbar-agent", map[string][]byte{"sandbar-agent": agent})
}
