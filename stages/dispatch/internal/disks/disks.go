// Package disks keeps sandboxes from filling the worker's disk.
//
// Each has a limit of its own, but few come near it, so the limits may add up to far more than there is. What they really
// use is measured from outside. When a disk runs short, the tenant that holds the most of it loses its largest sandbox.
package disks

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

const (
	// mostKept bounds the tenth of a disk that is kept free.
	mostKept = 2 << 30
	// little is a use for which no tenant is blamed: something else has filled the disk.
	little = 32 << 20
	// fastest is how many bytes a second all sandboxes are taken to write at most. It sets when to measure again.
	fastest = 4 << 30

	// freeing is how long a file system may take to give back the room of a sandbox that has been stopped.
	freeing = 3 * time.Second

	soonest, latest = 50 * time.Millisecond, 5 * time.Second
)

// A Guard watches sandboxes. The zero value is ready for use.
type Guard struct {
	mu      sync.Mutex
	watched map[*watched]bool
	// timer is nil while nothing is watched.
	timer *time.Timer
}

type watched struct {
	tenant string
	box    sandboxes.DiskUser
	stop   func()
	// use is the latest measurement.
	use sandboxes.DiskUse
	// stoppedAt is set once it has to go. Its room is then about to be free.
	stoppedAt time.Time
}

func (w *watched) stopped() bool { return !w.stoppedAt.IsZero() }

// Watch watches a sandbox until ctx ends. If it has to make room, stop is called once, and should have it closed.
func (g *Guard) Watch(ctx context.Context, tenant string, sandbox sandboxes.Sandbox, stop func()) {
	box, ok := sandbox.(sandboxes.DiskUser)
	if !ok {
		return
	}
	w := &watched{tenant: tenant, box: box, stop: stop}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.timer == nil {
		g.watched = map[*watched]bool{}
		g.timer = time.AfterFunc(soonest, g.check)
	}
	g.watched[w] = true
	context.AfterFunc(ctx, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if !w.stopped() { // Otherwise it counts until it is gone.
			delete(g.watched, w)
		}
	})
}

func (g *Guard) check() {
	g.mu.Lock()
	all := slices.Collect(maps.Keys(g.watched))
	g.mu.Unlock()
	// Measuring can wait for a sandbox, so it holds no lock. No other check is under way.
	byDisk := map[uint64][]*watched{}
	var gone []*watched
	for _, w := range all {
		use, open := w.box.DiskUse()
		if open && !w.stopped() {
			w.use = use
		}
		if open || w.stopped() && time.Since(w.stoppedAt) < freeing {
			byDisk[w.use.Device] = append(byDisk[w.use.Device], w)
		} else {
			gone = append(gone, w)
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range gone {
		delete(g.watched, w)
	}
	wait := latest
	for _, sharing := range byDisk {
		spare := makeRoom(sharing)
		wait = min(wait, time.Duration(float64(spare)/fastest*float64(time.Second)))
	}
	if len(byDisk) == 0 { // Those that have come since have not been measured.
		wait = soonest
	}
	if len(g.watched) == 0 {
		g.timer = nil
		return
	}
	g.timer.Reset(max(wait, soonest))
}

// makeRoom stops a sandbox if the disk that they share is short, and returns how far it was from that.
func makeRoom(sharing []*watched) (spare int64) {
	held, coming := map[string]int64{}, int64(0)
	for _, w := range sharing {
		if w.stopped() {
			coming += w.use.Used
		} else {
			held[w.tenant] += w.use.Used
		}
	}
	running := slices.DeleteFunc(sharing, (*watched).stopped)
	if len(running) == 0 {
		return 0
	}
	disk := running[len(running)-1].use
	spare = disk.Free - min(disk.Total/10, mostKept)
	if spare+coming >= 0 {
		return spare
	}
	largest := slices.MaxFunc(running, func(a, b *watched) int {
		return cmp.Or(cmp.Compare(held[a.tenant], held[b.tenant]), cmp.Compare(a.use.Used, b.use.Used))
	})
	if held[largest.tenant] > little {
		largest.stoppedAt = time.Now()
		go largest.stop()
	}
	return spare
}
