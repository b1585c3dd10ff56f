// Package archive moves a file or a tree as a tar stream, between sides that do not trust each other.
//
// The first entry is the source itself, named ".". The rest are relative to it, parents first. The stream never says
// where it goes: the receiver alone chooses that.
package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	bufferSize = 256 << 10
	// Files in /proc and /sys claim to be empty or one page long. A file that small is measured by reading it.
	maxClaimedSize = 64 << 10
	maxUnsized     = 8 << 20
)

// Source is a file or a directory to send.
type Source struct {
	path string
	// Size is the bytes in its regular files when it was opened.
	Size int64
	// Progress, if set, is told of each further n bytes of those files.
	Progress func(n int64)
	// Skipped, if set, is told of each socket, pipe and device, which are left out.
	Skipped func(name string)
}

// Open measures the file or directory at path. It follows path when that is a link, but no link below it.
func Open(path string) (*Source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is neither a regular file nor a directory", path)
	}
	source := &Source{}
	if source.path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	return source, source.walk(func(_ string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			source.Size += info.Size()
		}
		return nil
	})
}

func (s *Source) walk(visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(s.path, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return visit(path, info)
	})
}

// Pack writes the stream.
func (s *Source) Pack(out io.Writer) error {
	buffered := bufio.NewWriterSize(out, bufferSize)
	archive := tar.NewWriter(buffered)
	buffer := make([]byte, bufferSize)
	err := s.walk(func(path string, info fs.FileInfo) error {
		name, err := filepath.Rel(s.path, path)
		if err != nil {
			return err
		}
		header := &tar.Header{
			Name:    filepath.ToSlash(name),
			Mode:    int64(info.Mode().Perm()),
			ModTime: info.ModTime().Truncate(time.Second), // tar would round, perhaps into the future
		}
		switch info.Mode().Type() {
		case 0:
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
			return s.packFile(archive, header, path, buffer)
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			link, err := os.Readlink(path)
			if err != nil {
				return err
			}
			header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(link)
		default:
			if s.Skipped != nil {
				s.Skipped(header.Name)
			}
			return nil
		}
		return archive.WriteHeader(header)
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

// packFile sends the bytes that the file had when it was listed, so a growing log can be copied.
func (s *Source) packFile(archive *tar.Writer, header *tar.Header, path string, buffer []byte) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content := io.LimitReader(file, header.Size)
	if header.Size <= maxClaimedSize {
		whole, err := io.ReadAll(io.LimitReader(file, maxUnsized+1))
		if err != nil {
			return err
		}
		if len(whole) > maxUnsized {
			return fmt.Errorf("%s does not tell its size, and holds more than %d MiB", path, maxUnsized>>20)
		}
		header.Size, content = int64(len(whole)), bytes.NewReader(whole)
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.CopyBuffer(counter{archive, s.Progress}, content, buffer)
	if err == nil && n < header.Size {
		return fmt.Errorf("%s shrank while it was being copied", path)
	}
	return err
}

type counter struct {
	out      io.Writer
	progress func(int64)
}

func (c counter) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	if c.progress != nil {
		c.progress(int64(n))
	}
	return n, err
}
