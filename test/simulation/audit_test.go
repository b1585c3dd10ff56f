package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sandbar.dev/sandbar/api/v1alpha1"
	virtv1 "sandbar.dev/sandbar/internal/kubevirt"
	"sandbar.dev/sandbar/internal/machine"
	"sandbar.dev/sandbar/internal/status"
)

const (
	// window is the 32 s for which a Pinned Sandbox follows, and the second to which the times of edits are rounded.
	window = 33 * time.Second
	// longestLag bounds how far behind a manager's cache can be: it hangs for 15 s, and a watch takes two turns of 5 s.
	longestLag = 30 * time.Second
)

// audit holds, in each step, what must be true of updates. It needs objects that are made from manifests with words.
type audit struct {
	*world
	// takes is how long a script runs.
	takes func() time.Duration

	// templates holds each one's generations, from the first.
	templates map[string][]generation
	vms       map[string]*vmRecord
	sandboxes map[types.UID]*sandboxRecord
	// readyUntil is when a Sandbox of each name was last known to be Ready, and editedAt when each word was last put in a source.
	readyUntil, editedAt map[string]time.Time
	rollouts             map[string]*rolloutRecord
}

type generation struct {
	words
	updates v1alpha1.Updates
	rollout *v1alpha1.Rollout
	since   time.Time
}

type vmRecord struct {
	// words are those that its Secret and its spec hold now.
	words
	script  string
	applied machine.Applied
	// recipes holds when each of the template's was last in the Secret, and deliveries the first for each update.count.
	recipes    map[string]time.Time
	deliveries map[int64]int64
	runs       []scriptRun
	hasRun     bool
}

type scriptRun struct {
	words
	instance types.UID
	delivery int64
	ends     time.Time
}

type sandboxRecord struct {
	vms []string
	// awaits holds, for each job, the dependencies that the spec has had for as long as it has had that job.
	awaits map[string][]v1alpha1.LocalRef
	// revisedAt is when the revision was last edited, and revisionTakenAt when that was stored in a Secret.
	revisedAt, revisionTakenAt time.Time
	storedRevision             *string
}

func newAudit(w *world) *audit {
	a := &audit{
		world: w, takes: func() time.Duration { return time.Second },
		templates: map[string][]generation{}, vms: map[string]*vmRecord{}, sandboxes: map[types.UID]*sandboxRecord{},
		readyUntil: map[string]time.Time{}, editedAt: map[string]time.Time{}, rollouts: map[string]*rolloutRecord{},
	}
	w.beginScript, w.api.watchers = a.begin, append(w.api.watchers, a.changed)
	return a
}

func (a *audit) vm(name string) *vmRecord {
	if a.vms[name] == nil {
		a.vms[name] = &vmRecord{recipes: map[string]time.Time{}, deliveries: map[int64]int64{}}
	}
	return a.vms[name]
}

func (a *audit) template(sandbox *v1alpha1.Sandbox) generation {
	generations := a.templates[sandbox.Spec.TemplateRef.Name]
	return generations[len(generations)-1]
}

// follows rests on no template ever editing updates.sources.
func (a *audit) follows(sandbox *v1alpha1.Sandbox) bool {
	return cmp.Or(updatesOf(sandbox.Spec.Blueprint).Sources, a.template(sandbox).updates.Sources) == v1alpha1.SourcesFollow
}

func says(sandbox *v1alpha1.Sandbox, phase v1alpha1.Phase) bool {
	return sandbox != nil && sandbox.Status.ObservedGeneration == sandbox.Generation && sandbox.Status.Phase == phase
}

func isStopped(sandbox *v1alpha1.Sandbox) bool {
	return sandbox.Spec.PowerState == v1alpha1.PowerStopped
}

