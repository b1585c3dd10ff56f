// Package soak holds the one-minute version of make soak.
package soak

import (
	"testing"
	"time"

	"sandbar.dev/sandbar/hack/soak"
)

func TestSoak(t *testing.T) {
	tally, err := soak.Run(t.Context(), soak.Options{
		Seed: 1, Users: 12, Operations: 300, Kills: 3, Patience: 4 * time.Minute, Progress: t.Output(),
	})
	t.Log("\n", tally)
	if err != nil {
		t.Fatal(err)
	}
	// A run in which nothing became Ready, or nothing went wrong, would show nothing.
	for _, name := range []string{"checks of Ready", "faults: conflicts", "faults: 429s", "faults: lost replies"} {
		if tally.Count(name) == 0 {
			t.Errorf("the run had no %s", name)
		}
	}
}
