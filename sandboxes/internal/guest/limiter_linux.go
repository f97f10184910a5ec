package guest

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	watchInterval = 40 * time.Millisecond
	// Between turns the checks slow down while nothing changes: to the first of
	// these if they are all that keeps the limits, and else to the second.
	softIdleInterval = 320 * time.Millisecond
	idleInterval     = 2560 * time.Millisecond
	// respiteChecks is how long a kill is given to show, unless memory goes on rising.
	respiteChecks = 100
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

	running []*watched
	lasting bool
	// kills counts the times that the kernel was seen to have killed for memory.
	kills int
	used  int64
	// strikes counts the checks that found memory over the limit and not falling.
	strikes int
	// respite counts down the checks for which the memory of a killed process may take to be freed.
	respite int
}

// A watched is a command that is running. The limiter's mu guards it until its end.
type watched struct {
	family family
	// exceeded is closed to tell it that it is out of memory.
	exceeded    chan struct{}
	outOfMemory bool
	// shared says that it is concurrent, or has run beside another, so that not all that happens is its doing.
	shared bool
	kills  int
	peak   int64
}

func (w *watched) stop() {
	if !w.outOfMemory {
		w.outOfMemory = true
		close(w.exceeded)
	}
}

func (g *limiter) start(setup wire.Setup, out *output) {
	g.setup, g.output = setup, out
	g.watch.start(setup)
}

// begin watches a command.
func (g *limiter) begin(run wire.Run, f family, lasting bool) *watched {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lasting {
		g.countKills() // what the kernel killed earlier is not this one's fault
	} else {
		g.throttle = throttle{}
	}
	w := &watched{family: f, exceeded: make(chan struct{}), shared: run.Concurrent || len(g.running) > 0, kills: g.kills}
	for _, other := range g.running {
		other.shared = true
	}
	g.running = append(g.running, w)
	g.limit, g.throttle.cpus, g.lasting = int64(run.MemoryMB)<<20, run.CPUs, lasting
	if len(g.running) > 1 {
		return w // The checks are under way, and a stream of short commands must not put them off.
	}
	g.strikes, g.interval = 0, watchInterval
	if g.timer != nil {
		g.timer.Reset(g.interval)
	} else if g.setup.Watch != "" || g.setup.Throttle {
		g.timer = time.AfterFunc(g.interval, g.check)
	}
	return w
}

// end adds to a command's result what was seen of it, if it ever began.
func (g *limiter) end(w *watched, result *wire.Result) {
	if w == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running = slices.DeleteFunc(g.running, func(other *watched) bool { return other == w })
	result.OutOfMemory = w.outOfMemory
	if result.Code == wire.CodeKilled || result.Code != 0 && !w.shared {
		g.countKills() // A kill may have come since the last check.
		result.OutOfMemory = w.outOfMemory || g.kills > w.kills
	}
	result.PeakBytes = max(result.PeakBytes, w.peak)
}

func (g *limiter) isShared(w *watched) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return w != nil && w.shared
}

func (g *limiter) countKills() {
	if g.watch.killed() {
		g.kills++
	}
}

// stopLargest makes room as the kernel would, so that one command's appetite does not end the others.
func (g *limiter) stopLargest() {
	if slices.ContainsFunc(g.running, func(w *watched) bool { return w.outOfMemory }) {
		return // Its memory is about to be free.
	}
	pid := largestProcess()
	if pid == 0 {
		return
	}
	g.respite = respiteChecks
	owner := familyOf(pid)
	if i := slices.IndexFunc(g.running, func(w *watched) bool { return w.family == owner }); i >= 0 {
		g.running[i].stop()
	}
	_ = unix.Kill(pid, unix.SIGKILL) // it may just have ended
}

func (g *limiter) check() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.running) == 0 && !g.lasting {
		return
	}
	used := g.watch.used(g.limit)
	busy := len(g.running) > 0 || used > g.limit || used > g.used+1<<20
	g.respite = max(g.respite-1, 0)
	pressing := used > g.limit && used >= g.used && (g.respite == 0 || used > g.used+1<<20)
	switch {
	case len(g.running) == 0:
	case !g.running[0].shared:
		g.countKills()
		if w := g.running[0]; used > g.limit || g.kills > w.kills {
			w.stop()
		}
	case pressing:
		g.stopLargest()
	}
	if used <= g.limit {
		g.strikes, g.respite = 0, 0
	} else if pressing {
		g.strikes++
	}
	if g.strikes >= 3 && len(programs()) > 0 {
		// Ending the command was not enough, or there is none.
		for _, w := range g.running {
			w.stop()
		}
		killAll()
		go g.output.note("the session ran out of memory, and all its processes were killed")
	}
	if g.setup.Throttle && g.throttle.adjust() {
		busy = true
	}
	g.used = used
	for _, w := range g.running {
		w.peak = max(w.peak, used)
	}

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
