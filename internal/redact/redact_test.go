package redact

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// letters make up most of a value, and are in nothing else that is printed, so any that is left has leaked.
const letters = "GHJKLMNPQRSTUVWXYZ"

// newValue returns a value of over 4 KiB and its lines. Between its letters is all that quoting changes.
func newValue(random *rand.Rand, others []string) (value string, lines []string) {
	for _, length := range []int{4, 9, 15, 16, 40, 4200} {
		var line strings.Builder
		for i := range length {
			if i > 0 && random.IntN(6) == 0 {
				line.WriteString(others[random.IntN(len(others))])
			}
			line.WriteByte(letters[random.IntN(len(letters))])
		}
		lines = append(lines, line.String())
	}
	random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	return strings.Join(lines, "\n"), lines
}

func countLetters(text string) (count int) {
	for _, letter := range letters {
		count += strings.Count(text, string(letter))
	}
	return count
}

func traced(t *testing.T, shell, locale, value string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), shell, "-xc", `a=$1; : "with $1" "$1"; : $1`, shell, value)
	cmd.Env = []string{"LC_ALL=" + locale}
	trace, err := cmd.CombinedOutput()
	if err != nil || countLetters(string(trace)) < 4*countLetters(value) {
		t.Fatalf("%s: %v: %.200s", shell, err, trace)
	}
	return string(trace)
}

func written(t *testing.T, text string, size int, secrets []string) string {
	t.Helper()
	var out strings.Builder
	w := Writer{Out: &out, Secrets: func() ([]string, error) { return secrets, nil }}
	for chunk := range slices.Chunk([]byte(text), size) {
		if _, err := w.Write(chunk); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestNoPartOfAQuotedValueIsLeft(t *testing.T) {
	others := []string{" ", "\t", "'", `"`, `\`, `\n`, "$", "`", "!", "é", "\x01", "\x1b[31m", "="}
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		value, lines := newValue(random, others)
		inJSON, _ := json.Marshal(value)
		for form, text := range map[string]string{
			"plain": value, "Go": strconv.Quote(value), "JSON": string(inJSON), "a terminal": strings.ReplaceAll(value, "\n", "\r\n"),
			"bash": traced(t, "bash", "C", value), "bash in UTF-8": traced(t, "bash", "C.UTF-8", value), "sh": traced(t, "sh", "C", value),
		} {
			for way, got := range map[string]string{"Text": Text(text, lines), "Writer": written(t, text, 1+random.IntN(5000), lines)} {
				if at := strings.IndexAny(got, letters); at >= 0 {
					t.Errorf("seed %d, %s, %s: left %.60q", seed, form, way, got[at:])
				}
			}
		}
	}
}

// What is shorter than MinLength may be left, at each side of a cut.
func TestNoPartOfAValueThatWasCutIsLeft(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	_, lines := newValue(random, []string{"'", " "})
	for _, line := range lines {
		for i := range min(len(line), 40) {
			for _, at := range []int{i, len(line) - i} {
				for _, text := range []string{line[:at] + Cut + "end", "start" + Cut + line[at:], strings.Repeat(" ", mayBeCut) + line[:at]} {
					if got := Text(text, []string{line}); countLetters(got) >= MinLength {
						t.Fatalf("a line of %d, cut at %d, left %.60q", len(line), at, strings.TrimSpace(got))
					}
				}
			}
		}
	}
}

func TestAValueIsFoundWhereAnEndlessLineIsSplit(t *testing.T) {
	lead := strings.Repeat(" ", maxLine-4)
	if got := strings.TrimPrefix(written(t, lead+"swordfish-9 end", maxLine+1, []string{"swordfish-9"}), lead); got != Mask+Mask+" end" {
		t.Errorf("got %.60q", got)
	}
}

func TestTheRestOfATextIsKept(t *testing.T) {
	for text, want := range map[string]string{
		"a hunter, 'hunter2' and \x1b[1m\\n more": "a hunter, '[redacted]' and \x1b[1m\\n more",
		"a hunter":         "a hunter",
		`a b, a$b" and ab`: "a b, [redacted] and ab",
	} {
		if got := Text(text, []string{"hunter2", `a$b"`}); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAValueThatIsAddedWhileALogIsFollowedIsHidden(t *testing.T) {
	var out strings.Builder
	var secrets []string
	w := Writer{Out: &out, Secrets: func() ([]string, error) { return secrets, nil }}
	for _, value := range []string{"first", "second"} {
		secrets = append(secrets, value)
		fmt.Fprintln(&w, value)
	}
	if out.String() != Mask+"\n"+Mask+"\n" {
		t.Errorf("got %q", &out)
	}
}
