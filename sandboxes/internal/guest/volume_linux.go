package guest

import (
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var (
	// volumes holds the [tracker] of each folder that is a volume, by its path.
	volumes sync.Map
	// hasMounts says that some are the host's folders.
	hasMounts atomic.Bool
)

func volumeAt(name string) *tracker {
	t, _ := volumes.Load(name)
	found, _ := t.(*tracker)
	return found
}

// isVolume reports whether an entry of a folder that is being saved below a top is a volume or is in the way of one, and
// so is left out.
func isVolume(dir *inode, top, below string, stat *unix.Stat_t) bool {
	if top == wire.HomeDir {
		top = realHome
	}
	if kind := stat.Mode & unix.S_IFMT; kind == unix.S_IFREG || kind == unix.S_IFLNK {
		return leadsToVolume(path.Join(top, below)) // Once it was restored, the volume could not be attached again.
	}
	// One that is mounted goes along when a folder above it is renamed.
	isMounted := hasMounts.Load() && top != wire.RootDir && stat.Dev != dir.stat.Dev
	return stat.Mode&unix.S_IFMT == unix.S_IFDIR && (isMounted || volumeAt(path.Join(top, below)) != nil)
}

// leadsToVolume reports whether a path is a volume's, or that of a folder above one.
func leadsToVolume(name string) bool {
	for key := range volumes.Range {
		if rest, ok := strings.CutPrefix(key.(string), name); ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	return false
}

// openPath opens a folder by its absolute path, through no link.
func openPath(name string, step stepper) (*inode, error) {
	dir, err := existing(&inode{fd: unix.AT_FDCWD}, "/")
	for element := range strings.SplitSeq(strings.TrimPrefix(name, "/"), "/") {
		if err != nil {
			break
		}
		above := dir
		dir, err = step(above, element)
		above.close()
	}
	if err != nil {
		return nil, pathFault(err)
	}
	return dir, nil
}

func (a *agent) attachVolume(op *operation, request wire.AttachVolume) (err error) {
	if strings.HasPrefix(request.Path, realHome+"/") {
		a.discard() // an interpreter looks for the user's packages as it starts
	}
	if request.Mounted {
		return a.adoptMount(request.Path)
	}
	top, err := openPath(request.Path, a.mkdir)
	if err != nil {
		return err
	}
	defer top.close()
	if err := top.each(func(string, *unix.Stat_t) error { return unix.ENOTEMPTY }); err != nil {
		return errBadPath
	}
	t := new(tracker)
	t.reset()
	if _, taken := volumes.LoadOrStore(request.Path, t); taken {
		return errBadPath
	}
	defer func() {
		if err != nil { // No part of it may stay, to be saved as the session's own.
			err = errors.Join(err, empty(request.Path))
			volumes.Delete(request.Path)
		}
	}()
	b := &builder{agent: a, tracker: t, volume: request.Path}
	if !request.Write {
		b.protect(a.separate)
	}
	if request.Tree.Listing != "" {
		if err := b.restore(op, request.Tree); errors.Is(err, wire.ErrMalformed) {
			return errDamaged
		} else if err != nil {
			return err
		}
	}
	switch {
	case request.Write:
		return nil
	case a.separate:
		return errors.Join(unix.Fchown(top.fd, 0, 0), unix.Fchmod(top.fd, 0o755))
	}
	return unix.Fchmod(top.fd, 0o555)
}

var errDamaged = errors.New("the tree is not whole")

// adoptMount makes sure that the set-up could mount a volume.
func (a *agent) adoptMount(name string) error {
	top, err := openPath(name, existing)
	if err != nil {
		return err
	}
	top.close()
	if !slices.ContainsFunc(a.setup.Mounts, func(m wire.Mount) bool { return m.Path == name && m.Source != "" }) {
		return errBadPath
	}
	volumes.Store(name, new(tracker))
	hasMounts.Store(true)
	return nil
}

// protect has the builder make files that programs can read and not write. If the agent is another user than they are, the
// files stay its own.
func (b *builder) protect(separate bool) {
	b.agent = new(agent)
	b.adjust = func(mode uint32) uint32 {
		shown := uint32(0o644)
		if mode&0o111 != 0 || mode&unix.S_IFMT == unix.S_IFDIR {
			shown = 0o755
		}
		if !separate {
			shown &^= ownerWrite
		}
		return mode&unix.S_IFMT | shown
	}
}

// empty removes all that a folder holds.
func empty(name string) error {
	top, err := openPath(name, existing)
	if err != nil {
		return err
	}
	return removeBelow(top)
}

// removeBelow empties a folder, and closes it.
func removeBelow(dir *inode) error {
	defer dir.close()
	return dir.each(func(name string, stat *unix.Stat_t) error {
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return unix.Unlinkat(dir.fd, name, 0)
		}
		below, err := existing(dir, name)
		if err != nil {
			return err
		}
		return errors.Join(removeBelow(below), unix.Unlinkat(dir.fd, name, unix.AT_REMOVEDIR))
	})
}
