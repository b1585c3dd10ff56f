package archive

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// maxName is Linux's limit on a path. It also bounds how many directories an unpacker remembers.
const maxName = 4096

// Target is where a stream goes, by the rules of cp -R.
type Target struct {
	// Path becomes the copy, unless it is a directory already: then the copy is Path/Name.
	Path string
	// Name is the last element of the source's path. With ".", a directory's content goes straight into Path.
	Name string
	// Owner, if set, owns what is made.
	Owner *Owner
	// Progress, if set, is told of each further n bytes of regular files.
	Progress func(n int64)
}

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Unpack writes the stream to the target and nowhere else. Each file replaces the old one only once it is whole.
// Directories that exist keep their mode. Set-id bits are not copied.
func (t Target) Unpack(in io.Reader) error {
	u := &unpacker{Target: t, archive: tar.NewReader(in), buffer: make([]byte, bufferSize)}
	first, err := u.archive.Next()
	if err != nil {
		return err
	}
	if first.Name != "." || first.Typeflag != tar.TypeDir && first.Typeflag != tar.TypeReg {
		return fmt.Errorf("the archive starts with %q, not with the file or directory that was asked for", first.Name)
	}
	destination, err := t.destination(first.Typeflag == tar.TypeDir)
	if err != nil {
		return err
	}
	if first.Typeflag == tar.TypeDir {
		err = u.unpackTree(destination, first)
	} else {
		err = u.unpackFile(destination, first)
	}
	if err != nil {
		return fmt.Errorf("copy to %s: %w", destination, err)
	}
	return nil
}

func (t Target) destination(isTree bool) (string, error) {
	destination := t.Path
	if info, err := os.Stat(t.Path); err == nil && info.IsDir() {
		if !filepath.IsLocal(t.Name) {
			return t.Path, nil // the source was / or ..
		}
		if destination = filepath.Join(t.Path, t.Name); t.Name == "." {
			return t.Path, nil
		}
	} else if !isTree && strings.HasSuffix(filepath.ToSlash(t.Path), "/") {
		return "", fmt.Errorf("there is no directory %s", t.Path)
	}
	destination = filepath.Clean(destination)
	// An earlier copy may have made the link, so that this one would land wherever the sender likes.
	if info, err := os.Lstat(destination); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return "", fmt.Errorf("%s is a symbolic link: copy to what it points to, or remove it", destination)
	}
	if _, err := os.Stat(filepath.Dir(destination)); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no directory %s", filepath.Dir(destination))
	}
	return destination, nil
}

type unpacker struct {
	Target
	archive *tar.Reader
	buffer  []byte
	root    *os.Root
	// made holds the new directories above the current entry, which stay writable until they are left.
	made []*tar.Header
}

func (u *unpacker) unpackFile(destination string, header *tar.Header) (err error) {
	if u.root, err = os.OpenRoot(filepath.Dir(destination)); err != nil {
		return err
	}
	defer u.root.Close()
	if err := u.replace(filepath.Base(destination), header); err != nil {
		return err
	}
	if _, err := u.archive.Next(); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("the archive does not end after its one file"), err)
	}
	return nil
}

func (u *unpacker) unpackTree(destination string, top *tar.Header) (err error) {
	if err := os.Mkdir(destination, 0o700); err == nil {
		u.made = append(u.made, top)
	} else if info, statErr := os.Stat(destination); statErr != nil {
		return err
	} else if !info.IsDir() {
		return errors.New("a directory cannot replace a file")
	}
	if u.root, err = os.OpenRoot(destination); err != nil {
		return err
	}
	defer u.root.Close()
	defer func() { err = errors.Join(err, u.leave("")) }()
	for {
		header, err := u.archive.Next()
		if err == io.EOF { // a wrapped EOF is a lost connection
			return nil
		}
		if err != nil {
			return err
		}
		if err := u.unpackEntry(header); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
}

func (u *unpacker) unpackEntry(header *tar.Header) error {
	name := filepath.FromSlash(header.Name)
	if len(name) > maxName || !filepath.IsLocal(name) || header.Name != path.Clean(header.Name) || name == "." {
		return errors.New("not a plain path below the target")
	}
	if err := u.leave(header.Name); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeSymlink:
		return u.replace(name, header)
	case tar.TypeDir:
		if info, err := u.root.Stat(name); err == nil && info.IsDir() {
			return nil
		}
		if err := u.root.Mkdir(name, 0o700); err != nil {
			return err
		}
		u.made = append(u.made, &tar.Header{Name: header.Name, Mode: header.Mode, ModTime: header.ModTime})
		return nil
	default:
		return errors.New("not a file, a directory or a symbolic link")
	}
}

// leave finishes the new directories that do not hold next; all of them when next is empty.
func (u *unpacker) leave(next string) error {
	for len(u.made) > 0 {
		last := u.made[len(u.made)-1]
		if next != "" && (last.Name == "." || strings.HasPrefix(next, last.Name+"/")) {
			break
		}
		u.made = u.made[:len(u.made)-1]
		if err := u.describe(filepath.FromSlash(last.Name), last); err != nil {
			return err
		}
	}
	return nil
}

// replace makes a file or link beside name and renames it, so name is never partial and never written through.
func (u *unpacker) replace(name string, header *tar.Header) error {
	if old, err := u.root.Lstat(name); err == nil && old.Mode().Type()&^fs.ModeSymlink != 0 {
		return errors.New("a directory or a special file is in the way")
	}
	temporary := filepath.Join(filepath.Dir(name), ".sandbar-"+rand.Text())
	err := u.create(temporary, header)
	if err == nil {
		err = u.describe(temporary, header)
	}
	if err == nil {
		err = u.root.Rename(temporary, name)
	}
	if err != nil {
		_ = u.root.Remove(temporary) // it may not have been made
	}
	// The temporary name would only puzzle.
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) {
		return failure.Err
	}
	return err
}

func (u *unpacker) create(name string, header *tar.Header) error {
	if header.Typeflag == tar.TypeSymlink {
		return u.root.Symlink(filepath.FromSlash(header.Linkname), name)
	}
	file, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(counter{file, u.Progress}, u.archive, u.buffer)
	return errors.Join(err, file.Close())
}

// describe sets the owner, time and mode.
func (u *unpacker) describe(name string, header *tar.Header) error {
	if u.Owner != nil {
		if err := u.root.Lchown(name, u.Owner.UID, u.Owner.GID); err != nil {
			return err
		}
	}
	if header.Typeflag == tar.TypeSymlink {
		return nil
	}
	if err := u.root.Chtimes(name, header.ModTime, header.ModTime); err != nil {
		return err
	}
	return u.root.Chmod(name, fs.FileMode(header.Mode).Perm())
}
