package journal

import (
	"path/filepath"
	"regexp"
	"strings"
)

// process names a process for good: a pid alone is reused, in this boot and in the next.
type process struct{ boot, pid, start string }

var processPattern = regexp.MustCompile(`^(\S+) ([0-9]+) ([0-9]+)$`)

func parseProcess(text string) (process, bool) {
	match := processPattern.FindStringSubmatch(text)
	if match == nil {
		return process{}, false
	}
	return process{boot: match[1], pid: match[2], start: match[3]}, true
}

func (p process) ofThisBoot(root string) (bool, error) {
	boot, err := readFile(filepath.Join(root, "proc/sys/kernel/random/boot_id"), 64)
	return p.boot != "" && p.boot == strings.TrimSpace(boot), err
}

func (p process) alive(root string) (bool, error) {
	if thisBoot, err := p.ofThisBoot(root); !thisBoot {
		return false, err
	}
	stat, err := readFile(filepath.Join(root, "proc", p.pid, "stat"), 4096)
	// The fields after the command's name, which may hold anything.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	const state, startTime = 0, 19
	return len(fields) > startTime && fields[startTime] == p.start && fields[state] != "Z", err
}
