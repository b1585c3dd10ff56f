package cloudinit

import (
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"sandbar.dev/sandbar/internal/recipe"
)

// Paths that boothook.sh shares with the rest of the document.
const (
	scriptPath   = "/var/lib/sandbar/boot/recipe.sh"
	startedPath  = "/var/lib/sandbar/boot/started"
	boothookCopy = "/run/sandbar/boothook"
)

//go:embed boothook.sh
var boothookLibrary string

// recordLine starts the boothook's comment that holds a record, in base64.
const recordLine = "# sandbar-input: "

// record is the small fields of an Input, as stored.
type record struct {
	Machine           string         `json:"machine"`
	Agent             *recordedKeys  `json:"agent,omitempty"`
	Volumes           []recordedDisk `json:"volumes,omitempty"`
	SSHAuthorizedKeys []string       `json:"sshAuthorizedKeys,omitempty"`
}

type recordedKeys struct {
	PrivateKey      []byte `json:"privateKey"`
	ClientPublicKey []byte `json:"clientPublicKey"`
}

type recordedDisk struct {
	Name      string `json:"name"`
	Serial    string `json:"serial"`
	MountPath string `json:"mountPath"`
}

// needed are directories without which the boot cannot go on, so that no volume may hide them.
var needed = []string{
	"/bin", "/dev", "/etc/cloud", "/etc/sandbar", "/etc/systemd", "/lib", "/proc", "/run/cloud-init", "/run/sandbar", "/sbin", "/sys",
	"/usr/bin", "/usr/lib", "/usr/local/bin", "/usr/sbin", "/var/lib/cloud", "/var/lib/grain", "/var/lib/sandbar",
}

func boothook(in Input) (string, error) {
	volumes, err := inMountOrder(in.Volumes)
	if err != nil {
		return "", err
	}
	stored := record{Machine: in.Machine, Agent: (*recordedKeys)(in.Agent), SSHAuthorizedKeys: in.SSHAuthorizedKeys}
	for _, v := range in.Volumes {
		stored.Volumes = append(stored.Volumes, recordedDisk(v))
	}
	encoded, err := json.Marshal(stored)
	if err != nil {
		return "", err
	}
	var keys AgentKeys
	if in.Agent != nil {
		keys = *in.Agent
	}

	var hook strings.Builder
	fmt.Fprintf(&hook, "%s\n#!/bin/sh\n%s%s\n", boothookHeader, recordLine, base64.StdEncoding.EncodeToString(encoded))
	for _, f := range []field{
		{"MACHINE", in.Machine},
		{"AGENT_KEY", string(keys.PrivateKey)},
		{"CLIENT_KEY", string(keys.ClientPublicKey)},
		{"AGENT_SERIAL", AgentDiskSerial},
		{"HAS_SCRIPT", fmt.Sprint(len(in.Script) > 0)},
		{"SCRIPT", scriptPath},
		{"STARTED", startedPath},
		{"SELF", boothookCopy},
		{"READY_REPORT", recipe.ReadyReport},
	} {
		fmt.Fprintf(&hook, "%s=%s\n", f.name, shellQuote(f.value))
	}
	hook.WriteString("each_volume() {\n\t:\n")
	for _, v := range volumes {
		fmt.Fprintf(&hook, "\t\"$1\" %s %s %s\n", shellQuote(v.Name), shellQuote(v.Serial), shellQuote(v.MountPath))
	}
	hook.WriteString("}\n" + boothookLibrary)
	return hook.String(), nil
}

// inMountOrder puts a volume after any that it lies in.
func inMountOrder(volumes []Volume) ([]Volume, error) {
	sorted := slices.Clone(volumes)
	owners := map[string]string{}
	for i, v := range sorted {
		dir := path.Clean(v.MountPath)
		if !path.IsAbs(dir) || strings.Contains(dir, "\x00") {
			return nil, fmt.Errorf("volume %s: mountPath must be an absolute path", v.Name)
		}
		for _, hidden := range needed {
			if strings.HasPrefix(hidden+"/", strings.TrimSuffix(dir, "/")+"/") {
				return nil, fmt.Errorf("volume %s would hide %s, which the guest needs to boot; choose another mountPath", v.Name, hidden)
			}
		}
		if other, taken := owners[dir]; taken {
			return nil, fmt.Errorf("volumes %s and %s have the same mountPath", other, v.Name)
		}
		owners[dir], sorted[i].MountPath = v.Name, dir
	}
	slices.SortFunc(sorted, func(a, b Volume) int { return strings.Compare(a.MountPath, b.MountPath) })
	return sorted, nil
}

func shellQuote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
