// Package redact hides the values of Secrets in a guest's text, also where that has quoted them or cut them short.
package redact

import (
	"regexp"
	"strconv"
	"strings"
)

const (
	// Mask stands for what is hidden.
	Mask = "[redacted]"
	// Cut stands where a guest left out the middle of a line.
	Cut = " [...] "
	// MinLength keeps a value such as "1" or "yes" from blotting out every message.
	MinLength = 4
	// piece is how many bytes in a row give a longer value away, wherever they stand.
	piece = 16
	// mayBeCut is the length from which a text may have lost its end. No released agent cuts at less.
	mayBeCut = 2000
)

// Text replaces each secret by Mask. A secret is one line of a value.
func Text(text string, secrets []string) string {
	if len(secrets) == 0 || text == "" {
		return text
	}
	hidden := make([]bool, len(text))
	views := []view{newView(text, false)}
	if strings.Contains(text, `\`) {
		views = append(views, newView(text, true))
	}
	for _, secret := range secrets {
		bare := strip(secret)
		if len(bare) < MinLength { // without its quotes it would be too common
			for _, form := range []string{secret, strings.ReplaceAll(secret, "'", `'\''`)} {
				eachIndex(text, form, func(at int) { fill(hidden, at, at+len(form)) })
			}
			continue
		}
		for _, v := range views {
			v.find(bare, hidden)
		}
		eachIndex(text, secret, func(at int) { fill(hidden, at, at+len(secret)) })
	}
	var out strings.Builder
	for i := range len(text) {
		if !hidden[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(Mask)
		}
	}
	return out.String()
}

func fill(hidden []bool, from, to int) {
	for i := from; i < to; i++ {
		hidden[i] = true
	}
}

func eachIndex(text, part string, found func(at int)) {
	for from := 0; part != ""; from++ {
		at := strings.Index(text[from:], part)
		if at < 0 {
			return
		}
		from += at
		found(from)
	}
}

// isQuoting reports whether a shell, Python or JSON may add or change the byte when it quotes a value.
func isQuoting(c byte) bool {
	return c <= ' ' || c == 0x7f || c == '\\' || c == '\'' || c == '"' || c == '$'
}

const (
	// colour is what follows the escape character.
	colour = `\[[0-?]*[ -/]*[@-~]`
	// ControlSequence matches one of a terminal's, such as a colour. A value is found across those, so they are safe to remove.
	ControlSequence = `\x1b` + colour
)

var (
	colours      = regexp.MustCompile(ControlSequence)
	colourAtHead = regexp.MustCompile(`^` + ControlSequence)
	quotedColour = regexp.MustCompile(`^\\(E|033|x1b|u001b)` + colour)
)

func strip(secret string) string {
	if strings.Contains(secret, "\x1b") {
		secret = colours.ReplaceAllString(secret, "")
	}
	bare := make([]byte, 0, len(secret))
	for i := range len(secret) {
		if !isQuoting(secret[i]) {
			bare = append(bare, secret[i])
		}
	}
	return string(bare)
}

// view is a text without quotes, white space and colours. Its byte i comes from the text's from[i] to to[i].
type view struct {
	bare     string
	from, to []int
	// pieces has where each run of piece bytes starts, and cuts the places where something may be missing.
	pieces map[string][]int
	cuts   []int
}

// newView reads escapes such as \t and \303 as what they stand for, if it is to unescape.
func newView(text string, unescape bool) view {
	var v view
	var bare []byte
	for i := 0; i < len(text); {
		rest, width, meant := text[i:], 1, text[i:i+1]
		switch {
		case strings.HasPrefix(rest, Cut):
			width, meant, v.cuts = len(Cut), "", append(v.cuts, len(bare))
		case strings.HasPrefix(rest, Mask): // the guest's own, which may have split a longer secret
			width, meant, v.cuts = len(Mask), "", append(v.cuts, len(bare))
		case rest[0] == 0x1b:
			width, meant = max(1, len(colourAtHead.FindString(rest))), ""
		case rest[0] == '\\' && unescape:
			width, meant = readEscape(rest)
		}
		for _, c := range []byte(meant) {
			if !isQuoting(c) {
				bare, v.from, v.to = append(bare, c), append(v.from, i), append(v.to, i+width)
			}
		}
		i += width
	}
	if v.bare = string(bare); len(text) >= mayBeCut {
		v.cuts = append(v.cuts, len(bare))
	}
	v.pieces = make(map[string][]int, len(bare))
	for i := 0; i+piece <= len(bare); i++ {
		v.pieces[v.bare[i:i+piece]] = append(v.pieces[v.bare[i:i+piece]], i)
	}
	return v
}

func readEscape(text string) (width int, meant string) {
	if match := quotedColour.FindString(text); match != "" {
		return len(match), ""
	}
	value, multibyte, tail, err := strconv.UnquoteChar(text, 0)
	switch {
	case err != nil:
		return 1, ""
	case multibyte:
		return len(text) - len(tail), string(value)
	}
	return len(text) - len(tail), string([]byte{byte(value)})
}

func (v view) find(secret string, hidden []bool) {
	hide := func(at, length int) { fill(hidden, v.from[at], v.to[at+length-1]) }
	if len(secret) < piece {
		eachIndex(v.bare, secret, func(at int) { hide(at, len(secret)) })
	}
	for i := 0; i+piece <= len(secret) && len(v.pieces) > 0; i++ {
		for _, at := range v.pieces[secret[i:i+piece]] {
			hide(at, piece)
		}
		delete(v.pieces, secret[i:i+piece]) // or a repetitive secret would take the square of its length
	}
	for _, cut := range v.cuts {
		for length := MinLength; length < min(piece, len(secret)); length++ {
			if strings.HasSuffix(v.bare[:cut], secret[:length]) {
				hide(cut-length, length)
			}
			if strings.HasPrefix(v.bare[cut:], secret[len(secret)-length:]) {
				hide(cut, length)
			}
		}
	}
}
