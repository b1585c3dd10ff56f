package status

import (
	"regexp"
	"strings"
	"unicode"

	"sandbar.dev/sandbar/internal/redact"
)

// The most bytes that a text may have in a status.
const (
	maxWord    = 253
	maxLine    = 512
	maxDetails = 4096
)

// escapes matches terminal control sequences whole, so that "[31m" is not left behind.
var escapes = regexp.MustCompile(redact.ControlSequence + `|\x1b\][^\a\x1b\n]*(\a|\x1b\\)`)

// Clean makes untrusted text safe for a terminal. Of the control characters it keeps only line breaks.
func Clean(text string) string {
	return strings.Map(func(c rune) rune {
		switch {
		case c == '\n':
			return c
		case c == '\t':
			return ' '
		case unicode.In(c, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			return -1
		}
		return c
	}, escapes.ReplaceAllString(text, ""))
}

// filter prepares a guest's text for a status. It redacts before it cuts, so that no part of a secret is left.
type filter struct{ secrets []string }

// redact runs on both sides of Clean, which can join the halves of a secret, and can change one.
func (f filter) redact(text string) string {
	text = redact.Text(text, f.secrets)
	if clean := Clean(text); clean != text {
		text = redact.Text(clean, f.secrets)
	}
	return strings.TrimSpace(text)
}

func (f filter) details(text string) string { return cut(f.redact(text), maxDetails) }

func (f filter) line(text string, limit int) string {
	return cut(strings.Join(strings.Fields(f.redact(text)), " "), limit)
}

func cut(text string, limit int) string {
	const ellipsis = "..."
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}

// headline is a message in one line, for a column of kubectl get. Where the first line introduces a step's output, the
// last line of that is what usually says why. An empty line ends the output.
func headline(message string) string {
	message, _, _ = strings.Cut(message, "\n\n")
	line, rest, _ := strings.Cut(message, "\n")
	if strings.HasSuffix(line, ":") {
		line += " " + strings.TrimSpace(rest[strings.LastIndex(rest, "\n")+1:])
	}
	return cut(strings.TrimSpace(line), maxLine)
}