// ownerOf returns the Sandbox that a VM's Secret belongs to, or nil.
func (a *audit) ownerOf(vm string) *v1alpha1.Sandbox {
	if secret := get[corev1.Secret](a.api.store, vm); secret != nil {
		if sandbox := get[v1alpha1.Sandbox](a.api.store, secret.Labels[v1alpha1.LabelSandbox]); sandbox != nil && metav1.IsControlledBy(secret, sandbox) {
			return sandbox
		}
	}
	return nil
}

func (a *audit) changed(before, after client.Object) {
	switch object := cmp.Or(after, before).(type) {
	case *v1alpha1.Sandbox:
		was, _ := before.(*v1alpha1.Sandbox)
		is, _ := after.(*v1alpha1.Sandbox)
		a.sandboxChanged(was, is)
	case *v1alpha1.SandboxTemplate:
		a.templateChanged(object)
	case *corev1.ConfigMap:
		a.editedAt[word("value", a.value(object.Name))] = a.now
	case *corev1.Secret:
		if object.Name == tokenName {
			a.tokenChanged(before, after)
		} else if after != nil {
			a.secretWritten(object)
		}
	case *virtv1.VirtualMachine:
		a.vm(object.Name).image = wordsOf(object.Spec).image
	case *virtv1.VirtualMachineInstance:
		if object.IsRunning() && after != nil {
			a.vm(object.Name).hasRun = true
			a.checkOneGuest(object.Name)
		}
	}
}

func (a *audit) tokenChanged(before, after client.Object) {
	if before == nil || after != nil && wordsIn(before.(*corev1.Secret).Data["key"]).token != a.token() {
		a.editedAt[word("token", a.token())] = a.now
	}
}

func (a *audit) templateChanged(template *v1alpha1.SandboxTemplate) {
	if name := template.Name; int(template.Generation) > len(a.templates[name]) {
		a.templates[name] = append(a.templates[name], generation{wordsOf(template.Spec), updatesOf(template.Spec), template.Spec.Rollout, a.now})
	} else if a.writer.manager != "" {
		a.checkTemplateStatus(template)
	}
}

func (a *audit) sandboxChanged(was, is *v1alpha1.Sandbox) {
	if says(was, v1alpha1.PhaseReady) || says(is, v1alpha1.PhaseReady) {
		a.readyUntil[cmp.Or(is, was).Name] = a.now
	}
	if is == nil {
		return
	}
	if was == nil || was.Generation != is.Generation {
		a.specWritten(was, is)
		return
	}
	record := a.sandboxes[is.UID]
	a.note("    generation %d: %s, VM %s, replaces %q, never started %t, %+v", is.Status.ObservedGeneration, status.ReadyReason(is.Status), is.Status.VirtualMachine, is.Status.Replaces, is.Status.NeverStarted, is.Status.Update)
	if vm := is.Status.VirtualMachine; vm != was.Status.VirtualMachine {
		record.vms = append(record.vms, vm)
	}
	if is.Status.Replaces != was.Status.Replaces {
		a.checkReplacement(was)
	}
	if says(is, v1alpha1.PhaseReady) {
		a.tally["checks of Ready"]++
		if why := a.doubtReady(is); why != "" {
			a.fail(fmt.Errorf("false Ready: %s: %s\nruns %+v\nstatus %+v", is.Name, why, a.vm(is.Status.VirtualMachine).runs, is.Status))
		}
	}
	a.followerChanged(was, is)
}

func (a *audit) specWritten(was, is *v1alpha1.Sandbox) {
	if was == nil {
		a.sandboxes[is.UID] = &sandboxRecord{awaits: map[string][]v1alpha1.LocalRef{}}
	}
	record, job := a.sandboxes[is.UID], wordsOf(is.Spec).job
	if was == nil || was.Spec.Revision != is.Spec.Revision {
		record.revisedAt = a.now
	}
	awaits, known := record.awaits[job]
	record.awaits[job] = slices.DeleteFunc(slices.Clone(is.Spec.DependsOn), func(ref v1alpha1.LocalRef) bool { return known && !slices.Contains(awaits, ref) })
	if isStopped(is) || !a.follows(is) {
		delete(a.rollout(is).down, is.UID)
	}
}

