// Package manifest reads the files that users hand to the plugin: manifests, grain recipes and scripts.
package manifest

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sandbar.dev/sandbar/internal/cloudinit"
)

const maxFileSize = 8 << 20

// File is the text of a file, in UTF-8 with Unix line ends.
type File struct {
	// Name is the path, or "stdin".
	Name string
	Text string
}

// Read reads path, or stdin when path is "-".
func Read(path string, stdin io.Reader) (File, error) {
	if path == "-" {
		return decode("stdin", stdin)
	}
	return open(path)
}

func open(path string) (File, error) {
	file, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	return decode(path, file)
}

func decode(name string, in io.Reader) (File, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	switch {
	case err != nil:
		return File{}, err
	case len(text) > maxFileSize:
		return File{}, fmt.Errorf("%s is larger than %d MiB", name, maxFileSize>>20)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return File{}, fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", name)
	case len(bytes.TrimSpace(text)) == 0:
		return File{}, fmt.Errorf("%s is empty", name)
	}
	lineEnd := "\r\n"
	if !bytes.Contains(text, []byte("\n")) { // elsewhere, a lone CR may be part of a script
		lineEnd = "\r"
	}
	return File{Name: name, Text: strings.ReplaceAll(string(text), lineEnd, "\n")}, nil
}

// beside reads a file that this one names.
func (f File) beside(path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(f.Name), path)
	}
	file, err := open(path)
	return file.Text, err
}

// startsAsYAML matches text whose first line, after comments, is a key, a document's start or an object's.
var startsAsYAML = regexp.MustCompile(`^(\s|#.*\n)*(---|%YAML|\{\s*["\w]+\s*:|["']?\w+["']?[ \t]*:\s)`)

// IsUserData reports whether only cloud-init can run the file.
func (f File) IsUserData() bool { return cloudinit.IsUserData([]byte(f.Text)) }

// CheckHeader refuses a file that was meant for cloud-init, and would not be recognised by it.
func (f File) CheckHeader() error {
	if err := cloudinit.CheckHeader([]byte(f.Text)); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

// IsScript goes by the name and the first line alone, so that a manifest with a mistake is never run as a script.
func (f File) IsScript() bool {
	switch strings.ToLower(filepath.Ext(f.Name)) {
	case ".yaml", ".yml", ".json":
		return false
	}
	return strings.HasPrefix(f.Text, "#!") || !startsAsYAML.MatchString(f.Text)
}
