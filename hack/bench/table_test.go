package bench

import (
	"strings"
	"testing"
	"time"
)

func TestOneMissFailsTheTable(t *testing.T) {
	met := Table{{Value: 6, Limit: 6}, {Value: 0}, {Value: 14, Baseline: 10, Limit: 1.4}}
	if !met.Met() || strings.Contains(met.String(), "MISSED") || !strings.Contains(met.String(), "1.40x") {
		t.Errorf("rows at their limits:\n%s", met)
	}
	for _, miss := range []Row{{Value: 6.01, Limit: 6}, {Value: 1}, {Value: 1.3, Baseline: 0.5, Limit: 1.4}} {
		if table := append(Table{miss}, met...); table.Met() || strings.Count(table.String(), "MISSED") != 1 {
			t.Errorf("one row over its limit:\n%s", table)
		}
	}
}

func TestPercentilesAreTheNearestRank(t *testing.T) {
	var hundred []time.Duration
	for n := range time.Duration(100) {
		hundred = append(hundred, 100-n)
	}
	got := [...]time.Duration{percentile(hundred, 50), percentile(hundred, 99), percentile(hundred[:3], 50), percentile(hundred[:1], 99)}
	if want := [...]time.Duration{50, 99, 99, 100}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
