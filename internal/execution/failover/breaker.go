package failover

import (
	"sync"
	"time"
)

const (
	// tripAfter is how many starts in a row must fail to open the circuit.
	tripAfter = 3
	// An open circuit lets one start through after firstRest. Each that fails doubles the rest.
	firstRest, longestRest = 5 * time.Second, time.Minute
	// A back end that is full or rate-limited is left for as long as it asks, within these.
	shortestPause, longestPause = time.Second, 5 * time.Minute
)

// A breaker remembers how the last starts on one back end went.
type breaker struct {
	mu       sync.Mutex
	failures int
	// rest is zero while the circuit is closed.
	rest      time.Duration
	probing   bool
	nextProbe time.Time
	busy      string
	busyUntil time.Time
}

// trouble says why a start should not be tried now, and for how long that holds.
func (b *breaker) trouble(now time.Time) (string, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.check(now)
}

func (b *breaker) check(now time.Time) (string, time.Duration) {
	switch {
	case now.Before(b.busyUntil):
		return b.busy, b.busyUntil.Sub(now)
	case b.rest > 0 && now.Before(b.nextProbe):
		return CircuitOpen, b.nextProbe.Sub(now)
	}
	return "", 0
}

// admit is trouble for a caller that will start a sandbox if there is none. After
// a rest, only the first caller is let through.
func (b *breaker) admit(now time.Time) (string, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	trouble, left := b.check(now)
	if trouble == "" && b.rest > 0 {
		b.probing, b.nextProbe = true, now.Add(b.rest)
	}
	return trouble, left
}

// record takes the outcome of a start, which is empty for a success.
func (b *breaker) record(now time.Time, outcome string, pause time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch outcome {
	case "":
		b.failures, b.rest, b.probing = 0, 0, false
	case Full, RateLimited:
		if until := now.Add(min(max(pause, shortestPause), longestPause)); until.After(b.busyUntil) {
			b.busy, b.busyUntil = outcome, until
		}
	case Unavailable:
		if b.failures++; b.probing || (b.rest == 0 && b.failures >= tripAfter) {
			b.rest = min(max(2*b.rest, firstRest), longestRest)
			b.probing, b.nextProbe = false, now.Add(b.rest)
		}
	}
}
