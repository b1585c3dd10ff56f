package cloudinit

import (
	"bytes"
	"fmt"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	windowsLineEnd = regexp.MustCompile(`\r+\n`)
	blankLines     = regexp.MustCompile(`^(?:\x{FEFF}|[ \t]*\n)+`)
)

// CleanScript undoes what editors add to a script: a byte-order mark, CRLF and leading blank lines.
func CleanScript(script []byte) []byte {
	body := decode(script).body
	if trimmed := bytes.TrimLeft(body, " \t"); bytes.HasPrefix(trimmed, []byte("#!")) {
		return trimmed
	}
	return body
}

// text is a file without its leading blank lines, which still count in the line numbers that users are told.
type text struct {
	body    []byte
	skipped int
}

func decode(file []byte) text {
	// Neither transformer can fail: UTF-16 that is cut short ends in U+FFFD.
	body, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if !bytes.Contains(body, []byte("\n")) {
		body = bytes.ReplaceAll(body, []byte("\r"), []byte("\n"))
	} else if bytes.Contains(body, []byte("\r\n")) {
		body = windowsLineEnd.ReplaceAll(body, []byte("\n"))
	}
	blank := blankLines.Find(body)
	return text{body: body[len(blank):], skipped: bytes.Count(blank, []byte("\n"))}
}

// errorf reports a fault on a line of the body.
func (t text) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", t.skipped+line, fmt.Sprintf(format, args...))
}

func (t text) lineAt(offset int) int {
	return 1 + bytes.Count(t.body[:offset], []byte("\n"))
}

func (t text) checkUTF8() error {
	for offset := 0; offset < len(t.body); {
		r, size := utf8.DecodeRune(t.body[offset:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return t.errorf(t.lineAt(offset), "this is not UTF-8 text; save the file as UTF-8")
		}
		offset += size
	}
	return nil
}
