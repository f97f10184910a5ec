package failover

import (
	"sync"
	"time"
)

const (
	// tripAfter is how many starts in a row must fail to open the circuit.
	tripAfter = 3
	// An open circuit lets one trial start through after firstCooldown. Each trial that fails doubles the
	// cooldown.
	firstCooldown, longestCooldown = 5 * time.Second, time.Minute
	// A back end that is full or rate-limited is not tried for as long as it asks, within these bounds.
	shortestPause, longestPause = time.Second, 5 * time.Minute
)

// A breaker is the circuit breaker of one back end.
type breaker struct {
	mu       sync.Mutex
	failures int
	// cooldown is zero while the circuit is closed.
	cooldown  time.Duration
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
	case b.cooldown > 0 && now.Before(b.nextProbe):
		return CircuitOpen, b.nextProbe.Sub(now)
	}
	return "", 0
}

// admit is like trouble, for a caller that will start a sandbox if there is no trouble. After a cooldown, only the
// first caller is let through.
func (b *breaker) admit(now time.Time) (string, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	trouble, left := b.check(now)
	if trouble == "" && b.cooldown > 0 {
		b.probing, b.nextProbe = true, now.Add(b.cooldown)
	}
	return trouble, left
}

// record takes the outcome of a start, which is empty for a success.
func (b *breaker) record(now time.Time, outcome string, pause time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch outcome {
	case "":
		b.failures, b.cooldown, b.probing = 0, 0, false
	case Full, RateLimited:
		if until := now.Add(min(max(pause, shortestPause), longestPause)); until.After(b.busyUntil) {
			b.busy, b.busyUntil = outcome, until
		}
	case Unavailable:
		b.failures++
		if b.probing || (b.cooldown == 0 && b.failures >= tripAfter) {
			b.cooldown = min(max(2*b.cooldown, firstCooldown), longestCooldown)
			b.probing, b.nextProbe = false, now.Add(b.cooldown)
		}
	}
}
