package volumecache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A Version is a tree of a volume, and what [sandboxes.VolumeHolder.SaveVolume] said that it holds.
type Version struct {
	Tenant, Volume string
	Tree           sandboxes.Tree
	Extent         sandboxes.Extent
}

// Folder returns a folder that holds a version, for [sandboxes.Mount.Source]. It stays until release is called.
// It is read from the objects only if the cache lacks it, and then once, however many ask.
func (c *Cache) Folder(ctx context.Context, v Version, from sandboxes.Objects) (dir string, release func(), err error) {
	for {
		e, isNew := c.use(slot{Key{v.Tenant, v.Volume, v.Tree.Listing}, true})
		release = sync.OnceFunc(func() { c.release(e) })
		if isNew {
			if err = c.grow(e, v.Extent.Bytes+(v.Extent.Entries+1)*entryOverhead); err == nil {
				err = unpack(ctx, e.path, v, from)
			}
			c.settle(e, err == nil)
		}
		select {
		case <-e.ready:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err == nil && e.whole {
			return e.path, release, nil
		}
		release()
		if err != nil {
			return "", nil, err
		}
	}
}

// An unpacker writes out a tree that a sandbox made, and may have forged. Any user can read the files, since a
// sandbox's may be any. None has a special mode, and none is reached through a link.
type unpacker struct {
	root *os.Root
	// wanted holds the places of each block that has not come yet.
	wanted map[wire.Hash][]place
	made   []*made
	// file is open, and is the one that openAs describes.
	file   *os.File
	openAs *made
}

// A made is a file or folder. Its path is not kept, since those could together be far longer than the listing.
type made struct {
	name     string
	above    *made
	modified time.Time
}

func (m *made) path() string {
	if m.above == nil {
		return m.name
	}
	return m.above.path() + "/" + m.name
}

type place struct {
	file         *made
	offset, size int64
}

func unpack(ctx context.Context, dir string, v Version, from sandboxes.Objects) (err error) {
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	u := &unpacker{wanted: map[wire.Hash][]place{}}
	if u.root, err = os.OpenRoot(dir); err != nil {
		return err
	}
	defer u.root.Close()
	err = from.Read(v.Tree.Listing, func(content io.Reader) error {
		listing, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		return u.create(ctx, listing, v.Extent)
	})
	for _, layer := range v.Tree.Layers {
		if err == nil {
			err = from.Read(layer, func(content io.Reader) error {
				return wire.EachBlock(content, func(hash wire.Hash, block []byte) error { return u.fill(ctx, hash, block) })
			})
		}
	}
	if errors.Is(err, wire.ErrMalformed) || err == nil && len(u.wanted) > 0 {
		err = sandboxes.ErrDamagedVolume
	}
	if err = errors.Join(err, u.closeFile()); err != nil {
		return err
	}
	for _, m := range slices.Backward(u.made) {
		if err := errors.Join(ctx.Err(), nameless(u.root.Chtimes(m.path(), m.modified, m.modified))); err != nil {
			return err
		}
	}
	return nil
}

// create makes every entry, with no content yet. It makes no more than there is room for.
func (u *unpacker) create(ctx context.Context, listing []byte, room sandboxes.Extent) error {
	folders := []*made{nil} // the one at each depth
	for node, err := range wire.VolumeNodes(listing) {
		room.Bytes -= node.Size
		room.Entries--
		if err != nil || room.Bytes < 0 || room.Entries < 0 {
			return sandboxes.ErrDamagedVolume
		}
		folders = folders[:node.Depth]
		m := &made{name: node.Name, above: folders[node.Depth-1], modified: time.Unix(0, node.Modified)}
		switch kind := node.Mode & wire.TypeMask; {
		case kind == wire.TypeLink:
			err = u.root.Symlink(node.Target, node.Path)
		case kind == wire.TypeFolder:
			folders, u.made = append(folders, m), append(u.made, m)
			if err = u.root.Mkdir(node.Path, 0o755); err == nil {
				err = u.root.Chmod(node.Path, 0o755)
			}
		case node.Target != "":
			err = u.root.Link(node.Target, node.Path)
		default:
			err = u.createFile(m, node)
		}
		if err = errors.Join(ctx.Err(), nameless(err)); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) createFile(m *made, node wire.Placed) error {
	file, err := u.root.OpenFile(node.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	u.made = append(u.made, m)
	for i, hash := range node.Blocks {
		offset := int64(i) * wire.BlockSize
		u.wanted[hash] = append(u.wanted[hash], place{m, offset, min(node.Size-offset, wire.BlockSize)})
	}
	mode := fs.FileMode(0o644)
	if node.Mode&0o111 != 0 {
		mode = 0o755
	}
	return errors.Join(file.Chmod(mode), file.Close())
}

// fill writes a block wherever it is wanted.
func (u *unpacker) fill(ctx context.Context, hash wire.Hash, block []byte) (err error) {
	for _, at := range u.wanted[hash] {
		if at.size != int64(len(block)) {
			return sandboxes.ErrDamagedVolume
		}
		if u.openAs != at.file {
			if err = u.closeFile(); err == nil {
				u.file, err = u.root.OpenFile(at.file.path(), os.O_WRONLY, 0)
			}
			u.openAs = at.file
		}
		if err == nil {
			_, err = u.file.WriteAt(block, at.offset)
		}
		if err = errors.Join(ctx.Err(), nameless(err)); err != nil {
			return err
		}
	}
	delete(u.wanted, hash)
	return nil
}

func (u *unpacker) closeFile() error {
	file := u.file
	if file == nil {
		return nil
	}
	u.file = nil
	return nameless(file.Close())
}

// nameless keeps only the system's reason, since a sandbox chose the names in an error.
func nameless(err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("writing a volume to the cache: %w", errno)
	}
	return errors.New("writing a volume to the cache failed")
}
