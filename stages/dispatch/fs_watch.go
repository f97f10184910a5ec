package dispatch

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	maxWatches = 16
	// watchLife is how long a watch lasts when nobody asks for its changes.
	watchLife = 10 * time.Minute
	// A watch holds so many changes, or bytes of them. The rest wait in the sandbox, whose kernel says when it drops some.
	maxChanges, maxChangeBytes = 2000, 1 << 20
)

// watches holds a session's watches by id.
type watches struct {
	mu   sync.Mutex
	byID map[string]*watch
}

// A watch gathers the changes in a folder until a client asks for them. They are unscanned until then.
type watch struct {
	// asked began it, and folder is where its path leads.
	asked  *sluicev1.FileRequest
	folder string
	life   context.Context
	end    context.CancelCauseFunc
	expiry *time.Timer

	mu sync.Mutex
	// changes follow those that have been acknowledged, of which there were first. sent counts all that were sent.
	changes     []sandboxes.Change
	first, sent int
	size        int
	// changed is closed, and replaced, when changes come or go.
	changed chan struct{}
}

func (s *watches) add(id string, w *watch) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]*watch{}
	}
	if len(s.byID) == maxWatches {
		return false
	}
	s.byID[id] = w
	return true
}

func (s *watches) get(id string) *watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id]
}

func (s *watches) remove(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w := s.byID[id]; w != nil {
		w.end(sessions.WatchEnded("it was closed, or nobody asked for its changes"))
		w.expiry.Stop()
		delete(s.byID, id)
	}
}

func (o *fileOperation) beginWatch(ctx context.Context) error {
	h, id := o.live, strings.ToLower(rand.Text())
	watcher, err := o.files.Watch(ctx, o.asked.Path, o.asked.Recursive)
	if err != nil {
		return err
	}
	all := &h.filing().watches
	w := &watch{asked: o.asked, folder: watcher.Folder(), changed: make(chan struct{})}
	w.life, w.end = context.WithCancelCause(h.life)
	w.expiry = time.AfterFunc(watchLife, func() { all.remove(id) })
	if err = o.judgePaths(ctx, w.folder, ""); err == nil && !all.add(id, w) {
		err = refuseFile(sluicev1.Status_STATUS_DENIED, "too-many-watches", "a session may have %d watches: close one", maxWatches)
	}
	if err != nil {
		w.end(err)
		w.expiry.Stop()
		return errors.Join(err, watcher.Close())
	}
	go h.keepWatching(w, o.files, watcher)
	o.response.Watch, o.response.Cursor = id, "0"
	return nil
}

// keepWatching gathers changes until the watch ends. A snapshot cuts the sandbox's connections, so then it begins again.
func (h *liveSession) keepWatching(w *watch, files sandboxes.Files, watcher sandboxes.Watcher) {
	defer h.crashOnPanic()
	for {
		err := w.gather(watcher)
		if errors.Is(err, sandboxes.ErrLost) && w.life.Err() == nil {
			watcher, err = h.watchAgain(w, files)
		}
		switch {
		case errors.Is(err, sandboxes.ErrTooManyWatches):
			w.end(sessions.WatchEnded("there are too many folders to watch"))
		case errors.Is(err, sandboxes.ErrNoFile):
			w.end(sessions.WatchEnded("its folder was moved or removed"))
		case err != nil:
			w.end(sessions.WatchEnded("its session was paused or has ended"))
		default:
			w.add(sandboxes.Change{Type: "overflow"})
			continue
		}
		return
	}
}

func (h *liveSession) watchAgain(w *watch, files sandboxes.Files) (sandboxes.Watcher, error) {
	select { // The save must end first: if it is that of a pause, a borrower would call it off.
	case h.autosave.lock <- struct{}{}:
		<-h.autosave.lock
	case <-w.life.Done():
	}
	ctx, giveBack, err := h.borrow(w.life)
	if err != nil {
		return nil, err
	}
	defer giveBack()
	return files.Watch(ctx, w.folder, w.asked.Recursive)
}

