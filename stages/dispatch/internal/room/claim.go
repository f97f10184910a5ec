package room

import (
	"context"
	"time"
)

// An Ask is what the room wants of an idle session.
type Ask int

// The asks.
const (
	Nothing Ask = iota
	// Shrink is answered with [Claim.Shrink].
	Shrink
	// Pause is answered with [Claim.Release] or [Claim.Stay].
	Pause
)

// Terms say how an idle session may be treated.
type Terms struct {
	Pausable bool
	// Watched marks a session that is in use between its turns, as by a preview. Its tenant's others go first.
	Watched bool
	// Working marks a session in which concurrent turns run. It keeps all its memory, and is paused only as a last
	// resort, for another tenant that will still hold less.
	Working bool
}

// A Claim is the room that one sandbox has. The room's lock guards it.
type Claim struct {
	// Asks has a value when [Claim.Asked] has a new answer.
	Asks chan struct{}

	room   *Room
	tenant string
	hostMB int
	// held is less than whole after the session has shrunk.
	held, whole amount

	terms Terms
	// idleSince is zero while it is busy.
	idleSince time.Time
	// measured says that it has answered Shrink since its last turn.
	measured      bool
	ask           Ask
	asked, stayed time.Time
}

func (c *Claim) setBusy() {
	c.idleSince, c.measured, c.ask = time.Time{}, false, Nothing
}

func (c *Claim) request(ask Ask) {
	c.ask, c.asked = ask, time.Now()
	select {
	case c.Asks <- struct{}{}:
	default:
	}
}

// Asked returns what the room is waiting for the session to do.
func (c *Claim) Asked() Ask {
	c.room.mu.Lock()
	defer c.room.mu.Unlock()
	return c.ask
}

// Idle says that the session runs no ordinary turn from now on.
func (c *Claim) Idle(terms Terms) {
	c.room.update(func() { c.terms, c.idleSince = terms, time.Now() })
}

// Busy makes the session ready for a turn. It waits, until ctx ends, for the memory that the session gave back.
// It fails with a [*FullError], as it does if the session has been asked to pause.
func (c *Claim) Busy(ctx context.Context, since time.Time) error {
	c.room.mu.Lock()
	leaving, whole := c.ask == Pause, c.held == c.whole
	if whole && !leaving {
		c.setBusy()
	}
	c.room.mu.Unlock()
	switch {
	case leaving:
		return &FullError{Passing: true}
	case whole:
		return nil
	}
	return c.room.wait(ctx, &waiter{claim: c, since: since})
}

// Shrink reports what an idle session uses. If it is at rest, it cannot use more before its next turn, and gives back
// the difference. It gives back no more than an ordinary sandbox has, so that the turn need not wait for long.
func (c *Claim) Shrink(usedMB int, atRest bool) {
	c.room.update(func() {
		c.measured = true
		if c.ask == Shrink {
			c.ask = Nothing
		}
		if atRest {
			c.held.memoryMB = min(max(usedMB+overheadMB, c.whole.memoryMB-ordinaryMB), c.held.memoryMB)
		}
	})
}

// Stay says that the session could not be paused.
func (c *Claim) Stay() {
	c.room.update(func() { c.ask, c.stayed = Nothing, time.Now() })
}

// Release gives the room back, once the sandbox is gone. A nil claim holds nothing.
func (c *Claim) Release() {
	if c != nil {
		c.room.update(func() { delete(c.room.claims, c) })
	}
}
