package guest

import (
	"crypto/sha256"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A builder restores a tree, which an earlier sandbox wrote and may have forged. It makes every entry, then
// fills the files in the order in which their blocks come, and last sets the modes and times.
type builder struct {
	*agent
	tracker *tracker
	// volume, if set, is the path of the volume that the tree is. adjust, if set, changes each mode.
	volume string
	adjust func(mode uint32) uint32

	entries []*entry
	// wanted holds the places of each block that has not come yet.
	wanted map[wire.Hash][]slot

	// dir is open, and is the folder that holds dirOf.
	dir   *inode
	dirOf *entry
}

// ownerWrite is the permission that a file has until it has been filled, whatever its mode.
const ownerWrite = 0o200

type entry struct {
	name     string
	above    *entry
	mode     uint32
	modified int64
	// owned says that it gets a user and a group of its own.
	owned       bool
	user, group uint32
}

// A slot is the place of a block in a file.
type slot struct {
	file         *entry
	offset, size int64
}

// locate returns the folder at the top, and the entry's path below it.
func (e *entry) locate() (top, below string) {
	for ; e.above != nil; e = e.above {
		below = path.Join(e.name, below)
	}
	return e.name, below
}

func (a *agent) restoreTree(op *operation, tree wire.Tree) error {
	a.discard() // an interpreter looks for the user's packages as it starts
	return (&builder{agent: a, tracker: &a.tracker}).restore(op, tree)
}

func (b *builder) restore(op *operation, tree wire.Tree) error {
	t := b.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reset()
	b.wanted = map[wire.Hash][]slot{}
	defer b.leave()

	listing, err := io.ReadAll(&partReader{records: &op.records})
	if err == nil {
		err = b.create(listing)
	}
	for _, name := range tree.Layers {
		t.layers[name] = new(layer)
		if err == nil {
			err = b.fill(&partReader{records: &op.records}, t.layers[name])
		}
	}
	if err != nil {
		return err
	}
	if len(listing) == 0 || len(b.wanted) > 0 {
		return wire.ErrMalformed
	}
	t.listing, t.digest = tree.Listing, sha256.Sum256(listing)
	return b.finish()
}

// enter returns the folder that holds an entry. It stays open until another is entered.
func (b *builder) enter(e *entry) (*inode, error) {
	if b.dir != nil && b.dirOf.above == e.above {
		return b.dir, nil
	}
	b.leave()
	top, below := e.locate()
	dir, _, err := parent(top, below, existing)
	if err == nil {
		b.dir, b.dirOf = dir, e
	}
	return dir, err
}

func (b *builder) leave() {
	if b.dir != nil {
		b.dir.close()
		b.dir = nil
	}
}

func (b *builder) create(listing []byte) error {
	var folders []*entry // the one at each depth
	for node, err := range wire.Nodes(listing) {
		if err != nil || node.Depth > len(folders) {
			return wire.ErrMalformed
		}
		e := &entry{name: node.Name, mode: node.Mode, modified: node.Modified}
		e.owned, e.user, e.group = node.Owned && changedRoot != nil && b.volume == "", node.User, node.Group
		if b.volume != "" && node.Depth == 0 {
			e.name = b.volume
		}
		if b.adjust != nil {
			e.mode = b.adjust(e.mode)
		}
		folders = folders[:node.Depth]
		if node.Depth > 0 {
			e.above = folders[node.Depth-1]
			if err := b.add(e, node); err != nil {
				return err
			}
		}
		if node.Mode&unix.S_IFMT == unix.S_IFDIR {
			folders = append(folders, e)
		}
	}
	return nil
}

func (b *builder) add(e *entry, node wire.Node) error {
	if badName(e.name) {
		return wire.ErrMalformed
	}
	dir, err := b.enter(e)
	if err != nil {
		return err
	}
	top, below := e.locate()
	if top == wire.RootDir {
		if err := makeWay(dir, below, node); err != nil || isRemoval(top, e.mode) {
			return err
		}
	}
	b.entries = append(b.entries, e)
	switch kind := e.mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		below, err := b.mkdir(dir, e.name)
		if err == nil {
			below.close()
		}
		return err
	case kind == unix.S_IFLNK:
		return b.symlink(dir, e.name, node.Target)
	case kind != unix.S_IFREG:
		return wire.ErrMalformed
	case node.Target != "":
		first := linkedPlace(top, node.Target)
		return hardLink(dir, e.name, first.top, first.below)
	}
	for i, hash := range node.Blocks {
		offset := int64(i) * wire.BlockSize
		b.wanted[hash] = append(b.wanted[hash], slot{e, offset, min(node.Size-offset, wire.BlockSize)})
	}
	return b.createIn(dir, e.name, e.mode|ownerWrite, func(*os.File) error { return nil })
}

// fill writes the blocks of a layer that are wanted, and tells the tracker where they are stored.
func (b *builder) fill(from io.Reader, l *layer) error {
	return wire.EachBlock(from, func(hash wire.Hash, content []byte) error {
		l.size += int64(len(content))
		if b.wanted[hash] == nil {
			return nil
		}
		for _, at := range b.wanted[hash] {
			if err := b.write(at, content); err != nil {
				return err
			}
		}
		delete(b.wanted, hash)
		l.used += int64(len(content))
		b.tracker.blocks[hash] = &block{layer: l, size: len(content)}
		return nil
	})
}

func (b *builder) write(at slot, content []byte) error {
	if at.size != int64(len(content)) {
		return wire.ErrMalformed
	}
	dir, err := b.enter(at.file)
	if err != nil {
		return err
	}
	fd, err := unix.Openat(dir.fd, at.file.name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for len(content) > 0 {
		n, err := unix.Pwrite(fd, content, at.offset)
		if err != nil {
			return err
		}
		content, at.offset = content[n:], at.offset+int64(n)
	}
	return nil
}

// finish goes backwards, so that a folder is locked only after all that it holds.
func (b *builder) finish() error {
	for _, e := range slices.Backward(b.entries) {
		dir, err := b.enter(e)
		if err != nil {
			return err
		}
		if e.owned {
			if err := restoreOwner(dir, e); err != nil {
				return err
			}
		} else if kind := e.mode & unix.S_IFMT; kind == unix.S_IFDIR || kind == unix.S_IFREG && e.mode&ownerWrite == 0 {
			f, err := dir.open(e.name, kind)
			if err != nil {
				return err
			}
			err = unix.Fchmod(f.fd, e.mode&permissions)
			f.close()
			if err != nil {
				return err
			}
		}
		if err := setModified(dir, e.name, e.modified); err != nil {
			return err
		}
	}
	return nil
}

// A partReader reads Data records up to an End record.
type partReader struct {
	records *wire.Reader
	rest    []byte
	ended   bool
}

func (r *partReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		kind, payload, err := r.records.Next()
		if err != nil || kind != wire.KindData && kind != wire.KindEnd {
			return 0, wire.ErrMalformed
		}
		r.rest, r.ended = payload, kind == wire.KindEnd
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
