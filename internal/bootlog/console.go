package bootlog

import (
	"regexp"
	"strings"

	"sandbar.dev/sandbar/internal/redact"
)

// Console is what the serial console shows of a guest whose agent does not answer.
type Console struct {
	// Finding is in our own words, and "" for a console that has not been read.
	Finding string
	// Lines bear it out. They are the guest's own, and neither cleaned nor redacted.
	Lines string
	// UserDataFailed is set when cloud-init gave up on all of the user-data, which holds the agent's keys.
	UserDataFailed bool
}

var (
	kernelStart = regexp.MustCompile(`(?m)^.*(\] Linux version |systemd \d+\S* running in system mode)`)
	stageFailed = regexp.MustCompile(`failed (run of )?stage init\b`)
	// An include's is the only exception before the first part that names a URL or a file.
	includeError = regexp.MustCompile(`(?m)\bRuntimeError: (.*(?:for url: |Fetching from |://).*)$`)
	ansiEscape   = regexp.MustCompile(redact.ControlSequence)
)

// signs are in the order of how much they tell.
var signs = []struct {
	finding string
	line    *regexp.Regexp
}{
	{"the kernel has panicked", regexp.MustCompile(`(?m)^.*(Kernel panic - not syncing|Out of memory).*$`)},
	{"the boot has ended in an emergency shell", regexp.MustCompile(
		`(?mi)^.*(emergency (mode|shell)|Dependency failed for|Timed out waiting for device|Dropping to a shell|\(initramfs\)|grub rescue>).*$`)},
	{"nothing could be booted", regexp.MustCompile(`(?mi)^.*(No bootable (device|option)|Boot failed:|UEFI Interactive Shell).*$`)},
	{"the agent could not be installed", regexp.MustCompile(`(?m)^.*(sandbar: cannot copy the agent|Failed to start .*Sandbar agent).*$`)},
}

// decisive keeps a line that only leads up to a finding from standing for it.
var decisive = regexp.MustCompile(`(?i)Kernel panic|emergency|shell|initramfs\)|rescue>|No bootable|sandbar`)

// ReadConsole looks at the last boot in a console's log.
func ReadConsole(log string) Console {
	log = strings.ReplaceAll(ansiEscape.ReplaceAllString(log, ""), "\r", "")
	if boots := kernelStart.FindAllStringIndex(log, -1); len(boots) > 0 {
		log = log[boots[len(boots)-1][0]:]
	}
	if failures := includeError.FindAllStringSubmatch(log, -1); len(failures) > 0 && stageFailed.MatchString(log) {
		return Console{"cloud-init could not fetch an #include, and so ran none of the user-data", Tail(withoutReprs(failures[len(failures)-1][1])), true}
	}
	for _, sign := range signs {
		if lines := strings.Join(sign.line.FindAllString(log, -1), "\n"); decisive.MatchString(lines) {
			return Console{Finding: "the console shows that " + sign.finding, Lines: Tail(lines)}
		}
	}
	switch last := Tail(log); {
	case last == "":
		return Console{Finding: "the console is empty: the image may not boot, or may not print to its serial port"}
	case !strings.Contains(log, "Cloud-init v. "):
		return Console{Finding: "the console shows no sign of cloud-init, which the image must run", Lines: last}
	default:
		return Console{Finding: "the console shows that cloud-init has started", Lines: last}
	}
}
