package standin

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/rootfs"
)

// ErrFull is what Create answers at the fleet's capacity.
var ErrFull = errors.New("the fleet is full")

// A Fleet is one provider's instances. It is safe for concurrent use.
type Fleet struct {
	tb      testing.TB
	dir     string
	nsenter string
	cgroups *cgroup.Parent

	// life is held for reading while a machine starts or stops.
	life   sync.RWMutex
	closed bool

	mu                          sync.Mutex
	machines                    []*Machine
	capacity, starting, created int
}

// An Order describes an instance.
type Order struct {
	// ID is made up if it is empty.
	ID   string
	Tags map[string]string
	// Lifetime is when the instance is deleted by itself. Zero means never.
	Lifetime time.Duration
	// MemoryMB is 2048 if it is zero.
	MemoryMB int
	// Data is for the stand-in's own use.
	Data any
}

// NewFleet returns an empty fleet, which is destroyed with the test.
func NewFleet(tb testing.TB) *Fleet {
	tb.Helper()
	testenv.FullOnly(tb, "needs root")
	if os.Geteuid() != 0 {
		tb.Fatal("a provider's stand-in needs root")
	}
	f := &Fleet{tb: tb, nsenter: testenv.Tool(tb, "nsenter"), capacity: 64}
	var err error
	if f.cgroups, err = cgroup.Find(); err != nil {
		tb.Fatal(err)
	}
	// An instance's root is not the host's, and could not enter the test's own folder.
	if f.dir, err = os.MkdirTemp("", "standin"); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(f.close)
	if err := f.furnish(); err != nil {
		tb.Fatal(err)
	}
	return f
}

// furnish writes the image that every instance starts from, and its mounts.
func (f *Fleet) furnish() error {
	image, err := rootfs.Host(filepath.Join(f.dir, "image"), false)
	if err != nil {
		return err
	}
	root := filepath.Join(f.dir, "root")
	table := "proc " + root + "/proc proc defaults\n"
	for _, path := range image.Binds {
		table += path + " " + root + path + " none rbind,ro\n"
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		table += "/dev/" + name + " " + root + "/dev/" + name + " none bind\n"
		err = errors.Join(err, os.WriteFile(image.Root+"/dev/"+name, nil, 0o644))
	}
	return errors.Join(err, os.Chmod(f.dir, 0o755), os.Mkdir(root, 0o755), os.RemoveAll(image.Root+"/opt/sluice"),
		os.Symlink("/proc/self/fd", image.Root+"/dev/fd"), os.WriteFile(filepath.Join(f.dir, "mounts"), []byte(table), 0o644))
}

// Capacity sets how many instances there may be at once. It starts as 64.
func (f *Fleet) Capacity(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = n
}

// Created counts the instances that there have ever been.
func (f *Fleet) Created() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.created
}

// Create starts an instance.
func (f *Fleet) Create(order Order) (*Machine, error) {
	f.life.RLock()
	defer f.life.RUnlock()
	f.mu.Lock()
	if f.closed || len(f.machines)+f.starting >= f.capacity {
		f.mu.Unlock()
		return nil, ErrFull
	}
	f.starting++
	f.mu.Unlock()

	order.ID, order.MemoryMB = cmp.Or(order.ID, strings.ToLower(rand.Text()[:20])), cmp.Or(order.MemoryMB, 2048)
	m := &Machine{Order: order, Started: time.Now(), fleet: f}
	err := m.boot()

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.starting--; err != nil {
		f.tb.Errorf("an instance of the stand-in did not start: %v", err)
		return nil, err
	}
	f.machines, f.created = append(f.machines, m), f.created+1
	m.SetLifetime(order.Lifetime)
	return m, nil
}

// Get returns an instance, or nil.
func (f *Fleet) Get(id string) *Machine {
	for _, m := range f.List() {
		if m.ID == id {
			return m
		}
	}
	return nil
}

// List returns the instances, oldest first.
func (f *Fleet) List() []*Machine {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.machines)
}

// Delete destroys an instance, and reports whether there was one.
func (f *Fleet) Delete(id string) bool {
	f.life.RLock()
	defer f.life.RUnlock()
	f.mu.Lock()
	i := slices.IndexFunc(f.machines, func(m *Machine) bool { return m.ID == id })
	if i < 0 {
		f.mu.Unlock()
		return false
	}
	m := f.machines[i]
	f.machines = slices.Delete(f.machines, i, i+1)
	f.mu.Unlock()
	if err := m.destroy(); err != nil {
		f.tb.Errorf("destroying an instance of the stand-in: %v", err)
	}
	return true
}

func (f *Fleet) close() {
	f.life.Lock()
	f.closed = true
	f.life.Unlock()
	for _, m := range f.List() {
		f.Delete(m.ID)
	}
	f.life.Lock() // waits for a delete that is under way
	defer f.life.Unlock()
	if err := os.RemoveAll(f.dir); err != nil {
		f.tb.Error(err)
	}
}