func (a *audit) secretWritten(secret *corev1.Secret) {
	content, err := machine.Open(secret)
	if a.fail(err); err != nil {
		return
	}
	script, err := content.Script()
	a.fail(err)
	vm := a.vm(secret.Name)
	before := *vm
	vm.words, vm.script, vm.applied = wordsIn(script), string(script), content.Applied
	vm.image, vm.recipes[before.recipe], vm.recipes[vm.recipe] = before.image, a.now, a.now
	a.note("    %+v %+v", vm.words, vm.applied.Update)
	sandbox := a.ownerOf(secret.Name)
	if sandbox == nil {
		return
	}
	if _, known := vm.deliveries[vm.applied.Update.Count]; !known {
		vm.deliveries[vm.applied.Update.Count] = vm.applied.Delivery
	}
	record := a.sandboxes[sandbox.UID]
	if record.storedRevision != nil && *record.storedRevision != vm.applied.Revision {
		record.revisionTakenAt = a.now
	}
	record.storedRevision = new(vm.applied.Revision)
	if seen := a.asSeen(sandbox); seen != nil && before.applied.Sandbox == sandbox.UID {
		a.checkUpdate(seen, &before, vm)
	}
}

// asSeen returns a Sandbox as the reconcile that is writing saw it, or nil.
func (a *audit) asSeen(sandbox *v1alpha1.Sandbox) *v1alpha1.Sandbox {
	if seen := get[v1alpha1.Sandbox](a.writer.sandboxes, sandbox.Name); seen != nil && seen.UID == sandbox.UID {
		return seen
	}
	return nil
}

func (a *audit) checkUpdate(seen *v1alpha1.Sandbox, before, after *vmRecord) {
	if a.follows(seen) {
		if before.recipe != after.recipe || before.token != after.token {
			a.taken(seen, after.words)
		}
		return
	}
	if before.recipe != after.recipe {
		a.checkWindow(seen, "the template", a.templates[seen.Spec.TemplateRef.Name][after.applied.TemplateGeneration-1].since)
	}
	// An edit of the Sandbox's own recipe reads all its values, and so does the first script that has its steps.
	if before.applied.Inputs != after.applied.Inputs || before.job == "" {
		return
	}
	if before.token != after.token {
		a.checkWindow(seen, "the Secret", a.editedAt[word("token", after.token)])
	}
	if before.value != after.value && after.job != "" {
		a.checkWindow(seen, "the ConfigMap", a.editedAt[word("value", after.value)])
	}
}

// checkWindow lets a commit that could not be taken up be mended at any time.
func (a *audit) checkWindow(seen *v1alpha1.Sandbox, what string, editedAt time.Time) {
	a.tally["checks of a window"]++
	if taken := a.sandboxes[seen.UID].revisionTakenAt; taken.IsZero() || editedAt.After(taken.Add(window)) && seen.Status.Update.Refused == "" {
		a.fail(fmt.Errorf("not Pinned: %s took up an edit of %s from %s, and its last revision at %s", seen.Name, what, editedAt, taken))
	}
}

