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
}

// failsOn reports whether it has stalled on these sources, and not on earlier ones that it is about to leave.
func (f Follower) failsOn(sources string) bool {
	if f.Behind {
		return f.Stalled && f.Refused == sources
	}
	return f.Stalled && f.Refused == ""
}

// Rollout is what to do next.
type Rollout struct {
	v1alpha1.RolloutStatus
	// HaltedBy is the follower that has stalled on the sources. Unhealed is one that an earlier rollout broke, and that
	// fails on these too, which halts nothing.
	HaltedBy, Unhealed string
}

// Roll gives followers their turns. The result is stored before any of them acts on it, and one keeps its place until it
// is Ready on the current sources, so neither a new manager nor a further edit can exceed maxUnavailable.
func Roll(stored v1alpha1.RolloutStatus, followers []Follower, sources string, maxUnavailable int) (r Rollout) {
	if stored.Proven == sources {
		r.Proven = sources
	}
	turns := map[string]string{}
	for _, entry := range stored.Updating {
		turns[entry.Name] = entry.Sources
	}
	var queue []Follower
	updating, hasCanary := 0, false
	for _, f := range followers {
		turn, taken := turns[f.Name]
		if taken && !f.Behind {
			turn, turns[f.Name] = sources, sources
		}
		counts := turn == sources && (f.Behind && !f.SkipsTheQueue || !f.Behind && !f.WasFailing)
		switch {
		case !taken && f.InProgress:
			updating++
		case !taken:
		case !f.Behind && f.Ready:
			if delete(turns, f.Name); counts {
				r.Proven = sources
			}
		case f.failsOn(sources) && (f.Behind || !f.WasFailing):
			r.HaltedBy = cmp.Or(r.HaltedBy, f.Name)
		case f.failsOn(sources):
			r.Unhealed = cmp.Or(r.Unhealed, f.Name)
		default:
			updating, hasCanary = updating+1, hasCanary || counts
		}
		if f.Behind && !f.SkipsTheQueue && turn != sources {
			queue = append(queue, f)
		}
	}
	if r.HaltedBy == "" && (r.Proven != "" || !hasCanary) {
		giveTurns(turns, queue, sources, min(maxUnavailable, maxUpdating)-updating, r.Proven != "")
	}
	for _, f := range followers {
		if turn, taken := turns[f.Name]; taken {
			r.Updating = append(r.Updating, v1alpha1.UpdatingFollower{Name: f.Name, Sources: turn})
		}
	}
	if len(queue) == 0 && len(r.Updating) == 0 {
		r.Proven = ""
	}
	return r
}

// giveTurns begins with those that already count as updating. Of the rest, one that is Ready makes the better canary.
func giveTurns(turns map[string]string, queue []Follower, sources string, room int, proven bool) {
	rank := func(f Follower) (rank int) {
		if _, taken := turns[f.Name]; !taken {
			rank += 2
		}
		if !f.Ready {
			rank++
		}
		return rank
	}
	slices.SortStableFunc(queue, func(a, b Follower) int { return rank(a) - rank(b) })
	for _, f := range queue {
		if _, taken := turns[f.Name]; !taken && !f.InProgress {
			if room--; room < 0 {
				continue
			}
		}
		if turns[f.Name] = sources; !proven {
			return
		}
	}
}
