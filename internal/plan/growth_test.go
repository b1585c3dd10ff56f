package plan

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
)

func rootOf(size string) string { return "machine: {disk: {size: " + size + "}}" }

// withClaim reads the claim of a root of 2Gi.
func withClaim(l *lab) {
	claim, size := &corev1.PersistentVolumeClaim{}, corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")}
	claim.Name, claim.Spec.StorageClassName, claim.Spec.Resources.Requests = "root", new("slow"), size
	claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: size}
	l.Objects.RootClaim = &Read[corev1.PersistentVolumeClaim]{Object: claim}
}

func patched[Object any](l *lab, object *Object, patch []byte) *Object {
	before, err := json.Marshal(object)
	after, patchErr := jsonpatch.MergePatch(before, patch)
	result := new(Object)
	if err := errors.Join(err, patchErr, json.Unmarshal(after, result)); err != nil {
		l.t.Fatal(err)
	}
	return result
}

// grow makes the next patch of the claim or the VM.
func grow(l *lab) {
	write := l.Bound().growth().write
	if _, ofVM := write.Object.(*virtv1.VirtualMachine); ofVM {
		l.Objects.VM.Object = patched(l, l.Objects.VM.Object, write.Patch)
	} else {
		l.Objects.RootClaim.Object = patched(l, l.Objects.RootClaim.Object, write.Patch)
	}
}

func refuse(message string) action {
	return func(l *lab) {
		refusal := l.Bound().growth().write.Problem(apierrors.NewForbidden(corev1.Resource("persistentvolumeclaims"), "root", errors.New(message)))
		var result Result
		result.Failures = append(result.Failures, refusal)
		if l.Sandbox = l.After(result); len(Outcome{Result: result}.problems()) > 0 {
			l.t.Errorf("the refusal %q keeps the Sandbox from being Ready", message)
		}
	}
}

func claimSays(kind corev1.PersistentVolumeClaimConditionType) action {
	return func(l *lab) {
		l.Objects.RootClaim.Object.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{Type: kind, Status: corev1.ConditionTrue, Message: "no room"}}
	}
}

func expanded(l *lab) {
	claim := l.Objects.RootClaim.Object
	claim.Status.Capacity = claim.Spec.Resources.Requests
}

func TestARootGrows(t *testing.T) {
	const (
		expand, note, start = "expand the root's claim", "note that the root's claim has expanded", "start the VM"
		waits, ready        = "grows to 3Gi at the next start, once its claim has expanded", "grows to 3Gi at the next start; set powerState"
	)
	raise, starts := all(inSandbox(rootOf("3Gi")), reconcile, withClaim), inSandbox("powerState: Running")
	raised, raisedWhileStopped := all(persistent, inSandbox(ifNeeded), boot, raise), all(persistent, boot, stopped, raise, starts)
	grown, noExpansion := all(raised, grow, expanded, grow), refuse("the storageclass that provisions the pvc must support resize")
	restart := func(l *lab) {
		l.Objects.Instance.Annotations = l.Objects.VM.Object.Spec.Template.ObjectMeta.Annotations
	}
	for name, test := range map[string]struct {
		history                  action
		writes, restart, failure string
		reads                    bool
	}{
		"never raised":            {all(persistent, boot), "", "", "", false},
		"in the Sandbox":          {raised, expand, waits, "", true},
		"by a revision":           {all(persistent, boot, inTemplate(rootOf("3Gi")), revise, reconcile, withClaim), expand, waits, "", true},
		"not without one":         {all(persistent, boot, inTemplate(rootOf("3Gi")), inSandbox("recipe: {script: two}"), reconcile), "", "", "", false},
		"by a follower":           {all(persistent, follower, inTemplate(rootOf("3Gi")), turn, reconcile, withClaim), expand, waits, "", true},
		"whose template is gone":  {all(persistent, follower, inTemplate(rootOf("3Gi")), turn, reconcile, withClaim, deleteTemplate), expand, waits, "", true},
		"asked for once":          {all(raised, grow), "", waits, "", true},
		"expanded":                {all(raised, grow, expanded), note, waits, "", true},
		"noted":                   {grown, "", ready, "", false},
		"started again":           {all(grown, restart), "", "", "", false},
		"never shrunk":            {all(grown, restart, inSandbox(rootOf("2500Mi")), reconcile), "", "", "", false},
		"refused":                 {all(raised, noExpansion), "", "", `ExpansionRefused: the root cannot grow: storage class "slow" cannot expand`, true},
		"by a quota":              {all(raised, refuse("exceeded quota")), "", "", "exceeded quota; have that put right, or set machine.disk.size back to 2Gi", true},
		"taken back":              {all(raised, noExpansion, inSandbox(rootOf("2Gi")), reconcile), "", "", "", false},
		"a driver that fails":     {all(raised, grow, claimSays(corev1.PersistentVolumeClaimControllerResizeError)), "", "", `ExpansionFailed: the root cannot grow: storage class "slow" cannot expand claim root: no room`, true},
		"or does nothing":         {all(raised, grow, after(6*time.Minute)), "", "", "in 5 minutes", true},
		"a start waits":           {all(raisedWhileStopped, grow), "", "", "", true},
		"until it has expanded":   {all(raisedWhileStopped, grow, expanded, grow), start, "", "", false},
		"or for a minute":         {all(raisedWhileStopped, grow, after(time.Minute)), start, "", "", true},
		"unless that needs a pod": {all(raisedWhileStopped, grow, claimSays(corev1.PersistentVolumeClaimFileSystemResizePending)), start, "", "", true},
		"or was refused":          {all(raisedWhileStopped, noExpansion), start, "", "cannot expand", true},
	} {
		l := newLab(t, "job", test.history)
		if got, reads := l.next(), l.Bound().NeedsRootClaim(); got != test.writes || reads != test.reads {
			t.Errorf("%s: the plan is %q, want %q; it reads the claim: %t", name, got, test.writes, reads)
		}
		reconcile(l)
		for kind, want := range map[string]string{v1alpha1.ConditionRestartRequired: test.restart, v1alpha1.ConditionDiskResizeFailed: test.failure} {
			if got := says(l.Object.Status.Conditions, kind); !strings.Contains(got, want) || want == "" && got != "" {
				t.Errorf("%s: %s is %q, want %q", name, kind, got, want)
			}
		}
		if phase := l.Object.Status.Phase; phase != v1alpha1.PhaseReady && l.Objects.Instance != nil {
			t.Errorf("%s: the phase is %s", name, phase)
		}
	}
	if got := newLab(t, "job", raised, noExpansion, after(time.Minute)).next(); got != expand {
		t.Errorf("a minute after a refusal, the plan is %q", got)
	}
}

func TestARootOfTheFirstReleaseIsNotReplacedForItsSize(t *testing.T) {
	for edit, want := range map[string]string{rootOf("3Gi"): "update the VM's Secret", "machine: {image: two, disk: {size: 3Gi}}": "bind the Sandbox"} {
		l := newLab(t, "job", inSandbox(rootOf("2Gi")), inSandbox(ifNeeded), boot, inSandbox(edit))
		if l.Secret.Object.Applied.Own, l.Secret.Object.Content.Applied.Own = nil, nil; !l.NeedsOwn() {
			t.Fatalf("%s: the VM is not read", edit)
		}
		if l.Secret = l.WithOwn(l.Objects.VM); l.next() != want {
			t.Errorf("%s: got %q, want %q", edit, l.next(), want)
		}
	}
}
