package status

import (
	"reflect"
	"strings"
	"testing"

	"sandbar.dev/sandbar/agent"
)

func TestOutputs(t *testing.T) {
	type pairs = map[string]string
	const token = "ghp_0123456789abcdefghijklmnop"
	fits, large := strings.Repeat("x", maxOutputs-1), strings.Repeat("x", 3000)
	for name, c := range map[string]struct {
		text    string
		want    pairs
		leftOut string
	}{
		"none":                  {"\n \n", nil, ""},
		"plain":                 {"a=1\n\nurl=x?y=z w\nempty=\nlast.one-2=é", pairs{"a": "1", "url": "x?y=z w", "empty": "", "last.one-2": "é"}, ""},
		"from Windows":          {"\uFEFFa=1\r\n\uFEFFb=2\r\n", pairs{"a": "1", "b": "2"}, ""},
		"the last wins":         {"a=1\na=2\n", pairs{"a": "2"}, ""},
		"one malformed":         {"=1\na=1\n", pairs{"a": "1"}, "1 line that is not NAME=VALUE"},
		"several malformed":     {"text\na b=1\n1a=1\n" + strings.Repeat("n", 64) + "=1\n", nil, "4 lines that are not NAME=VALUE"},
		"at the limit":          {"a=" + fits, pairs{"a": fits}, ""},
		"over it":               {"ab=" + fits + "\nc=1", pairs{"c": "1"}, "over the limit of 4 KiB"},
		"the last is too large": {"ab=1\nab=" + fits, nil, "over the limit"},
		"room that is freed":    {"a=" + large + "\nb=" + large + "\na=1", pairs{"a": "1", "b": large}, ""},
		"control characters":    {"a=\x1b[31mred\x1b[0m\x00\x07\u202e\rx\xff\n", pairs{"a": "redx\uFFFD"}, ""},
		"a Secret":              {"a=key hunter2\nb=hun\x00ter2\n", pairs{"a": "key [redacted]", "b": "[redacted]"}, ""},
		"a piece of one":        {"a=" + token[4:24], pairs{"a": "[redacted]"}, ""},
		"one as a name":         {"hunter2=1\nx_hunter2=1\n", nil, "2 lines"},
		"one that is a line":    {"user=admin\n", nil, "1 line"},
	} {
		got, leftOut := filter{[]string{"hunter2", token, "user=admin"}}.outputs(&agent.Job{Outputs: c.text})
		if !reflect.DeepEqual(got, c.want) || !strings.Contains(leftOut, c.leftOut) || (leftOut == "") != (c.leftOut == "") {
			t.Errorf("%s: got %.100q and %q", name, got, leftOut)
		}
	}
	if _, leftOut := (filter{}).outputs(&agent.Job{Outputs: "a=1\n", OutputsCut: true}); !strings.Contains(leftOut, "over the limit") {
		t.Errorf("outputs that the agent cut: %q", leftOut)
	}
}
