package guest

import (
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	watchInterval = 40 * time.Millisecond
	// Between turns the checks slow down while nothing changes: to the first of
	// these if they are all that keeps the limits, and else to the second.
	softIdleInterval = 320 * time.Millisecond
	idleInterval     = 2560 * time.Millisecond
)

// A limiter enforces the agent's share of the limits: during each command,
// and in a session between them too.
type limiter struct {
	mu       sync.Mutex
	setup    wire.Setup
	output   *output
	watch    watchdog
	throttle throttle
	timer    *time.Timer
	interval time.Duration
	limit    int64

	// exceeded is closed to tell the running command that it is out of memory.
	// It is nil between commands, and once closed.
	exceeded         chan struct{}
	running, lasting bool
	outOfMemory      bool
	used, peak       int64
	// strikes counts the checks that found memory over the limit and not falling.
	strikes int
}

func (g *limiter) start(setup wire.Setup, out *output) {
	g.setup, g.output = setup, out
	g.watch.start(setup)
}

// begin watches a command, and returns a channel that is closed if it runs out of memory.
func (g *limiter) begin(run wire.Run, lasting bool) <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lasting {
		g.watch.killed() // what the kernel killed between commands is not this one's fault
	} else {
		g.throttle = throttle{}
	}
	g.limit, g.throttle.cpus = int64(run.MemoryMB)<<20, run.CPUs
	g.running, g.lasting, g.outOfMemory, g.peak, g.strikes = true, lasting, false, 0, 0
	g.exceeded, g.interval = make(chan struct{}), watchInterval
	if g.timer != nil {
		g.timer.Reset(g.interval)
	} else if g.setup.Watch != "" || g.setup.Throttle {
		g.timer = time.AfterFunc(g.interval, g.check)
	}
	return g.exceeded
}

// end adds to a command's result what was seen of it.
func (g *limiter) end(result *wire.Result) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// A kill by the kernel may have come since the last check.
	result.OutOfMemory = g.outOfMemory || result.Code != 0 && g.watch.killed()
	result.PeakBytes = max(result.PeakBytes, g.peak)
	g.running, g.exceeded = false, nil
}

func (g *limiter) check() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.running && !g.lasting {
		return
	}
	used := g.watch.used(g.limit)
	busy := g.running || used > g.limit || used > g.used+1<<20
	if g.exceeded != nil && (used > g.limit || g.watch.killed()) {
		close(g.exceeded)
		g.exceeded, g.outOfMemory = nil, true
	}
	if used <= g.limit {
		g.strikes = 0
	} else if used >= g.used {
		g.strikes++
	}
	if g.strikes >= 3 && len(programs()) > 0 {
		// Ending the command was not enough, or there is none.
		killAll()
		go g.output.note("the session ran out of memory, and all its processes were killed")
	}
	if g.setup.Throttle && g.throttle.adjust() {
		busy = true
	}
	g.used, g.peak = used, max(g.peak, used)

	switch {
	case busy:
		g.interval = watchInterval
	case g.setup.Throttle:
		g.interval = min(2*g.interval, softIdleInterval)
	default:
		g.interval = min(2*g.interval, idleInterval)
	}
	g.timer.Reset(g.interval)
}
