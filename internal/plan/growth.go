package plan

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/problem"
	"sandbar.dev/sandbar/internal/status"
)

const (
	// expansionWait is how long a start waits for the root's claim to expand. It is also the pause after a refusal, and
	// between looks at a claim that takes longer. Claims are not watched.
	expansionWait = time.Minute
	// expansionSilence is how long a claim may show no sign of a driver at work.
	expansionSilence = 5 * time.Minute
)

// refusal is the API server's last no to the expansion of a claim.
type refusal struct {
	size    int64
	message string
	at      time.Time
}

func refusesExpansion(p *problem.Problem) bool {
	return p != nil && p.Reason == v1alpha1.ReasonExpansionRefused
}

// growth is how far the root's claim is from a raised machine.disk.size. It is zero once there is nothing left to do.
type growth struct {
	write *Write
	// holdsStart is set while it is worth waiting, since the guest grows its file system only when it boots.
	holdsStart bool
	lookAgain  time.Duration
	// reason and cause say why the claim does not expand.
	reason, cause string
}

// raisedSize is nil unless the VM is to have a larger root than it was made with.
func (m Machine) raisedSize() *resource.Quantity {
	if vm := m.liveVM(); m.Secret == nil || vm == nil || !m.Owner.Controls(vm) {
		return nil
	}
	return m.Secret.Applied.RootSize
}

// NeedsRootClaim reports whether the root's claim has yet to be seen with the size that is asked for.
func (m Machine) NeedsRootClaim() bool {
	size := m.raisedSize()
	return size != nil && m.expandedSize().Value() < size.Value()
}

func (m Machine) expandedSize() *resource.Quantity {
	return machine.NotedRootSize(m.VM.Object, m.VM.Object)
}

func (m Machine) growth() growth {
	switch {
	case !m.NeedsRootClaim():
		return growth{}
	case m.RootClaim == nil: // the Secret has only now got the size
		return growth{holdsStart: true, lookAgain: MinRetry}
	case m.RootClaim.Object == nil || m.RootClaim.Object.Status.Phase != corev1.ClaimBound:
		return growth{lookAgain: EventInterval}
	}
	claim, vm, size := m.RootClaim.Object, m.VM.Object, *m.raisedSize()
	var write *Write
	switch needed, refusedFor := machine.ClaimSize(claim, vm, size), m.Now.Sub(m.refusal.at); {
	case claim.Status.Capacity.Storage().Value() >= needed:
		write, _ = m.patchVM("note that the root's claim has expanded", machine.ExpandedPatch(vm, size), nil)
	case claim.Spec.Resources.Requests.Storage().Value() >= needed:
		return m.awaitExpansion(claim)
	case m.refusal.size == size.Value() && refusedFor < expansionWait:
		return growth{lookAgain: expansionWait - refusedFor, reason: v1alpha1.ReasonExpansionRefused, cause: explainRefusal(claim, m.refusal.message)}
	default:
		write = &Write{
			Verb: Patch, Object: &corev1.PersistentVolumeClaim{ObjectMeta: identity(claim)}, Patch: machine.ExpansionPatch(claim, vm, size, m.Now),
			Action: "expand the root's claim", Refused: v1alpha1.ReasonExpansionRefused,
		}
	}
	return growth{write: m.independent(write), holdsStart: true, lookAgain: importInterval}
}

// explainRefusal goes by the text only for its wording. A quota's refusal has the same code as a class's.
func explainRefusal(claim *corev1.PersistentVolumeClaim, message string) string {
	if strings.Contains(message, "must support resize") {
		return cannotExpand(claim) + ", since it lacks allowVolumeExpansion"
	}
	return message
}

func cannotExpand(claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("storage class %q cannot expand claim %s", ptr.Deref(claim.Spec.StorageClassName, ""), claim.Name)
}

func (m Machine) awaitExpansion(claim *corev1.PersistentVolumeClaim) growth {
	failed := func(why string) growth {
		return growth{lookAgain: expansionWait, reason: v1alpha1.ReasonExpansionFailed, cause: cannotExpand(claim) + ": " + why}
	}
	has := map[corev1.PersistentVolumeClaimConditionType]bool{}
	for _, condition := range claim.Status.Conditions {
		has[condition.Type] = condition.Status == corev1.ConditionTrue
		if has[corev1.PersistentVolumeClaimControllerResizeError] || has[corev1.PersistentVolumeClaimNodeResizeError] {
			return failed(cmp.Or(condition.Message, string(condition.Type)))
		}
	}
	// The last part of an expansion can need a pod that mounts the claim.
	awaitsPod := has[corev1.PersistentVolumeClaimFileSystemResizePending]
	switch waited := m.Now.Sub(machine.ExpansionRequestedAt(claim)); {
	case waited < expansionWait:
		return growth{holdsStart: !awaitsPod, lookAgain: importInterval}
	case waited < expansionSilence || awaitsPod:
		return growth{lookAgain: expansionWait}
	}
	return failed("its driver has not done so in 5 minutes, and the claim's events may say why")
}

// showGrowth says why the root cannot grow, or that it waits for a start.
func (m Machine) showGrowth(state *status.Machine) {
	size := m.raisedSize()
	if size == nil {
		return
	}
	switch g := m.growth(); {
	case g.cause != "":
		state.Resize = status.ResizeFailure{Reason: g.reason, Cause: g.cause, Size: m.expandedSize().String()}
		state.Warnings = append(state.Warnings, state.Resize.Message())
	case g.holdsStart && m.Instance == nil && m.hasStrategy(virtv1.RunStrategyHalted):
		state.Message = "waiting for the root's claim to expand"
	case state.Running && state.RestartRequired == "" && machine.NotedRootSize(m.Instance, m.VM.Object).Value() < size.Value():
		state.RestartRequired = fmt.Sprintf("the root grows to %s at the next start", new(*size))
		if m.NeedsRootClaim() {
			state.RestartRequired += ", once its claim has expanded"
		}
	}
}

// afterExpansion notes what came of a request to expand the claim.
func (s Sandbox) afterExpansion(result Result) Sandbox {
	for _, failure := range result.Failures {
		if secret := s.ownSecret(); refusesExpansion(failure) && secret != nil && secret.Applied.RootSize != nil {
			s.Memory.refusal = refusal{size: secret.Applied.RootSize.Value(), message: failure.Message, at: s.Now}
		}
	}
	return s
}

// NeedsOwn reports whether the Secret, of the first release, must be completed WithOwn.
func (s Sandbox) NeedsOwn() bool {
	secret := s.ownSecret()
	return secret != nil && secret.Applied.LacksOwn(s.Object)
}

// WithOwn returns the Secret with what the VM shows that it was made with, so that a raised size replaces nothing.
func (s Sandbox) WithOwn(vm Read[virtv1.VirtualMachine]) Read[Secret] {
	switch {
	case vm.Problem != nil:
		return Read[Secret]{Problem: vm.Problem}
	case vm.Object == nil:
		return s.Secret
	}
	secret := *s.Secret.Object
	secret.Applied = new(*secret.Applied)
	if secret.Applied.Own = secret.Applied.RecoverOwn(s.Object, vm.Object); secret.Content != nil {
		secret.Content = new(*secret.Content)
		secret.Content.Applied.Own = secret.Applied.Own
	}
	return Read[Secret]{Object: &secret}
}
