package invariants

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sandbar.dev/sandbar/api/v1alpha1"
	"sandbar.dev/sandbar/hack/simulated"
)

type fault struct {
	kind  simulated.Fault
	since time.Time
}

// SetFault is told of a fault once a guest has it, and with "" before it is mended.
func (t *Truth) SetFault(instance types.UID, kind simulated.Fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults[instance] = fault{kind, t.now()}
}

// faultOf returns the fault that should keep a Sandbox from being Ready, if any. It is called with the lock held.
func (t *Truth) faultOf(sandbox *v1alpha1.Sandbox) fault {
	if f := t.faults[types.UID(sandbox.Status.Instance)]; f.kind != simulated.FailingProbe || sandbox.Spec.Readiness != nil {
		return f
	}
	return fault{}
}

// NewProbe returns a readiness with one probe, whose script says when it was written.
func (t *Truth) NewProbe() *v1alpha1.Readiness {
	return &v1alpha1.Readiness{Probes: &[]v1alpha1.Probe{{Name: "check", Run: "echo " + t.now().Format(time.RFC3339Nano)}}}
}

func probedSince(sandbox *v1alpha1.Sandbox) (written time.Time) {
	if readiness := sandbox.Spec.Readiness; readiness != nil {
		written, _ = time.Parse(time.RFC3339Nano, strings.TrimPrefix((*readiness.Probes)[0].Run, "echo ")) // only NewProbe writes these
	}
	return written
}

func isHalted(sandbox *v1alpha1.Sandbox) bool {
	status := sandbox.Status
	return status.ObservedGeneration == sandbox.Generation && status.Interruptions != nil && status.Interruptions.Count >= 3
}

// interruptions counts the instances that have been in a Sandbox's step since one was last seen to get through it.
// One that got through unseen counts, since it may have ended before it could say so.
func (t *Truth) interruptions(sandbox *v1alpha1.Sandbox) int {
	job, instances := wanted(sandbox).job, sets.New[types.UID]()
	for _, r := range t.history[sandbox.Status.VirtualMachine] {
		if r.shown {
			instances.Clear()
		} else if r.job == job && r.takes() > 0 {
			instances.Insert(r.instance)
		}
	}
	return instances.Len()
}
