// Package volumecache keeps on a worker's disk what it has of volumes: their objects as they are stored, and whole
// versions as folders that sandboxes can mount. Each entry belongs to one tenant, and serves no other.
package volumecache

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/state"
)

// ErrNoRoom means that what is in use leaves no room, or that the tenant is using its half of the cache.
var ErrNoRoom = errors.New("the cache of volumes has no room")

const (
	// defaultLimit applies if it is no more than a quarter of the disk's free space.
	defaultLimit = 32 << 30
	// entryOverhead is about what a file system needs for each file, folder or link.
	entryOverhead = 4 << 10
)

// A Key names an object of a volume.
type Key struct{ Tenant, Volume, Object string }

// A slot is an entry's place: a folder has the key of its listing.
type slot struct {
	Key
	folder bool
}

type entry struct {
	slot
	path string
	size int64
	// users keeps the entry on the disk. Whoever fills it is one.
	users int
	used  time.Time
	// ready closes when it has been filled, or has left the cache.
	ready chan struct{}
	whole bool
}

// A Cache is safe for concurrent use. When it is full, what was used longest ago goes first.
type Cache struct {
	dir   *state.Dir
	limit int64

	mu      sync.Mutex
	entries map[slot]*entry
	size    int64
	serial  int
}

// Open makes an empty cache below a worker's state folder, and removes those that dead workers left.
// A limit of zero bytes chooses one that suits the disk.
func Open(stateDir string, limit int64) (*Cache, error) {
	dir, err := state.Open(stateDir, "volumes")
	if err != nil {
		return nil, err
	}
	var disk unix.Statfs_t
	if err := errors.Join(dir.Sweep(func(string) error { return nil }), unix.Statfs(dir.Path, &disk)); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // narrower on some systems
	return &Cache{dir: dir, limit: cmp.Or(limit, min(free/4, defaultLimit)), entries: map[slot]*entry{}}, nil
}

// Close removes all that the cache holds.
func (c *Cache) Close() error { return c.dir.Close() }

// use keeps a slot's entry until it is released. If the entry is new, the caller fills it and calls settle.
func (c *Cache) use(s slot) (e *entry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e = c.entries[s]
	if isNew = e == nil; isNew {
		c.serial++
		e = &entry{slot: s, path: filepath.Join(c.dir.Path, strconv.Itoa(c.serial)), ready: make(chan struct{})}
		c.entries[s] = e
	}
	e.users++
	return e, isNew
}

func (c *Cache) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
	e.used = time.Now()
}

// settle ends the filling of an entry, and removes it unless it is whole.
func (c *Cache) settle(e *entry, whole bool) {
	c.mu.Lock()
	e.whole = whole
	if !whole {
		c.unlist(e)
	}
	c.mu.Unlock()
	if !whole {
		remove(e)
	}
	close(e.ready)
}

func (c *Cache) unlist(e *entry) {
	delete(c.entries, e.slot)
	c.size -= e.size
}

func remove(entries ...*entry) {
	for _, e := range entries {
		_ = os.RemoveAll(e.path) // What stays goes with the cache.
	}
}

// grow makes room for more of an entry that is being filled.
func (c *Cache) grow(e *entry, size int64) error {
	evicted, err := c.reserve(e, size)
	remove(evicted...)
	return err
}

func (c *Cache) reserve(e *entry, size int64) (evicted []*entry, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var idle []*entry
	inUse, byTenant := size, size
	for other := range maps.Values(c.entries) {
		if other.users == 0 {
			idle = append(idle, other)
			continue
		}
		inUse += other.size
		if other.Tenant == e.Tenant {
			byTenant += other.size
		}
	}
	if inUse > c.limit || byTenant > c.limit/2 {
		return nil, ErrNoRoom
	}
	e.size += size
	c.size += size
	if c.size > c.limit {
		slices.SortFunc(idle, func(a, b *entry) int { return a.used.Compare(b.used) })
	}
	for ; c.size > c.limit; idle = idle[1:] {
		c.unlist(idle[0])
		evicted = append(evicted, idle[0])
	}
	return evicted, nil
}

// Keys lists what the cache holds.
func (c *Cache) Keys() (keys []Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s := range c.entries {
		keys = append(keys, s.Key)
	}
	return keys
}

// Forget removes an object, and the folder if it is a listing, unless that has been in use more recently than idle.
func (c *Cache) Forget(key Key, idle time.Duration) {
	var forgotten []*entry
	c.mu.Lock()
	for _, e := range []*entry{c.entries[slot{key, false}], c.entries[slot{key, true}]} {
		if e != nil && e.users == 0 && time.Since(e.used) >= idle {
			c.unlist(e)
			forgotten = append(forgotten, e)
		}
	}
	c.mu.Unlock()
	remove(forgotten...)
}

// Read opens an object, or returns nil if the cache lacks it.
func (c *Cache) Read(key Key) io.ReadCloser {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[slot{Key: key}]
	if e == nil || !e.whole {
		return nil
	}
	file, err := os.Open(e.path)
	if err != nil { // Something has cleared the temporary files.
		c.unlist(e)
		return nil
	}
	e.used = time.Now()
	return file
}

// A Writer adds an object to the cache. If it cannot, it drops what it is given, and reports no error.
type Writer struct {
	cache *Cache
	// entry is nil once the writer has finished.
	entry         *entry
	file          *os.File
	written, room int64
}

// Write begins an object. Call [Writer.Finish].
func (c *Cache) Write(key Key) *Writer {
	e, isNew := c.use(slot{Key: key})
	if !isNew {
		c.release(e)
		return new(Writer)
	}
	w := &Writer{cache: c, entry: e}
	var err error
	if w.file, err = os.OpenFile(e.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		w.Finish(false)
	}
	return w
}

func (w *Writer) Write(p []byte) (int, error) {
	if w.entry == nil {
		return len(p), nil
	}
	var err error
	if w.written += int64(len(p)); w.written > w.room {
		more := w.written - w.room + w.written/16 + entryOverhead // So that a large object seldom asks.
		w.room += more
		err = w.cache.grow(w.entry, more)
	}
	if err == nil {
		_, err = w.file.Write(p)
	}
	if err != nil {
		w.Finish(false)
	}
	return len(p), nil
}

// Finish keeps the object if it is whole. Later calls do nothing.
func (w *Writer) Finish(whole bool) {
	if w.entry == nil {
		return
	}
	closed := w.file.Close() == nil
	w.cache.settle(w.entry, whole && closed)
	w.cache.release(w.entry)
	w.entry = nil
}
