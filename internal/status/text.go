package status

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The most bytes that a text may have in a status.
const (
	maxWord    = 253
	maxLine    = 512
	maxDetails = 4096
)

const redacted = "[redacted]"

// escapes matches terminal control sequences whole, so that "[31m" is not left behind.
var escapes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(\a|\x1b\\)`)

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

func (f filter) redact(text string) string {
	text = Clean(text)
	var found []string
	for _, secret := range f.secrets {
		if secret = Clean(secret); secret != "" && strings.Contains(text, secret) {
			found = append(found, secret)
		}
	}
	slices.SortStableFunc(found, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range found {
		pairs = append(pairs, secret, redacted)
	}
	return strings.TrimSpace(strings.NewReplacer(pairs...).Replace(text))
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
// last line of that is what usually says why.
func headline(message string) string {
	line, rest, _ := strings.Cut(message, "\n")
	if strings.HasSuffix(line, ":") {
		line += " " + strings.TrimSpace(rest[strings.LastIndex(rest, "\n")+1:])
	}
	return cut(strings.TrimSpace(line), maxLine)
}
