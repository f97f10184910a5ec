package guest

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A tracker remembers what the host has been sent, so that a save reads only the files that have changed, and
// sends only the blocks that are new. It assumes nothing of a save's fate: each request names what is stored.
type tracker struct {
	mu    sync.Mutex
	files map[fileID]*tracked
	// blocks says which layer each block was last sent in.
	blocks map[wire.Hash]*block
	layers map[string]*layer
	// listing and digest are the name and the hash of the last listing that was sent.
	listing string
	digest  wire.Hash
	// walk counts the walks, each of which marks the files and blocks that it meets.
	walk int

	// commands and quiet are how the last save found the agent.
	commands int64
	quiet    bool
	// The recheck goes on from cursor, and has unchecked to go before it has seen all files since a program ran.
	cursor, unchecked int64
}

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID { return fileID{uint64(stat.Dev), stat.Ino} } //nolint:unconvert // narrower on some systems

// A stamp changes when a file is written.
type stamp struct{ size, modified, changed int64 }

func stampOf(stat *unix.Stat_t) stamp { return stamp{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()} }

// A tracked is a file as it was last read. Its stamp is zero if it could change without getting another.
type tracked struct {
	stamp  stamp
	blocks []wire.Hash
	walk   int
}

type block struct {
	layer *layer
	size  int
	walk  int
}

type layer struct {
	// size counts the bytes of all its blocks, and used those that files had at the last save.
	size, used int64
	// kept says that the save in progress may build on it.
	kept bool
}

func (l *layer) wasteful() bool { return 2*l.used < l.size }

func (t *tracker) reset() {
	t.files, t.blocks, t.layers = map[fileID]*tracked{}, map[wire.Hash]*block{}, map[string]*layer{}
	t.listing = ""
}

// keep chooses the stored layers that a save builds on. The blocks that it needs of the others go in the new one.
func (t *tracker) keep(stored []string) {
	var kept []*layer
	for name, l := range t.layers {
		l.kept = slices.Contains(stored, name) && !l.wasteful()
		if l.kept {
			kept = append(kept, l)
		}
	}
	if len(kept) < wire.MaxLayers {
		return
	}
	// A layer is merged only with others that together come near its size, so a large one is seldom moved.
	slices.SortFunc(kept, func(a, b *layer) int { return cmp.Compare(a.used, b.used) })
	var merged int64
	for i, l := range kept {
		if i >= 2 && l.used > 2*merged {
			break
		}
		l.kept = false
		merged += l.used
	}
}

// prune forgets what the last walk did not meet, and counts how much of each layer is used.
func (t *tracker) prune() {
	maps.DeleteFunc(t.files, func(_ fileID, f *tracked) bool { return f.walk != t.walk })
	maps.DeleteFunc(t.blocks, func(_ wire.Hash, b *block) bool { return b.walk != t.walk })
	for _, l := range t.layers {
		l.used = 0
	}
	for _, b := range t.blocks {
		b.layer.used += int64(b.size)
	}
	maps.DeleteFunc(t.layers, func(_ string, l *layer) bool { return l.used == 0 })
}

// mappedInodes returns the files that programs can write through memory, which changes none of their times.
func mappedInodes() map[uint64]bool {
	mapped := map[uint64]bool{}
	for _, pid := range programs() {
		var text []byte
		asParent(func() { text = slurp(procFile(pid, "maps")) })
		for line := range bytes.Lines(text) {
			if !bytes.Contains(line, []byte("s ")) {
				continue
			}
			if words := bytes.Fields(line); len(words) > 4 && bytes.HasSuffix(words[1], []byte("s")) && bytes.Contains(words[1], []byte("w")) {
				mapped[uint64(number(words[4]))] = true
			}
		}
	}
	return mapped
}
