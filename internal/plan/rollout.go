package plan

import (
	"cmp"
	"slices"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// maxUpdating bounds the list in a template's status.
const maxUpdating = 1000

// Follower is what a rollout knows of a Sandbox that should run.
type Follower struct {
	Name string
	// Behind is set while it has an edit of the template's sources to take up. It then waits for its turn, unless it
	// SkipsTheQueue.
	Behind, SkipsTheQueue bool
	// Ready and Stalled are about what it last took up. InProgress is set until it has settled on that.
	Ready, Stalled, InProgress bool
	// WasFailing is set if it was failing before it took that up.
	WasFailing bool
	// Refused is the version of the sources that it cannot take up.
	Refused string
	// MayBeWriting keeps it its place, since it may be using a turn for sources that have just been reverted.
	MayBeWriting bool
}

// failsOn reports whether it has stalled on these sources, and not on earlier ones that it is about to leave.
func (f Follower) failsOn(sources string) bool {
	return f.Stalled && (f.Refused == sources || !f.Behind && f.Refused == "")
}

// Rollout is what to do next.
type Rollout struct {
	v1alpha1.RolloutStatus
	// HaltedBy is the follower that has stalled on the sources, and may since have been stopped or deleted. Unhealed
	// is one that an earlier rollout broke, and that fails on these too, which halts nothing.
	HaltedBy, Unhealed string
}

// Roll gives followers their turns. The result is stored before any of them acts on it, and one keeps its place until it
// is Ready on the current sources, so neither a new manager nor a further edit can exceed maxUnavailable.
func Roll(stored v1alpha1.RolloutStatus, followers []Follower, sources string, maxUnavailable int) Rollout {
	r := roller{sources: sources, proven: stored.Proven == sources, turns: map[string]string{}, failed: map[string]bool{}}
	for _, entry := range stored.Updating {
		r.turns[entry.Name] = entry.Sources
		if entry.Failed && entry.Sources == sources && !slices.ContainsFunc(followers, func(f Follower) bool { return f.Name == entry.Name }) {
			r.Updating, r.HaltedBy = append(r.Updating, entry), cmp.Or(r.HaltedBy, entry.Name)
		}
	}
	var queue []Follower
	for _, f := range followers {
		if _, taken := r.turns[f.Name]; taken {
			r.review(f)
		} else if f.InProgress {
			r.updating++
		}
		if f.Behind && !f.SkipsTheQueue && r.turns[f.Name] != sources {
			queue = append(queue, f)
		}
	}
	if r.HaltedBy == "" && (r.proven || !r.hasCanary) {
		r.giveTurns(queue, min(maxUnavailable, maxUpdating)-r.updating)
	}
	for _, f := range followers {
		if turn, taken := r.turns[f.Name]; taken {
			r.Updating = append(r.Updating, v1alpha1.UpdatingFollower{Name: f.Name, Sources: turn, Failed: r.failed[f.Name]})
		}
	}
	if r.proven && len(queue)+len(r.Updating) > 0 {
		r.Proven = sources
	}
	return r.Rollout
}

// roller is the state of one Roll.
type roller struct {
	Rollout
	sources string
	// turns holds, by name, the version that each follower which was taken may take up.
	turns             map[string]string
	failed            map[string]bool
	updating          int
	proven, hasCanary bool
}

// review looks at a follower that has been taken.
func (r *roller) review(f Follower) {
	isCanary := r.turns[f.Name] == r.sources && !f.SkipsTheQueue || f.Refused != ""
	if !f.Behind { // it has these sources, under whichever version it took them
		r.turns[f.Name], isCanary = r.sources, !f.WasFailing
	}
	switch {
	case !f.Behind && f.Ready && !f.MayBeWriting:
		delete(r.turns, f.Name)
		r.proven = r.proven || isCanary
	case !f.failsOn(r.sources):
		r.updating, r.hasCanary = r.updating+1, r.hasCanary || isCanary
	case f.Behind || !f.WasFailing:
		r.turns[f.Name], r.failed[f.Name], r.HaltedBy = r.sources, true, cmp.Or(r.HaltedBy, f.Name)
	default:
		r.Unhealed = cmp.Or(r.Unhealed, f.Name)
	}
}

// giveTurns begins with those that already count as updating, and of these with one that has no Ready to lose. Of the
// rest, one that is Ready makes the better canary.
func (r *roller) giveTurns(queue []Follower, room int) {
	rank := func(f Follower) (rank int) {
		_, taken := r.turns[f.Name]
		if !taken {
			rank += 2
		}
		if f.Ready == taken {
			rank++
		}
		return rank
	}
	slices.SortStableFunc(queue, func(a, b Follower) int { return rank(a) - rank(b) })
	for _, f := range queue {
		if _, taken := r.turns[f.Name]; !taken && !f.InProgress {
			if room--; room < 0 {
				continue
			}
		}
		if r.turns[f.Name] = r.sources; !r.proven {
			return
		}
	}
}
