// Package recipe turns steps into one POSIX sh script, which needs no agent and no cloud-init.
package recipe

import (
	"fmt"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// Delivery is everything that one script does. The same Delivery always gives the same bytes.
type Delivery struct {
	// Machine is the VM's name. Numbers are compared only within one machine, so that a journal on a copied disk
	// cannot vouch for this one.
	Machine string
	// Number rises with every change. A guest never goes back to a lower one.
	Number    int64
	ReadyName string
	// Hostname, when set, replaces the one that the guest booted with, for good.
	Hostname string
	// Hosts, unless it is nil, holds the addresses by name that replace those which an earlier delivery put in /etc/hosts.
	Hosts map[string]string
	// SSHAuthorizedKeys are for the image's default user. A key that an earlier delivery listed and this one does not
	// is revoked.
	SSHAuthorizedKeys []v1alpha1.AuthorizedKey
	// Runs are the template's recipe, then the Sandbox's. With none, the script does not use the readiness protocol.
	Runs []Run
	// Secrets are texts to hide in failure messages. None is empty or holds a line break.
	Secrets []string
	// EndsRunningTry has a try of an earlier delivery ended even if this one has the same step.
	EndsRunningTry bool
}

// Run is one recipe.
type Run struct {
	// Index is 0 for the template's recipe and 1 for the Sandbox's.
	Index int32
	// Since is the number of the delivery in which this run last changed. A disk that has completed the run since
	// then does not look at its steps again, which is what makes a warm start quick.
	Since int64
	// Env holds literal values, without NUL.
	Env   []v1alpha1.EnvVar
	Steps []Step
}

// Step is a step whose references have been read: every Env has its Value, and a file has Content, which may be any
// bytes, in place of ContentFrom. Scripts have no byte-order mark, CRLF or leading blank line. Watch names only
// earlier steps of the same run.
type Step struct {
	v1alpha1.Step
	// GitUsername and GitPassword come from git.secretRef.
	GitUsername, GitPassword string
}

// FinalPhase is the readiness phase of a finished recipe.
const FinalPhase = "done"

// FinalMessage is the readiness message of a finished recipe. An External agent shows nothing but the readiness
// files, so this is all that tells the recipe's own ready from a step's or an image's.
func FinalMessage(machine string, number int64) string {
	return fmt.Sprintf("recipe finished (delivery %d to %s)", number, machine)
}