// checkReplacement runs in the write that decides one.
func (a *audit) checkReplacement(sandbox *v1alpha1.Sandbox) {
	a.tally["replacements"]++
	vm, g := a.vm(sandbox.Status.VirtualMachine), a.virt.guests[sandbox.Status.VirtualMachine]
	persistent := sandbox.Spec.Machine != nil && sandbox.Spec.Machine.Disk != nil
	// No read can tell of a guest that starts after it.
	hasRoot := g != nil && g.bootedAt.Before(a.writer.began) || g == nil && vm.hasRun && persistent
	own := updatesOf(sandbox.Spec.Blueprint).Replace
	byTemplate := own == "" && !persistent && slices.ContainsFunc(a.generationsSince(sandbox, a.writer.began.Add(-longestLag)), func(g generation) bool {
		return g.updates.Replace == v1alpha1.ReplaceIfNeeded
	})
	if !hasRoot {
		a.tally["replacements of a VM with no root to lose"]++
	} else if own != v1alpha1.ReplaceIfNeeded && !byTemplate {
		a.fail(fmt.Errorf("discarded root: nothing lets %s replace %s", sandbox.Name, sandbox.Status.VirtualMachine))
	}
	if a.follows(sandbox) {
		a.taken(sandbox, words{recipe: a.template(sandbox).recipe, token: a.token()})
	} else if says(sandbox, v1alpha1.PhaseReady) && a.sandboxes[sandbox.UID].revisionTakenAt.IsZero() {
		a.fail(fmt.Errorf("not Pinned: %s replaces its VM with no edit", sandbox.Name))
	}
}

// generationsSince returns those that a Sandbox's template has had at any time from then on.
func (a *audit) generationsSince(sandbox *v1alpha1.Sandbox, then time.Time) []generation {
	all := a.templates[sandbox.Spec.TemplateRef.Name]
	first := len(all) - 1
	for first > 0 && all[first].since.After(then) {
		first--
	}
	return all[first:]
}

func (a *audit) checkOneGuest(vm string) {
	sandbox := a.ownerOf(vm)
	if sandbox == nil {
		return
	}
	for _, other := range a.sandboxes[sandbox.UID].vms {
		if other != vm && a.virt.guests[other] != nil && a.vm(other).applied.Sandbox == sandbox.UID {
			a.fail(fmt.Errorf("two guests: %s has both %s and %s", sandbox.Name, other, vm))
		}
	}
}

func (a *audit) begin(name string, instance types.UID, script []byte) (time.Duration, string) {
	w, takes := wordsIn(script), a.takes()
	a.vm(name).runs = append(a.vm(name).runs, scriptRun{w, instance, a.virt.guests[name].journal.Accepted, a.now.Add(takes)})
	if sandbox := a.ownerOf(name); sandbox != nil && w.job != "" {
		for _, ref := range a.sandboxes[sandbox.UID].awaits[w.job] {
			a.tally["checks of a dependency"]++
			if !says(get[v1alpha1.Sandbox](a.api.store, ref.Name), v1alpha1.PhaseReady) && a.readyUntil[ref.Name].Before(sandbox.CreationTimestamp.Add(-longestLag)) {
				a.fail(fmt.Errorf("early steps: %s has begun its own, and %s has not been Ready", sandbox.Name, ref.Name))
			}
		}
	}
	return takes, w.failure()
}

// doubtReady says why a Sandbox cannot be Ready, or returns "".
func (a *audit) doubtReady(sandbox *v1alpha1.Sandbox) string {
	stored, want := sandbox.Status, wordsOf(sandbox.Spec)
	vm, taken := a.vm(stored.VirtualMachine), a.templates[sandbox.Spec.TemplateRef.Name][stored.TemplateGeneration-1]
	switch {
	case isStopped(sandbox):
		return "it is meant to be stopped"
	case want.image != "" && want.image != vm.image || !strings.HasSuffix(stored.Image, "_"+vm.image):
		return "its VM has the image " + vm.image
	case !slices.ContainsFunc(a.generationsSince(sandbox, a.sandboxes[sandbox.UID].revisedAt), func(g generation) bool { return g.recipe == taken.recipe }):
		return "it has the template from before its revision"
	case !slices.ContainsFunc(vm.runs, func(r scriptRun) bool {
		return string(r.instance) == stored.Instance && r.delivery >= vm.deliveries[stored.Update.Count] &&
			r.job == want.job && r.recipe == taken.recipe && r.failure() == "" && !a.now.Before(r.ends)
	}):
		return "its guest has not finished the recipe that the status is about"
	}
	return ""
}
