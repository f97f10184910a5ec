package dispatch

import (
	"cmp"
	"slices"
	"sync"

	"github.com/sluice-run/sluice/pipeline"
)

// An inbox holds the turns that have reached a session, lowest number first.
type inbox struct {
	// arrived has a value after a put or a nudge.
	arrived chan struct{}

	mu    sync.Mutex
	turns []*pipeline.Execution
	// running counts the takes of each id.
	running map[string]int
	closed  bool
}

// put adds a turn, unless it is there already. It reports false once the inbox is closed.
func (b *inbox) put(x *pipeline.Execution) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	at, there := slices.BinarySearchFunc(b.turns, x, func(a, b *pipeline.Execution) int {
		return cmp.Or(cmp.Compare(a.Result.Turn, b.Result.Turn), cmp.Compare(a.Seq, b.Seq))
	})
	if !there && !b.closed {
		b.turns = slices.Insert(b.turns, at, x)
	}
	b.nudge()
	return !b.closed
}

// nudge has the session's goroutine look for something to do.
func (b *inbox) nudge() {
	select {
	case b.arrived <- struct{}{}:
	default:
	}
}

func (b *inbox) first() *pipeline.Execution {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.turns) == 0 {
		return nil
	}
	return b.turns[0]
}

// take removes a turn, which counts as running until done is called.
func (b *inbox) take(x *pipeline.Execution) (done func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turns = slices.DeleteFunc(b.turns, func(other *pipeline.Execution) bool { return other == x })
	b.running[x.ID()]++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.running[x.ID()]--
		if b.running[x.ID()] == 0 {
			delete(b.running, x.ID())
		}
	}
}

func (b *inbox) isRunning(x *pipeline.Execution) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.running[x.ID()] > 0
}

// close returns the turns that are left.
func (b *inbox) close() []*pipeline.Execution {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return b.turns
}
