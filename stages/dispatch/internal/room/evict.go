package room

import (
	"cmp"
	"slices"
	"time"
)

const (
	// leastIdle is how long a session must have had no turn to be paused for a tenant that holds about as much.
	leastIdle = time.Second
	// runsFirst is how long a run waits for its tenant's other runs to end, before a session is paused for it.
	runsFirst = 10 * time.Second
	// slowPause is how long a pause is counted on. After that another session is asked too.
	slowPause = 5 * time.Second
	// stayFor is how long a session that could not be paused is left alone.
	stayFor = 30 * time.Second
)

func (c *Claim) pausingSoon() bool { return c.ask == Pause && time.Since(c.asked) < slowPause }

func (c *Claim) mayPause() bool { return c.terms.Pausable && time.Since(c.stayed) > stayFor }

func (r *Room) anyPausing() bool {
	for c := range r.claims {
		if c.ask == Pause {
			return true
		}
	}
	return false
}

// makeRoom asks sessions to make way for a waiter. It pauses none unless that is enough. It reports whether the
// waiter will fit once the work that is under way has ended.
func (r *Room) makeRoom(w *waiter, now tally, promised amount) (hopeful bool) {
	c := w.claim
	after := r.tally(func(other *Claim) bool { return !other.pausingSoon() })
	short := r.shortage(c, after, promised)
	if short == none || short == memory && r.askToShrink(c) {
		return true
	}
	// Its own tenant's sessions make way, and those of tenants that hold more.
	yields := func(other *Claim, t tally, kind resource) bool {
		if other.terms.Working {
			return other.tenant != c.tenant &&
				t.held[other.tenant].minus(other.held).of(kind) >= t.held[c.tenant].minus(c.held).plus(c.whole).of(kind)
		}
		return other != c && (other.tenant == c.tenant || t.held[other.tenant].of(kind) > t.held[c.tenant].of(kind))
	}
	var victims []*Claim
	for kind := short; kind != none && r.mayEvictFor(w); kind = r.shortage(c, after, promised) {
		if kind == memory && r.askToShrink(c) {
			return true
		}
		victim := r.victim(after, kind, victims, func(other *Claim) bool {
			farAhead := after.held[other.tenant].minus(other.held).of(kind) > after.held[c.tenant].of(kind)
			return yields(other, after, kind) && (farAhead || time.Since(other.idleSince) >= leastIdle)
		})
		if victim == nil {
			victims = nil
			break
		}
		victims = append(victims, victim)
		after.remove(victim)
	}
	for _, victim := range victims {
		victim.request(Pause)
	}
	lasting := r.tally(func(other *Claim) bool {
		leaves := other.whole.places == 0 || other.ask == Pause || other.mayPause() && yields(other, now, short)
		return !leaves
	})
	return r.shortage(c, lasting, amount{}) == none
}

func (r *Room) mayEvictFor(w *waiter) bool {
	if w.gentle {
		return false
	}
	if w.claim.whole.places > 0 || time.Since(w.since) >= runsFirst {
		return true
	}
	for c := range r.claims {
		if c.tenant == w.claim.tenant && c.whole.places == 0 {
			return false
		}
	}
	return true
}

// askToShrink asks each idle session that has not been asked since its last turn. It reports whether an answer is due.
func (r *Room) askToShrink(except *Claim) (due bool) {
	for c := range r.claims {
		if c != except && !c.idleSince.IsZero() && c.held.memoryMB > 0 && c.ask == Nothing && !c.measured && !c.terms.Working {
			c.request(Shrink)
		}
		due = due || c.ask == Shrink && time.Since(c.asked) < leastIdle
	}
	return due
}

// victim chooses the session to pause: of the tenant that holds the most, the one that has been idle for longest.
func (r *Room) victim(t tally, kind resource, chosen []*Claim, eligible func(*Claim) bool) (best *Claim) {
	before := func(a, b *Claim) bool {
		if a.terms.Working != b.terms.Working {
			return b.terms.Working
		}
		if a.tenant == b.tenant && a.terms.Watched != b.terms.Watched {
			return b.terms.Watched
		}
		return cmp.Or(cmp.Compare(t.held[b.tenant].of(kind), t.held[a.tenant].of(kind)), a.idleSince.Compare(b.idleSince)) < 0
	}
	for c := range r.claims {
		idle := !c.idleSince.IsZero() && c.ask != Pause && !slices.Contains(chosen, c)
		if idle && c.mayPause() && c.held.of(kind) > 0 && eligible(c) && (best == nil || before(c, best)) {
			best = c
		}
	}
	return best
}

// refillReserve has the tenant that holds the most give up what newcomers have taken of the reserve, but never its
// only sandbox.
func (r *Room) refillReserve() {
	size, reserve := r.bounds(r.hostMB)
	after := r.tally(func(c *Claim) bool { return c.ask != Pause })
	for _, kind := range []resource{place, memory} {
		for after.total.of(kind) > size.of(kind)-reserve.of(kind) {
			if kind == memory && r.askToShrink(nil) {
				return
			}
			most := 0
			for _, held := range after.held {
				most = max(most, held.of(kind))
			}
			victim := r.victim(after, kind, nil, func(c *Claim) bool {
				idle := !c.terms.Working && time.Since(c.idleSince) >= leastIdle
				return idle && after.held[c.tenant].of(kind) == most && most > c.held.of(kind)
			})
			if victim == nil {
				break
			}
			victim.request(Pause)
			after.remove(victim)
		}
	}
}
