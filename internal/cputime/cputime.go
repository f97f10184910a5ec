// Package cputime measures and limits the CPU time of one goroutine. Unlike the time on the clock, that
// does not grow when the host is busy. Off Linux, the time on the clock stands in for it.
package cputime

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// A Watch measures the goroutine that started it, and none that this one starts.
type Watch struct {
	clock   threadClock
	began   time.Time
	initial time.Duration
}

// Start ties the calling goroutine to its thread, until it calls [Watch.Stop].
func Start() Watch {
	runtime.LockOSThread()
	w := Watch{clock: thisThread(), began: time.Now()}
	w.initial, _ = w.clock.read()
	return w
}

// Used returns the CPU time since the start. Any goroutine may call it, until the watch is stopped.
func (w Watch) Used() time.Duration {
	now, ok := w.clock.read()
	elapsed := time.Since(w.began)
	if !ok {
		return elapsed
	}
	return min(now-w.initial, elapsed) // Some kernels count in ticks, which are longer than a short task.
}

// Stop returns the CPU time since the start. The goroutine that started the watch must call it, once.
func (w Watch) Stop() time.Duration {
	defer runtime.UnlockOSThread()
	return w.Used()
}

// leastWait keeps a goroutine that waits, just short of its limit, from being checked without pause.
const leastWait = 5 * time.Millisecond

// WithLimit returns a context that ends with cause once the calling goroutine has used so much CPU time.
// That goroutine must call stop, once, which returns what it has used.
func WithLimit(parent context.Context, limit time.Duration, cause error) (ctx context.Context, stop func() time.Duration) {
	ctx, cancel := context.WithCancelCause(parent)
	watch := Start()
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(limit, func() {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if left := limit - watch.Used(); left > 0 {
			timer.Reset(max(left, leastWait))
		} else {
			cancel(cause)
		}
	})
	return ctx, func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		cancel(nil)
		return watch.Stop()
	}
}
