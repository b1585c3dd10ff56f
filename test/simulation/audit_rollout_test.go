package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// rolloutRecord is what the audit knows of one template's followers.
type rolloutRecord struct {
	// down holds those that were Ready when a rollout took them, and have not been since.
	down map[types.UID]takenFollower
	// proven holds the recipes and tokens on which one has been Ready.
	proven map[words]bool
	// written is when each manager last wrote the status.
	written map[string]time.Time
}

type takenFollower struct {
	name  string
	words words
	count int64
	at    time.Time
}

func (a *audit) rollout(sandbox *v1alpha1.Sandbox) *rolloutRecord {
	return a.rolloutOf(sandbox.Spec.TemplateRef.Name)
}

func (a *audit) rolloutOf(template string) *rolloutRecord {
	if a.rollouts[template] == nil {
		a.rollouts[template] = &rolloutRecord{map[types.UID]takenFollower{}, map[words]bool{}, map[string]time.Time{}}
	}
	return a.rollouts[template]
}

func ofTemplate(w words) words { return words{recipe: w.recipe, token: w.token} }

// taken is told of a follower, as its manager saw it, that is being moved to other sources of its template.
func (a *audit) taken(seen *v1alpha1.Sandbox, to words) {
	r, live := a.rollout(seen), get[v1alpha1.Sandbox](a.api.store, seen.Name)
	if !says(seen, v1alpha1.PhaseReady) || live.Generation != seen.Generation {
		if isFailing(seen) { // what it fails on from here is no rollout's doing
			delete(r.down, seen.UID)
		}
		return
	}
	a.tally["checks of the budget"]++
	maps.DeleteFunc(r.down, func(uid types.UID, f takenFollower) bool {
		return !a.api.exists[uid] || uid == seen.UID || isFailing(get[v1alpha1.Sandbox](a.api.store, f.name)) && a.editedSince(seen, f)
	})
	others := slices.SortedFunc(maps.Values(r.down), func(x, y takenFollower) int { return cmp.Compare(x.name, y.name) })
	r.down[seen.UID] = takenFollower{seen.Name, ofTemplate(to), seen.Status.Update.Count, a.writer.began}
	if budget := a.budget(seen); len(others) >= budget {
		a.fail(fmt.Errorf("over budget: %s is taken beside %v, and maxUnavailable is %d", seen.Name, others, budget))
	}
	if !r.proven[ofTemplate(to)] && slices.ContainsFunc(others, func(f takenFollower) bool { return f.words == ofTemplate(to) }) {
		a.fail(fmt.Errorf("second canary: %s is taken beside %v, and none has been Ready on %+v", seen.Name, others, ofTemplate(to)))
	}
}

// editedSince reports whether the sources have had an edit since a follower was taken. Such an edit gets its own canary.
func (a *audit) editedSince(sandbox *v1alpha1.Sandbox, f takenFollower) bool {
	generations := a.generationsSince(sandbox, f.at)
	return a.editedAt[word("token", a.token())].After(f.at) ||
		slices.ContainsFunc(generations, func(g generation) bool { return g.words != generations[0].words || g.updates != generations[0].updates })
}

func isFailing(sandbox *v1alpha1.Sandbox) bool {
	return sandbox.Status.Phase == v1alpha1.PhaseFailed || sandbox.Status.Update.Refused != ""
}

// budget is the largest under which a turn that is used now can have been given.
func (a *audit) budget(sandbox *v1alpha1.Sandbox) (budget int) {
	for _, g := range a.generationsSince(sandbox, a.writer.began.Add(-longestLag)) {
		if g.rollout != nil {
			budget = max(budget, g.rollout.MaxUnavailable.IntValue())
		} else {
			budget = max(budget, 1, len(a.api.store["Sandbox"])/4)
		}
	}
	return budget
}

// followerChanged is told of each status of a Sandbox.
func (a *audit) followerChanged(was, is *v1alpha1.Sandbox) {
	r, vm := a.rollout(is), a.vm(is.Status.VirtualMachine)
	down, isDown := r.down[is.UID]
	switch {
	case says(is, v1alpha1.PhaseReady):
		for _, run := range vm.runs {
			r.proven[ofTemplate(run.words)] = r.proven[ofTemplate(run.words)] || run.failure() == "" && !a.now.Before(run.ends)
		}
		if is.Status.Update.Count > down.count || !says(was, v1alpha1.PhaseReady) {
			delete(r.down, is.UID)
		}
	case isDown && is.Status.Update.WasFailing && is.Status.Update.Count > down.count:
		delete(r.down, is.UID)
	case is.Status.Update.Refused != "" && says(was, v1alpha1.PhaseReady) && a.follows(is) && isUnbuildable(a.template(is).recipe) && a.hasTurn(is):
		a.taken(was, words{recipe: a.template(is).recipe})
	}
}

func (a *audit) hasTurn(sandbox *v1alpha1.Sandbox) bool {
	rollout := get[v1alpha1.SandboxTemplate](a.api.store, sandbox.Spec.TemplateRef.Name).Status.Rollout
	return rollout != nil && slices.ContainsFunc(rollout.Updating, func(f v1alpha1.UpdatingFollower) bool { return f.Name == sandbox.Name })
}

// checkTemplateStatus holds a status against the followers that its manager knew of.
func (a *audit) checkTemplateStatus(template *v1alpha1.SandboxTemplate) {
	r := a.rolloutOf(template.Name)
	a.note("    generation %d: %+v", template.Status.ObservedGeneration, template.Status.Rollout)
	if since := a.now.Sub(r.written[a.writer.manager]); since < time.Second {
		a.fail(fmt.Errorf("hasty status: %s has two within %s", template.Name, since))
	}
	r.written[a.writer.manager] = a.now
	if !meta.IsStatusConditionTrue(template.Status.Conditions, v1alpha1.ConditionReady) {
		return
	}
	a.tally["checks of a template's Ready"]++
	want := a.templates[template.Name][template.Status.ObservedGeneration-1]
	for _, object := range a.writer.sandboxes.all("Sandbox") {
		seen := object.(*v1alpha1.Sandbox)
		if seen.Spec.TemplateRef.Name != template.Name || !a.follows(seen) || !says(seen, v1alpha1.PhaseReady) || !a.api.exists[seen.UID] {
			continue
		}
		vm := a.vm(seen.Status.VirtualMachine)
		holds := vm.recipe == want.recipe || vm.recipes[want.recipe].After(a.writer.began.Add(-longestLag))
		ran := slices.ContainsFunc(vm.runs, func(r scriptRun) bool { return r.recipe == want.recipe && r.failure() == "" && !a.now.Before(r.ends) })
		if !holds || !ran || wordsOf(seen.Spec).image == "" && vm.image != want.image {
			a.fail(fmt.Errorf("false Ready: template %s has %+v, and its follower %s %+v\nstatus %+v", template.Name, want.words, seen.Name, vm.words, template.Status))
		}
	}
}
