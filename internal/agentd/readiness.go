package agentd

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"sandbar.dev/sandbar/agent"
)

const (
	readinessDir = "var/lib/grain/readiness"
	marker       = "var/lib/grain/userdata-ran"
	olderMarker  = "var/lib/grain-ready"

	// stateUnreadable is no state of the protocol, so every client shows it and waits.
	stateUnreadable = "unreadable"
)

// readiness returns nil when the guest does not use the protocol.
func (h *Host) readiness() *agent.Readiness {
	state, err := readValue(h.path(readinessDir + "/state"))
	if err != nil {
		return &agent.Readiness{State: stateUnreadable, Message: err.Error()}
	}
	if state == "" {
		return nil
	}
	optional := func(name string) string {
		value, _ := readValue(filepath.Join(h.path(readinessDir), name))
		return value
	}
	readiness := &agent.Readiness{
		State: strings.ToLower(state), Phase: optional("phase"), Message: optional("message"),
		ReadyName: optional("ready_name"), UpdatedAt: optional("updated_at"), Error: optional("error"),
	}
	// A script that ends by writing only the state leaves the words of its last step behind.
	if readiness.State == agent.StateReady && h.writtenAt("state").Sub(h.writtenAt("message")) > 2*time.Second && readiness.Message != "" {
		readiness.Phase, readiness.Message = "", ""
	}
	return readiness
}

func (h *Host) writtenAt(name string) time.Time {
	info, err := os.Stat(filepath.Join(h.path(readinessDir), name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (h *Host) marked() bool { return h.exists(marker) || h.exists(olderMarker) }
