package status

import (
	"time"

	"sandbar.dev/sandbar/agent"
	"sandbar.dev/sandbar/internal/bootlog"
)

// Contact is whether something in a guest answers.
type Contact int

// The states of a Contact.
const (
	// Untried means that the first attempt has not ended.
	Untried Contact = iota
	// Trying means that no attempt has worked yet, but that it is too soon to call that silence.
	Trying
	// Up means that it answered within the silence limit.
	Up
	// Down means that it has been silent for too long, or has said that it is stopping.
	Down
)

// Guest is what is known of one instance. Its texts come from the guest, and are neither cleaned nor redacted.
type Guest struct {
	Agent Contact
	// Trouble says why the agent is not Up. It holds nothing that differs from one attempt to the next.
	Trouble string
	// Status is the agent's last word, while it is Up. An External agent fills in only Health.
	Status agent.Status
	// LastWords is the reply in which the agent said that it was stopping, until it is Up again.
	LastWords *agent.Status
	// Console is read only while the guest does not answer. ReadingConsole is set while a Timeout should wait for it.
	Console        bootlog.Console
	ReadingConsole bool
	// DeliveryError says why the guest did not take the script.
	DeliveryError string
	// JobError says why it did not take the job.
	JobError string
	// IdleFor is a time for which it has been idle, while it is Up. It is 0 until that is as long as was asked for.
	IdleFor time.Duration
	SSH     Contact
}
