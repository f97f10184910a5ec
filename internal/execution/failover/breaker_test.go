package failover

import (
	"testing"
	"time"
)

func TestTheCircuitOpensProbesAndCloses(t *testing.T) {
	var b breaker
	now := time.Now()
	want := func(when, trouble string, left time.Duration) {
		t.Helper()
		if got, gotLeft := b.admit(now); got != trouble || gotLeft != left {
			t.Fatalf("%s: got %q for %v, want %q for %v", when, got, gotLeft, trouble, left)
		}
	}
	for _, outcome := range []string{Unavailable, Unavailable, "", Unavailable, Unsupported, Unsupported, Unavailable} {
		b.record(now, outcome, 0)
		want("before three failures in a row", "", 0)
	}
	for range 5 { // Starts that were under way together open it once.
		b.record(now, Unavailable, 0)
	}
	for _, seconds := range []int{5, 10, 20, 40, 60, 60} {
		cooldown := time.Duration(seconds) * time.Second
		want("while it rests", CircuitOpen, cooldown)
		now = now.Add(cooldown)
		want("the probe", "", 0)
		want("during the probe", CircuitOpen, cooldown)
		b.record(now, Unavailable, 0)
	}
	b.record(now, "", 0)
	want("after a success", "", 0)

	b.record(now, RateLimited, 7*time.Second)
	b.record(now, Full, 0)
	b.record(now, "", 0)
	want("for as long as the provider asked", RateLimited, 7*time.Second)
	now = now.Add(7 * time.Second)
	want("after that", "", 0)
	b.record(now, RateLimited, 1000*time.Hour)
	want("an absurd pause", RateLimited, longestPause)
}