func (w *watch) gather(watcher sandboxes.Watcher) error {
	defer watcher.Close()
	defer context.AfterFunc(w.life, func() { watcher.Close() })()
	for {
		if !w.await(w.life, func() bool { return len(w.changes) < maxChanges && w.size < maxChangeBytes }) {
			return context.Cause(w.life)
		}
		change, err := watcher.Next()
		if err != nil {
			return err
		}
		w.add(change)
	}
}

// await reports whether a condition, which is checked with the lock, came to hold before the context or the watch ended.
func (w *watch) await(ctx context.Context, holds func() bool) bool {
	for {
		w.mu.Lock()
		ok, changed := holds(), w.changed
		w.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		case <-w.life.Done():
			return false
		}
	}
}

func (w *watch) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	close(w.changed)
	w.changed = make(chan struct{})
}

func sizeOfChange(change sandboxes.Change) int {
	if change.Entry == nil {
		return len(change.Path)
	}
	return len(change.Path) + len(change.Entry.Path) + len(change.Entry.Target) + len(change.Entry.Attributes)*sandboxes.MaxAttributeBytes
}

func (w *watch) add(change sandboxes.Change) {
	w.update(func() {
		w.changes = append(w.changes, change)
		w.size += sizeOfChange(change)
	})
}

// acknowledge drops the changes before a cursor, or with none those that have been sent.
func (w *watch) acknowledge(cursor string) {
	w.update(func() {
		upTo, err := strconv.Atoi(cursor)
		if err != nil {
			upTo = w.sent
		}
		for ; w.first < min(upTo, w.sent); w.first++ {
			w.size -= sizeOfChange(w.changes[0])
			w.changes = w.changes[1:]
		}
	})
}

func (o *fileOperation) pollWatch(ctx context.Context) error {
	all := &o.live.filing().watches
	w := all.get(o.asked.Watch)
	if w == nil {
		return sessions.WatchEnded("it was closed, nobody asked for its changes, or its session was paused")
	}
	if o.asked.Close {
		all.remove(o.asked.Watch)
		return nil
	}
	// This caller may not be the one who began it, and policy may have changed.
	resolved := proto.CloneOf(w.asked)
	resolved.Path = strings.ToValidUTF8(w.folder, "\uFFFD")
	if err := o.judge(ctx, resolved, nil); err != nil {
		return err
	}
	w.expiry.Reset(watchLife)
	w.acknowledge(o.asked.Cursor)
	waiting, cancel := context.WithTimeout(ctx, o.asked.Wait.AsDuration())
	defer cancel()
	w.await(waiting, func() bool { return len(w.changes) > 0 })
	w.mu.Lock()
	changes, first := w.changes, w.first
	w.mu.Unlock()
	if len(changes) == 0 && w.life.Err() != nil {
		all.remove(o.asked.Watch)
		if o.live.life.Err() != nil {
			return sessions.WatchEnded("its session was paused or has ended")
		}
		return context.Cause(w.life)
	}
	if err := o.showChanges(ctx, w.asked.Path, changes); err != nil {
		return err
	}
	next := first + len(o.response.Changes)
	w.update(func() { w.sent = max(w.sent, next) })
	o.response.Watch, o.response.Cursor = o.asked.Watch, strconv.Itoa(next)
	o.details["changes"] = strconv.Itoa(len(o.response.Changes))
	return nil
}

func (o *fileOperation) showChanges(ctx context.Context, folder string, changes []sandboxes.Change) error {
	entryOf := func(change sandboxes.Change) sandboxes.Entry {
		entry := *change.Entry
		entry.Path = path.Join(folder, change.Path)
		return entry
	}
	n := names{}
	for _, change := range changes {
		n.add(change.Path)
		if change.Entry != nil {
			n.addEntry(entryOf(change))
		}
	}
	if err := o.screenNames(ctx, n); err != nil {
		return err
	}
	var released []*sluicev1.FileChange
	for _, change := range changes {
		shown := &sluicev1.FileChange{Type: change.Type, Path: n.get(change.Path)}
		if change.Entry != nil {
			shown.Entry = n.entry(entryOf(change))
		}
		released = append(released, shown)
	}
	o.response.Changes = fitting(released)
	return nil
}
