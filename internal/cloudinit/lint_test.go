package cloudinit

import (
	"fmt"
	"strings"
	"testing"
)

func TestLint(t *testing.T) {
	const config, jinja = "#cloud-config\n", "## template: jinja\n#cloud-config\n"
	for text, want := range map[string]string{
		config + "runcmd: [a]\nusers: [default, {name: a, groups: [b]}]\nyum_repos: {a: {any: b}}": "",
		config + "common: &c {owner: a}\nwrite_files: [{<<: *c, path: /a}]":                        "",
		"#!/bin/sh\nfoo: a": "",
		jinja + "power_state: {{ v1.state }}\n{{ a }}: b\n{{ c }}: d\nmerge_how: list({{ how }})": "",
		jinja + "{% if a %}\nfoo: a\n{% endif %}":                                                 "",

		config + "sshAuthorizedKeys: [{a: b}]":                `line 2 has the key "sshAuthorizedKeys", which is not in`,
		config + "write_files:\n- {path: /a, mode: b}":        `line 3 has the key "mode"`,
		config + "apt: {sources: {mine: {sorce: a}}}":         `"sorce"`,
		config + "users: [{name: a, lock-passwd: no}]":        `"lock-passwd", which cloud-init has deprecated`,
		config + "runcmd: [a]\nntp: {}\nruncmd: [b]":          `line 4 repeats the key "runcmd"`,
		config + "merge_how: list(apend)":                     `the merge option "apend"`,
		jinja + "merge_how: lists(append)+dict()":             `line 3 names the merger "lists"`,
		"#cloud-config-archive\n- \"#cloud-config\\nfoo: a\"": `entry 1: line 2 has the key "foo"`,
	} {
		var got []string
		for _, finding := range Lint([]byte(text)) {
			got = append(got, finding.Text(true))
		}
		if len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestAMergeRuleThatWouldDropItsPartIsRefused(t *testing.T) {
	for rule, want := range map[string]string{
		"merge_how: List(append) + dict(no-replace, recurse_list)+str()": "",
		"merge_how: [{name: list, settings: [append]}, [dict, replace]]": "",
		"merge_how:\nunknown_key: a":                                     "",
		"merge_how: lists(append)":                                       "line 2: merge_how names a merger",
		"merge_type: [{name: lists, settings: []}]":                      "line 2: merge_type names a merger",
		"merge_how: list":                                                "must have the form",
		"merge_how: [list(append)]":                                      "must have the form",
		"merge_how: [{name: list}]":                                      "must have the form",
		"merge_how: {name: list, settings: [append]}":                    "merge_how",
	} {
		if _, err := Clean([]byte("#cloud-config\n" + rule)); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", rule, err, want)
		}
	}
}
