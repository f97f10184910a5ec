package userfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	maxWatched = 50_000
	// maxFound bounds the creations that are reported for what a new folder holds already.
	maxFound = 4096
	watched  = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ATTRIB |
		unix.IN_MOVE_SELF | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
)

// A watcher turns the kernel's events into changes.
type watcher struct {
	*call
	inotify int
	top     string
	// folders holds, by watch descriptor, paths that are relative to the top.
	folders map[int32]string
	// partial is the name that a file had before the rename with this cookie, if it was written whole.
	partial string
	cookie  uint32
	found   int
}

func (c *call) watch() error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if errors.Is(err, unix.EMFILE) {
		return errTooMany
	} else if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	w := &watcher{call: c, inotify: fd, folders: map[int32]string{}}
	err = c.at(followLast, func(top place) error {
		w.top = top.path
		if err := w.follow(top, "", false); err != nil {
			return err
		}
		return c.describe(top)
	})
	go func() { // The host sends nothing, and closes the stream to end the watch.
		_, _ = io.Copy(io.Discard, c.stream)
		_ = events.SetReadDeadline(time.Now())
	}()
	for buf := make([]byte, 32<<10); err == nil; {
		if err = c.flush(); err != nil {
			break
		}
		var n int
		if n, err = events.Read(buf); err == nil {
			err = withRights(c.Root, func() error { return w.handleAll(buf[:n]) })
		}
	}
	return err
}

// follow watches a folder, and if the watch is recursive those below it. If the folder is new, it reports what is in it.
func (w *watcher) follow(folder place, name string, isNew bool) error {
	fd, _, err := folder.open(unix.O_PATH, unix.S_IFDIR)
	if err != nil {
		return err
	}
	unix.Close(fd)
	id, err := unix.InotifyAddWatch(w.inotify, folder.path, watched)
	if errors.Is(err, unix.ENOSPC) || len(w.folders) >= maxWatched {
		return errTooMany
	} else if err != nil {
		return err
	}
	w.folders[int32(id)] = name
	if !w.Recursive {
		return nil
	}
	return folder.each(func(p place) error {
		if isPartial(p.name) {
			return nil
		}
		below := path.Join(name, p.name)
		if isNew {
			w.reportFound(below)
		}
		if err := w.follow(p, below, isNew); errors.Is(err, errTooMany) {
			return err
		}
		return nil // It is not a folder, is gone, or may not be read.
	})
}

func (w *watcher) reportFound(name string) {
	w.found++
	if w.found < maxFound {
		w.report("create", name)
	} else if w.found == maxFound {
		w.report("overflow", "")
	}
}

func (w *watcher) handleAll(events []byte) error {
	w.found = 0
	for len(events) >= unix.SizeofInotifyEvent {
		field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
		end := unix.SizeofInotifyEvent + int(field(3))
		name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
		if err := w.handle(int32(field(0)), field(1), field(2), name); err != nil {
			return err
		}
		events = events[end:]
	}
	return nil
}

func (w *watcher) handle(id int32, mask, cookie uint32, base string) error {
	folder, known := w.folders[id]
	name := path.Join(folder, base)
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		w.report("overflow", "")
		return w.followNew("", false) // New folders may have been missed too.
	case !known:
	case mask&(unix.IN_IGNORED|unix.IN_MOVE_SELF) != 0 && folder == "":
		return unix.ENOENT
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, id)
	case base == "": // The folder above reports it.
	case isPartial(base):
		if mask&unix.IN_MOVED_FROM != 0 {
			w.partial, w.cookie = base, cookie
		}
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		whole := mask&unix.IN_MOVED_TO != 0 && cookie == w.cookie && w.partial != ""
		if !whole || strings.HasPrefix(w.partial, creating) {
			w.report("create", name)
		}
		if mask&unix.IN_ISDIR == 0 && whole {
			w.report("write", name)
		} else if mask&unix.IN_ISDIR != 0 && w.Recursive {
			return w.followNew(name, true)
		}
	case mask&unix.IN_MOVED_FROM != 0:
		w.report("rename", name)
		if mask&unix.IN_ISDIR != 0 {
			w.forget(name)
		}
	case mask&unix.IN_DELETE != 0:
		w.report("remove", name)
	case mask&unix.IN_MODIFY != 0:
		w.report("write", name)
	case mask&unix.IN_ATTRIB != 0:
		w.report("chmod", name)
	}
	return nil
}

func (w *watcher) followNew(name string, report bool) error {
	p, err := resolve(path.Join(w.top, name), 0)
	if err == nil {
		defer p.close()
		err = w.follow(p, name, report)
	}
	if errors.Is(err, errTooMany) {
		return err
	}
	return nil
}

// forget stops watching a folder that has been moved, and those below it.
func (w *watcher) forget(name string) {
	for id, folder := range w.folders {
		if folder == name || strings.HasPrefix(folder, name+"/") {
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(id)) // It fails if the folder is gone.
			delete(w.folders, id)
		}
	}
}

func (w *watcher) report(kind, name string) {
	if len(w.top)+len(name) >= unix.PathMax-1 {
		return
	}
	change := wire.Change{Type: kind, Path: []byte(name)}
	if kind == "create" || kind == "write" || kind == "chmod" {
		if p, err := resolve(path.Join(w.top, name), 0); err == nil {
			defer p.close()
			if info, err := describe(p); err == nil {
				change.Info = &info
			}
		}
	}
	w.add(wire.KindChange, change)
}
