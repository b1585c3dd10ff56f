package guest

import (
	"testing"
	"time"
)

func TestPollsEndTogetherAndNeverLate(t *testing.T) {
	began := time.Unix(1700000000, 0)
	for after, want := range map[time.Duration]time.Duration{
		0:                      10 * time.Second,
		3 * time.Millisecond:   10 * time.Second,
		499 * time.Millisecond: 10 * time.Second,
		501 * time.Millisecond: 10500 * time.Millisecond,
	} {
		if got := after + onBeat(10*time.Second, began.Add(after)); got != want {
			t.Errorf("a poll that starts at %s ends at %s, want %s", after, got, want)
		}
	}
}
