package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"sandbar.dev/sandbar/api/v1alpha1"
)

// turnsIn joins the names of those whose turn is for these sources, or with "" for any.
func turnsIn(rollout v1alpha1.RolloutStatus, sources string) (names string) {
	for _, turn := range rollout.Updating {
		if sources == "" || turn.Sources == sources {
			names += turn.Name
		}
	}
	return names
}

// The plain course of a rollout is in TestATemplatesStatus.
func TestRoll(t *testing.T) {
	states := map[string]Follower{
		"behind":      {Behind: true, Ready: true},
		"busy":        {Behind: true},
		"overtaken":   {Behind: true, InProgress: true},
		"failing":     {Behind: true, Stalled: true, SkipsTheQueue: true},
		"updating":    {InProgress: true},
		"healing":     {InProgress: true, WasFailing: true},
		"done":        {Ready: true},
		"healed":      {Ready: true, WasFailing: true},
		"stalled":     {Stalled: true},
		"stillBroken": {Stalled: true, WasFailing: true},
	}
	for name, test := range map[string]struct {
		// followers are a, b, c and so on, each with the sources of its turn if it has one. The sources are v2.
		followers, proven, turns, haltedBy string
	}{
		"a Ready one is the better canary":      {"busy behind behind", "", "b", ""},
		"one that is failing needs no turn":     {"failing behind behind", "", "b", ""},
		"one that it healed proves nothing":     {"healed@v1 behind behind", "", "b", ""},
		"nor does one that still fails halt":    {"stillBroken@v1 behind behind", "", "ab", ""},
		"nor one that was created since":        {"done stalled behind behind", "", "c", ""},
		"a proof of other sources":              {"behind behind", "v1", "a", ""},
		"a proof is remembered":                 {"done behind behind behind", "v2", "bc", ""},
		"a place is kept until Ready":           {"updating@v2 done@v2 behind behind", "v2", "ac", ""},
		"an update out of turn takes a place":   {"healing behind behind", "v2", "b", ""},
		"a full budget holds even the canary":   {"healing healing behind", "", "", ""},
		"a later one halts too":                 {"done stalled@v2 behind", "v2", "b", "b"},
		"an edit finds its canary in the taken": {"behind overtaken@v1 overtaken@v1", "v1", "b", ""},
		"and there in one that is not Ready":    {"behind@v1 overtaken@v1", "v1", "b", ""},
		"an edit ends a halt":                   {"failing@v1 behind behind", "", "b", ""},
		"a version with the same values":        {"stalled@v1 behind", "", "a", "a"},
	} {
		stored := v1alpha1.RolloutStatus{Proven: test.proven}
		var followers []Follower
		for i, word := range strings.Fields(test.followers) {
			state, sources, taken := strings.Cut(word, "@")
			followers = append(followers, states[state])
			if followers[i].Name = fmt.Sprintf("%c", 'a'+i); taken {
				stored.Updating = append(stored.Updating, v1alpha1.UpdatingFollower{Name: followers[i].Name, Sources: sources})
			}
		}
		if got := Roll(stored, followers, "v2", 2); turnsIn(got.RolloutStatus, "v2") != test.turns || got.HaltedBy != test.haltedBy {
			t.Errorf("%s: got %+v, want turns for %q and a halt by %q", name, got, test.turns, test.haltedBy)
		}
	}
}

// fleet is a model of followers that act on their turns at any later time. Versions that are divisible by 3 are bad.
type fleet struct {
	followers []Follower
	has       []int
	version   int
	rollout   v1alpha1.RolloutStatus
	// canaries counts the Ready followers that took up this version, and proven is set once one is Ready on it.
	canaries int
	proven   bool
}

func (f *fleet) edit() {
	f.version, f.canaries, f.proven = f.version+1, 0, false
	for i := range f.followers {
		f.followers[i].Behind = true
	}
}

func (f *fleet) step(i int) {
	switch follower := &f.followers[i]; {
	case follower.Behind && (follower.Stalled || slices.Contains(f.rollout.Updating, v1alpha1.UpdatingFollower{Name: follower.Name, Sources: fmt.Sprint(f.version)})):
		if !follower.Stalled {
			f.canaries++
		}
		*follower, f.has[i] = Follower{Name: follower.Name, InProgress: true, WasFailing: follower.Stalled}, f.version
	case follower.InProgress:
		bad := f.has[i]%3 == 0
		follower.InProgress, follower.Ready, follower.Stalled, follower.SkipsTheQueue = false, !bad, bad, bad
		f.proven = f.proven || !bad && !follower.Behind && !follower.WasFailing
	}
}

func (f *fleet) count(matches func(Follower) bool) int {
	return len(slices.DeleteFunc(slices.Clone(f.followers), func(follower Follower) bool { return !matches(follower) }))
}

func TestAnyRolloutKeepsToItsBudgetAndItsCanaryAndEnds(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		size, budget := 1+random.IntN(12), 1+random.IntN(4)
		f := fleet{has: make([]int, size), version: 1}
		for i := range size {
			f.followers = append(f.followers, Follower{Name: fmt.Sprint(i), Ready: true})
		}
		for step := range 2000 {
			switch choice := random.IntN(40); {
			case step < 500 && choice == 0, step == 500 && f.version%3 == 0:
				f.edit()
			case choice < 12:
				f.rollout = Roll(f.rollout, f.followers, fmt.Sprint(f.version), budget).RolloutStatus
			default:
				f.step(random.IntN(size))
			}
			if updating := f.count(func(f Follower) bool { return f.InProgress && !f.WasFailing }); updating > budget || f.canaries > 1 && !f.proven {
				t.Fatalf("seed %d, step %d: with a budget of %d: %+v", seed, step, budget, f)
			}
		}
		if f.count(func(f Follower) bool { return f.Ready && !f.Behind }) < size || len(f.rollout.Updating) > 0 || f.rollout.Proven != "" {
			t.Fatalf("seed %d: the rollout has not ended: %+v", seed, f)
		}
	}
}
