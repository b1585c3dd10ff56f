package bootlog

import (
	"fmt"
	"strings"
	"testing"
)

// test/conformance holds this package to the logs of real boots. These are the cases that a container cannot show.

func TestReadConsole(t *testing.T) {
	const boot, cloudInit = "[    0.000000] Linux version 6.1.0\r\n", "[    9.1] cloud-init[400]: Cloud-init v. 22.4.2 running 'init'\r\n"
	const panicked = "[    1.2] Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)"
	for _, c := range []struct{ log, finding, lines string }{
		{"", "the console is empty", ""},
		{boot + panicked + "\r\n[    1.3] Call Trace:\r\n", "the kernel has panicked", panicked},
		{boot + panicked + "\r\n" + boot + "login:", "no sign of cloud-init", "login:"},
		{boot + "[\x1b[0;1;31m TIME \x1b[0m] Timed out waiting for device /dev/vdz.\r\nYou are in emergency mode.\r\n",
			"emergency shell", "[ TIME ] Timed out waiting for device /dev/vdz.\nYou are in emergency mode."},
		{boot + "Dependency failed for swap.\r\n" + cloudInit, "cloud-init has started", "running 'init'"},
		{boot + "Out of memory: Killed process 9\r\n" + cloudInit, "cloud-init has started", "Out of memory"},
		{"SeaBIOS\r\nNo bootable device.\r\n", "nothing could be booted", "No bootable device."},
	} {
		if got := ReadConsole(c.log); !strings.Contains(got.Finding, c.finding) || !strings.Contains(got.Lines, c.lines) || got.UserDataFailed {
			t.Errorf("%q: got %+v", c.log, got)
		}
	}
}

func TestExplainKnowsWhatTheFirstAgentReports(t *testing.T) {
	for reported, want := range map[string]string{
		`('scripts_user', RuntimeError('Runparts: 1 failures (runcmd) in 1 attempted commands'))`: `script "runcmd" of cloud-init's module scripts_user failed||`,
		`('users-groups', ValueError("can't add 'x'"))`:                                           `cloud-init's module users-groups failed|can't add 'x'|`,
		`('apt', ProcessExecutionError("Unexpected error while running command.\nCommand: ['apt-get', 'update']\n` +
			`Exit code: -9\nReason: -\nStdout: -\nStderr: gone"))`: `cloud-init's module apt failed with exit code 137 (signal 9)||gone`,
		`no datasource`: `cloud-init failed|no datasource|`,
	} {
		got := Explain(reported, Log{}, "")[0]
		if text := fmt.Sprintf("%s|%s|%s", got.Summary, got.Cause, got.Output); text != want {
			t.Errorf("%s\n got: %s\nwant: %s", reported, text, want)
		}
	}
}

func FuzzAnyTextIsBounded(f *testing.F) {
	f.Add("('a', E('\\")
	f.Add("('a', E('Runparts: 1 failures () in'))")
	f.Add("2025-01-01 00:00:00,1 - a.py[WARNING]: Failed calling handler " + strings.Repeat("\xff☃", 1<<14))
	f.Fuzz(func(t *testing.T, text string) {
		log := ParseLog(text)
		texts := append(log.Warnings(), ReadConsole(text).Lines)
		for _, failure := range append(log.Dropped(), Explain(text, log, text)...) {
			texts = append(texts, failure.Cause, failure.Output)
		}
		for _, got := range texts {
			if len(got) > 2<<10 {
				t.Errorf("a text has %d bytes", len(got))
			}
		}
	})
}
