package guest

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/confine"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// These are set by hello, before any other operation.
var (
	// realHome is where [wire.HomeDir] leads.
	realHome = wire.HomeDir
	// changedRoot is nil unless the root is writable.
	changedRoot *confine.Changes
)

// savedTops lists the folders at the top of a listing.
func savedTops() []string {
	if changedRoot == nil {
		return archived
	}
	return append(slices.Clone(archived), wire.RootDir)
}

// openSaved opens one of them to be saved. For the root, that is only what has changed.
func openSaved(top string) (*inode, error) {
	if top != wire.RootDir || changedRoot == nil {
		return openTop(top)
	}
	return (&inode{fd: changedRoot.Dir}).open(".", unix.S_IFDIR)
}

// eachSaved is [inode.each] for the folder at a path below a top that [openSaved] has opened.
func eachSaved(dir *inode, top, below string, visit func(name string, stat *unix.Stat_t) error) error {
	if top != wire.RootDir {
		return dir.each(visit)
	}
	folder := path.Join(top, below)
	gone := changedRoot.Made(folder)
	err := dir.each(func(name string, stat *unix.Stat_t) error {
		gone = slices.DeleteFunc(gone, func(made string) bool { return made == name })
		if changedRoot.Excludes(path.Join(folder, name)) || changedRoot.Untouched(folder, name, stat) {
			return nil
		}
		return visit(name, stat)
	})
	for _, name := range gone {
		if err == nil {
			err = visit(name, &unix.Stat_t{Mode: unix.S_IFCHR})
		}
	}
	return err
}

// isRemoval reports whether an entry below a top stands for something of the template's that has been removed.
func isRemoval(top string, mode uint32) bool {
	return top == wire.RootDir && mode&unix.S_IFMT == unix.S_IFCHR
}

// describeOwner records whose a node is. Without root, everything is the programs' user's.
func describeOwner(node *wire.Node, stat *unix.Stat_t) {
	if changedRoot != nil {
		node.Owned, node.User, node.Group = true, stat.Uid, stat.Gid
	}
}

// makeWay removes what the template has in the place of a node of the root, except for a folder that is to be added to.
func makeWay(dir *inode, below string, node wire.Node) error {
	name := wire.RootDir + below
	if changedRoot.Excludes(name) {
		return wire.ErrMalformed
	}
	var old unix.Stat_t
	if err := unix.Fstatat(dir.fd, node.Name, &old, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return nil
	}
	if !node.Opaque && old.Mode&unix.S_IFMT == unix.S_IFDIR && node.Mode&unix.S_IFMT == unix.S_IFDIR {
		return nil
	}
	// No program has run, and each folder on the way has been opened without following a link. If it is a mount
	// point, as it may be in another template than the one that it was saved from, it is only emptied.
	if err := os.RemoveAll(name); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// restoreOwner gives an entry its owner, and then all of its mode, of which a change of owner clears some.
func restoreOwner(dir *inode, e *entry) error {
	err := unix.Fchownat(dir.fd, e.name, int(e.user), int(e.group), unix.AT_SYMLINK_NOFOLLOW)
	if err != nil || e.mode&unix.S_IFMT == unix.S_IFLNK {
		return err
	}
	var now unix.Stat_t
	if err := unix.Fstatat(dir.fd, e.name, &now, unix.AT_SYMLINK_NOFOLLOW); err != nil || now.Mode&unix.S_IFMT == unix.S_IFLNK {
		return errors.Join(err, wire.ErrMalformed) // A forged listing may have put a link there since.
	}
	return unix.Fchmodat(dir.fd, e.name, e.mode&0o7777, 0)
}

// A place is a path below a top.
type place struct{ top, below string }

// from returns the target of a hard link to the place, for a node below a top.
func (p place) from(top string) string {
	if p.top == top {
		return p.below
	}
	return path.Join(p.top, p.below)
}

// linkedPlace undoes [place.from].
func linkedPlace(top, target string) place {
	for _, other := range archived {
		if below, ok := strings.CutPrefix(target, other+"/"); ok {
			return place{other, below}
		}
	}
	return place{top, target}
}
