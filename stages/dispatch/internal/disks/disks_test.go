package disks

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

const gb = 1 << 30

// A disk of 100 GB holds sandboxes' files, and others.
type disk struct {
	Guard
	files   sync.Mutex
	used    map[string]int64
	stopped []string
}

type box struct {
	sandboxes.Sandbox
	*disk
	name string
}

func (b box) DiskUse() (sandboxes.DiskUse, bool) {
	b.files.Lock()
	defer b.files.Unlock()
	if slices.Contains(b.stopped, b.name) {
		return sandboxes.DiskUse{}, false
	}
	use := sandboxes.DiskUse{Used: b.used[b.name], Free: 100 * gb, Total: 100 * gb}
	for _, size := range b.used {
		use.Free -= size
	}
	return use, true
}

func (d *disk) write(name string, size int64) {
	d.files.Lock()
	defer d.files.Unlock()
	d.used[name] = size
}

// start adds a sandbox whose room is free a second after it has been closed.
func (d *disk) start(ctx context.Context, tenant, name string, size int64) {
	d.write(name, size)
	ctx, cancel := context.WithCancel(ctx)
	d.Watch(ctx, tenant, box{disk: d, name: name}, func() {
		cancel()
		d.files.Lock()
		d.stopped = append(d.stopped, name)
		d.files.Unlock()
		time.Sleep(time.Second)
		d.write(name, 0)
	})
}

func (d *disk) wantStopped(t *testing.T, want ...string) {
	t.Helper()
	time.Sleep(time.Minute)
	d.files.Lock()
	defer d.files.Unlock()
	if !slices.Equal(d.stopped, want) {
		t.Errorf("stopped %q, want %q", d.stopped, want)
	}
}

func TestTheTenantThatHoldsTheMostLosesItsLargestSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{used: map[string]int64{"other files": 75 * gb}}
		d.start(t.Context(), "modest", "largest of all", 9*gb)
		d.start(t.Context(), "greedy", "first", 5*gb)
		d.start(t.Context(), "greedy", "second", 6*gb)
		d.wantStopped(t)
		d.start(t.Context(), "greedy", "third", 4*gb)
		d.wantStopped(t, "second")
	})
}

func TestNobodyIsBlamedForADiskThatSomethingElseHasFilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{used: map[string]int64{"other files": 99 * gb}}
		d.start(t.Context(), "a", "small", 1<<20)
		d.wantStopped(t)
		d.write("small", 100<<20)
		d.wantStopped(t, "small")
	})
}
