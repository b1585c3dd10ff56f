package cloudinit

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	aConfig = "#cloud-config\n# kept, like the quotes and the order\nruncmd:\n  - 'echo naïve'\nwrite_files:\n  - {path: /a, permissions: 0644}\n"
	aScript = "#!/bin/sh\necho naïve\n"
)

var everyForm = map[string]string{
	"cloud-config": aConfig,
	"script":       aScript,
	"boothook":     "#cloud-boothook\n" + aScript,
	"jinja":        "## template: jinja\n#cloud-config\nhostname: {{ v1.instance_id }}\n",
	"include":      "#include\n# a comment\nfile:///srv/a\n",
	"include-once": "#include-once\nfile:///srv/a\n",
	"patch":        "#cloud-config-jsonp\n[{\"op\": \"add\", \"path\": \"/a\", \"value\": 1}]\n",
	"handler":      "#part-handler\ndef list_types():\n  return []\n",
	"archive":      "#cloud-config-archive\n- type: text/cloud-config\n  content: |\n    a: naïve\n- |\n  #!/bin/sh\n  true\n",
	"MIME":         multipartOf("Content-Type: text/cloud-config\n\n"+aConfig, "Content-Type: text/x-shellscript\n\n"+aScript),
}

func multipartOf(parts ...string) string {
	return "Content-Type: multipart/mixed; boundary=\"//\"\nMIME-Version: 1.0\n\n--//\n" + strings.Join(parts, "\n--//\n") + "\n--//--\n"
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func inBase64(contentType, body string) string {
	return "Content-Type: " + contentType + "\nContent-Transfer-Encoding: base64\n\n" + base64.StdEncoding.EncodeToString([]byte(body))
}

func mustClean(t testing.TB, userData string) []byte {
	t.Helper()
	cleaned, err := Clean([]byte(userData))
	if err != nil {
		t.Fatalf("Clean(%q): %v", userData, err)
	}
	return cleaned
}

// asSaved gives a file as editors and shells write it.
func asSaved(file string) map[string]string {
	crlf := strings.ReplaceAll(file, "\n", "\r\n")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(file)
	return map[string]string{
		"BOM": "\uFEFF" + file, "two BOMs": "\uFEFF\uFEFF" + file, "CRLF": crlf, "CR": strings.ReplaceAll(file, "\n", "\r"),
		"mixed": strings.Replace(crlf, "\r\n", "\n", 1), "blank lines": "\n \t\n" + file, "all three": "\uFEFF\r\n" + crlf,
		"UTF-16LE": little, "UTF-16BE": big,
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const network = "version: 2\nethernets:\n  eth0: {dhcp4: true}\n"
	for form, file := range everyForm {
		want := mustClean(t, file)
		if form != "archive" && form != "MIME" && string(want) != file {
			t.Errorf("a clean %s became %q", form, want)
		}
		for way, saved := range asSaved(file) {
			for _, input := range []string{saved, gzipped(saved)} {
				if got := mustClean(t, input); !bytes.Equal(got, want) {
					t.Errorf("%s with %s became %q", form, way, got)
				}
			}
		}
	}
	for way, saved := range asSaved(aScript) {
		if got := CleanScript([]byte(saved)); string(got) != aScript {
			t.Errorf("a recipe script with %s became %q", way, got)
		}
	}
	for way, saved := range asSaved(network) {
		for _, input := range []string{saved, gzipped(saved)} {
			if got, err := CleanNetwork([]byte(input)); string(got) != network {
				t.Errorf("network data with %s became %q, %v", way, got, err)
			}
		}
	}
}

func TestCleanScriptKeepsTheScriptsOwnBytes(t *testing.T) {
	for script, want := range map[string]string{
		"\n  echo a\n\n":      "  echo a\n\n",
		"\n  #!/bin/sh\n":     "#!/bin/sh\n",
		"printf 'a\rb\xff'\n": "printf 'a\rb\xff'\n",
	} {
		if got := CleanScript([]byte(script)); string(got) != want {
			t.Errorf("CleanScript(%q) = %q, want %q", script, got, want)
		}
	}
}

func TestCleanAccepts(t *testing.T) {
	for input, want := range map[string]string{
		"":                        "",
		" \n\n":                   "",
		"#cloud-config\n# none\n": "",
		"#cloud-config\n---\n":    "",
		"---\n" + aConfig:         aConfig,
		"  #!/bin/sh\n":           "#!/bin/sh\n",
		"#cloud-config\nruncmd:\n# - a\nwrite_files: ~ # none\n\"ssh_authorized_keys\": null\nother:\n": "#cloud-config\nruncmd: []\n# - a\nwrite_files: [] # none\n\"ssh_authorized_keys\": []\nother:\n",
		multipartOf(inBase64("application/x-gzip", gzipped(aScript))):                                   aScript,
		multipartOf("Content-Type: text/x-shellscript\n\n" + aConfig):                                   aConfig,
		multipartOf("\n" + aConfig): aConfig,
		multipartOf("Content-Transfer-Encoding: quoted-printable\n\n#!/bin/sh\necho na=C3=AFve\n"):   aScript,
		strings.TrimSuffix(multipartOf("\n"+aScript), "--\n"):                                        aScript,
		"From nobody Thu Jan  1 00:00:00 1970\n" + multipartOf("\n"+aScript):                         aScript,
		"MIME-Version: 1.0\nContent-Type: text/cloud-config\n\n" + aConfig:                           aConfig,
		"MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary===B==\n\n--==B==\n\n#!/bin/sh\n": "#!/bin/sh",
	} {
		if got := mustClean(t, input); string(got) != want {
			t.Errorf("Clean(%q) = %q, want %q", input, got, want)
		}
	}
	for _, unchanged := range []string{
		"#Cloud-Config\na: 1\na: 2\n",
		"#cloud-config\n# MIME-Version: 1.0\na: 1\n",
		"#cloud-config\n{\"runcmd\": [\"true\", [\"sleep\", 1]]}\n",
		"#cloud-config\nx: &x [a]\nruncmd: *x\ny: {<<: {a: !!binary YQ==}}\n",
		"#cloud-config\n#\ta tab\na: \"b\tc\"\nd: |\n  all:\n  \tcc\n",
		"#cloud-config\nruncmd:\n- # nothing\n- 'yes'\n",
		"## template: jinja\n{% set a = 1 %}\n#!/bin/sh\n",
	} {
		if got := mustClean(t, unchanged); string(got) != unchanged {
			t.Errorf("Clean(%q) = %q", unchanged, got)
		}
	}
}

// Every input holds hunter2 where the fault is, or next to it.
var refused = map[string]struct{ input, want string }{
	"no header":          {"password: hunter2\n", `line 1: the header is missing or misspelt; the first line must be one such as "#cloud-config"`},
	"space in header":    {"\n\n# cloud-config\npassword: hunter2\n", `line 3: the header is misspelt; write exactly "#cloud-config"`},
	"underscore":         {"#cloud_config\npassword: hunter2\n", `write exactly "#cloud-config"`},
	"jinja header":       {"## template:jinja\n#cloud-config\na: hunter2\n", `write exactly "## template: jinja"`},
	"jinja2 header":      {"## template: jinja2\n#cloud-config\na: hunter2\n", `write exactly "## template: jinja"`},
	"jinja of nothing":   {"## template: jinja\na: hunter2\n", `line 2: "## template: jinja" must be followed by`},
	"base64":             {base64.StdEncoding.EncodeToString([]byte("#cloud-config\npassword: hunter2\n")), "line 1: this is base64"},
	"Latin-1":            {"#!/bin/sh\n\necho hunter2 na\xefve\n", "line 3: this is not UTF-8"},
	"UTF-16 without BOM": {"#\x00!\x00hunter2", "line 1: this is not UTF-8"},
	"bad indent":         {"\n#cloud-config\nusers:\n  - name: a\n    b: c\n   password: hunter2\nz: 1\n", "line 6: this is not valid YAML: did not find expected"},
	"colon":              {"#cloud-config\na: 1\nb: hunter2: c\nd: 1\n", "line 3: this is not valid YAML: mapping values are not allowed"},
	"open quote":         {"#cloud-config\na: 1\nb: \"hunter2\nc: 1\n", "line 3: this is not valid YAML"},
	"star":               {"#cloud-config\na: 1\npassword: *hunter2\nb: 1\n", "line 3: this is not valid YAML: a value that starts with *"},
	"bang":               {"#cloud-config\npassword: !hunter2\n", "line 2: YAML does not read this value as text"},
	"equals":             {"#cloud-config\nhunter2: =\n", "line 2: YAML does not read this value as text"},
	"jinja, no header":   {"#cloud-config\nhostname: {{ hunter2 }}\n", "line 2: YAML does not read this value as text"},
	"control character":  {"#cloud-config\na: 1\nb: hunter2\x1b\nc: 1\n", "line 3: this is not valid YAML: control characters"},
	"tab indent":         {"#cloud-config\na:\n\tb: hunter2\n", "line 3: this is not valid YAML: indent with spaces"},
	"no-break space":     {"#cloud-config\na:\u00a0hunter2\nb: 1\n", "line 2: this is not valid YAML: a no-break space"},
	"no-break indent":    {"#cloud-config\na:\n\u00a0\u00a0b: hunter2\n", "line 3: a no-break space"},
	"after a marker":     {"---\n#cloud-config\n- hunter2\n", "line 3: a cloud-config must be a mapping"},
	"tab after colon":    {"#cloud-config\na: 1\nb:\thunter2\nc: 1\n", "line 3: cloud-init takes a tab only in quotes"},
	"tab at the end":     {"#cloud-config\na: 1\nb: hunter2\t\nc: 1\n", "line 3: cloud-init takes a tab only in quotes"},
	"two documents":      {"#cloud-config\na: 1\n---\nb: hunter2\n", "line 3: cloud-init reads one YAML document"},
	"list":               {"#cloud-config\n- hunter2\n", "line 2: a cloud-config must be a mapping"},
	"runcmd is text":     {"#cloud-config\nruncmd: echo hunter2\n", "line 2: runcmd must be a list"},
	"runcmd has mapping": {"#cloud-config\nruncmd:\n- a\n- echo token: hunter2\n", "line 4: YAML does not read this entry of runcmd as text"},
	"bootcmd has yes":    {"#cloud-config\nbootcmd:\n- yes\n- hunter2\n", "line 3: YAML does not read this entry of bootcmd as text"},
	"write_files text":   {"#cloud-config\nwrite_files:\n- hunter2\n", "line 3: an entry of write_files must be a mapping"},
	"bare boothook":      {"#cloud-boothook\necho hunter2\n", "line 1: a boothook needs a line such as"},
	"include of text":    {"#include\nfile:///a\nhunter2\n", "line 3: an include file holds one URL"},
	"broken patch":       {"#cloud-config-jsonp\n[\n{hunter2}]\n", "line 3: a cloud-config patch must be a JSON list"},
	"archive mapping":    {"#cloud-config-archive\ncontent: hunter2\n", "line 2: a cloud-config archive must be a list"},
	"archive entry":      {"#cloud-config-archive\n- content: {a: hunter2}\n", "line 2: an archive's entry must be text"},
	"YAML in archive":    {"#cloud-config-archive\n- 'a: 1'\n- \"a: 1\\nb: hunter2: c\"\n", "entry 2: line 2: this is not valid YAML"},
	"header in archive":  {"#cloud-config-archive\n- {content: 'a: 1', type: \"text/plain\\nhunter2: b\"}\n", "entry 1: its type must be"},
	"YAML in MIME":       {multipartOf("\n"+aScript, "\n#cloud-config\na: hunter2: c\n"), "part 2: line 2: this is not valid YAML"},
	"MIME type":          {multipartOf("Content-Type: text/hunter2\n\na: 1\n"), "part 1: cloud-init would ignore a part of this type"},
	"MIME script":        {multipartOf("Content-Type: text/x-shellscript\n\necho hunter2\n"), "part 1: line 1: a script must start with"},
	"MIME headers":       {"MIME-Version: 1.0\nhunter2\n\n", "the MIME headers must be"},
	"MIME part headers":  {multipartOf("hunter2\n"), "part 1: its headers must be"},
	"MIME boundary":      {"MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=hunter2\n\n--b\n\n#!/bin/sh\n", "no line has the boundary"},
	"MIME encoding":      {multipartOf("Content-Transfer-Encoding: base64\n\n#!hunter2"), "part 1: the content is not in the Content-Transfer-Encoding"},
	"MIME merge rule":    {multipartOf("Merge-Type: hunter2\n\n" + aConfig), "part 1: its Merge-Type must have the form"},
	"cut gzip":           {gzipped("#!/bin/sh\nhunter2\n")[:20], "the gzip data is damaged or cut short"},
}

func TestCleanRefusesWithCauseAndLineButNoContent(t *testing.T) {
	for name, c := range refused {
		_, err := Clean([]byte(c.input))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no content", name, err, c.want)
		}
	}
}

func TestCleanRefusesPastItsLimits(t *testing.T) {
	megabyte := gzipped("#!" + strings.Repeat("a", 1<<20))
	nested := aScript
	for range maxDepth + 1 {
		nested = gzipped(nested)
	}
	for name, c := range map[string]struct{ input, want string }{
		"plain": {"#!" + strings.Repeat("a", MaxInput), "the limit is 2 MiB"},
		// The damage at the end would be reported instead, if the gigabyte before it were read.
		"gzip":           {strings.Repeat(megabyte, 1024) + "damage", "expands to more than the limit of 2 MiB"},
		"gzip in parts":  {multipartOf(inBase64("application/gzip", megabyte), inBase64("application/gzip", megabyte)), "part 2: it expands to more"},
		"aliases":        {"#cloud-config-archive\n- &a '#!" + strings.Repeat("a", 1<<16) + "'\n" + strings.Repeat("- *a\n", 100), "expands to more"},
		"nesting":        {nested, "nested more than 8 levels"},
		"too many parts": {"#cloud-config-archive\n" + strings.Repeat("- '#!'\n", maxParts+1), "more than 256 parts"},
	} {
		if _, err := Clean([]byte(c.input)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func describe(parts []part) (lines []string) {
	for _, p := range parts {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(p.contentType, " ", p.filename, " ", p.mergeType)))
	}
	return lines
}

func TestPartsKeepTheirMeaningAndNoneOverwritesAnother(t *testing.T) {
	script := func(name string) string {
		return "Content-Disposition: attachment; filename=\"" + name + "\"\n\n" + aScript
	}
	parts, err := split(mustClean(t, multipartOf(
		script("a.sh"), script("a .sh"), script("runcmd"), script("../b"),
		"Content-Type: multipart/mixed; boundary=inner\n\n--inner\nContent-Type: text/x-shellscript-per-boot\n\n"+aScript+"--inner--",
		"Content-Type: text/cloud-config\nX-Merge-Type: list(append)+dict()\n\na: 1",
		"\n"+everyForm["handler"], inBase64("application/x-mine", "\xff\r\n"),
	)))
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"text/x-shellscript a.sh", "text/x-shellscript a.sh-2", "text/x-shellscript runcmd-2", "text/x-shellscript .._b",
		"text/x-shellscript-per-boot part-005", "text/cloud-config part-006 list(append)+dict()",
		"text/part-handler part-007", "application/x-mine part-008",
	}
	if diff := cmp.Diff(want, describe(parts)); diff != "" {
		t.Fatal(diff)
	}
	if got := string(parts[7].body); got != "\xff\r\n" {
		t.Errorf("a handler's own part became %q", got)
	}
}

func TestCleanNetwork(t *testing.T) {
	for input, want := range map[string]string{
		"":                                       "",
		"network:\n  version: 1\n":               "",
		"network: {config: disabled}\n":          "",
		"\nethernets: {}\n":                      `line 2: network configuration needs "version: 2"`,
		"version: '2'\n":                         `line 1: network configuration needs "version: 2"`,
		"- hunter2\n":                            "line 1: network configuration must be a mapping",
		"version: 2\na: hunter2: b\n":            "line 2: this is not valid YAML",
		gzipped(strings.Repeat("#", MaxInput+1)): "expands to more than the limit",
	} {
		got, err := CleanNetwork([]byte(input))
		if want == "" && (err != nil || string(got) != input) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("CleanNetwork(%.40q) = %q, %v; want %q", input, got, err, want)
		}
	}
}

// FuzzClean holds Clean to what the stored document relies on: its result is final, and survives Compose and Open.
func FuzzClean(f *testing.F) {
	for _, file := range everyForm {
		f.Add([]byte(file))
		f.Add([]byte(gzipped(file)))
	}
	for _, c := range refused {
		f.Add([]byte(c.input))
	}
	f.Fuzz(func(t *testing.T, userData []byte) {
		_, _ = CleanNetwork(userData)
		cleaned, err := Clean(userData)
		if err != nil {
			return
		}
		if again := mustClean(t, string(cleaned)); !bytes.Equal(again, cleaned) {
			t.Fatalf("%q was cleaned again to %q", cleaned, again)
		}
		checkRoundTrip(t, Input{Machine: "m", TemplateUserData: cleaned, UserData: cleaned})
	})
}

func BenchmarkRefuseGzipOfAGigabyte(b *testing.B) {
	bomb := []byte(strings.Repeat(gzipped(strings.Repeat("a", 1<<20)), 1024))
	for b.Loop() {
		if _, err := Clean(bomb); err == nil {
			b.Fatal("accepted")
		}
	}
}
