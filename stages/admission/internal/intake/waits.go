package intake

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// maxWaits bounds a tenant's calls that wait for a result at one replica.
	maxWaits = 16_384
	// pollInterval is how often an awaited execution is read, in case the notice of an entry was missed.
	pollInterval = 5 * time.Second
)

var errNoWait = errors.New("no wait can make room for another")

// waits holds one tenant's calls that wait for a result. NATS does not say when a caller has gone, so some of
// them are abandoned. When the table is full, the oldest expendable call is answered with the result so far.
type waits struct {
	limit int

	mu      sync.Mutex
	count   int
	watches map[string]*watch
	// expendable lists, oldest first, every waiter but the latest `run` of each execution.
	expendable list.List
}

// A watch follows one execution for all of its waiters. It begins before any of them reads the execution, so that
// no entry is missed.
type watch struct {
	id      string
	waiters map[*waiter]struct{}
	run     *waiter
	latest  *pipeline.Execution
	stop    func()
}

// A waiter is one call.
type waiter struct {
	waits *waits
	watch *watch
	place *list.Element
	// changed is signalled when the watch has a newer entry, and removed is closed when the wait is over.
	changed, removed chan struct{}
}

// add begins a wait, which the caller must stop. isRun says that the call is a `run`.
func (all *waits) add(journal *pipeline.Journal, tenant, id string, isRun bool) (*waiter, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if watch := all.watches[id]; isRun && watch != nil && watch.run != nil {
		watch.run.place = all.expendable.PushBack(watch.run)
		watch.run = nil
	}
	if all.count == all.limit {
		oldest := all.expendable.Front()
		if oldest == nil {
			return nil, errNoWait
		}
		all.remove(oldest.Value.(*waiter))
	}
	watch, err := all.watchOf(journal, tenant, id)
	if err != nil {
		return nil, err
	}
	w := &waiter{waits: all, watch: watch, changed: make(chan struct{}, 1), removed: make(chan struct{})}
	watch.waiters[w] = struct{}{}
	all.count++
	if isRun {
		watch.run = w
	} else {
		w.place = all.expendable.PushBack(w)
	}
	return w, nil
}

func (all *waits) watchOf(journal *pipeline.Journal, tenant, id string) (*watch, error) {
	if known := all.watches[id]; known != nil {
		return known, nil
	}
	added := &watch{id: id, waiters: map[*waiter]struct{}{}}
	unsubscribe, err := journal.Watch("*", tenant, id, func(x *pipeline.Execution) { all.saw(added, x) })
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	added.stop = func() {
		cancel()
		unsubscribe()
	}
	go func() {
		for poll := time.Tick(pollInterval); ; {
			select {
			case <-poll:
			case <-ctx.Done():
				return
			}
			if x, err := journal.Head(ctx, tenant, id); err == nil { // After an error there is the next poll.
				all.saw(added, x)
			}
		}
	}()
	if all.watches == nil {
		all.watches = map[string]*watch{}
	}
	all.watches[id] = added
	return added, nil
}

// saw gives a watch an entry. It keeps a copy without the request, which can be large.
func (all *waits) saw(watch *watch, x *pipeline.Execution) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if watch.latest != nil && watch.latest.Seq >= x.Seq {
		return
	}
	watch.latest = &pipeline.Execution{Seq: x.Seq, Entry: &sluicev1.Entry{
		Tenant: x.Tenant, Step: x.Step, Attempt: x.Attempt, Turn: x.Turn, RequestDigest: x.RequestDigest, Result: x.Result,
	}}
	for w := range watch.waiters {
		select {
		case w.changed <- struct{}{}:
		default: // It has yet to read the last signal.
		}
	}
}

func (all *waits) remove(w *waiter) {
	watch := w.watch
	if _, waiting := watch.waiters[w]; !waiting {
		return
	}
	delete(watch.waiters, w)
	all.count--
	close(w.removed)
	if w.place != nil {
		all.expendable.Remove(w.place)
	} else {
		watch.run = nil
	}
	if len(watch.waiters) == 0 {
		watch.stop()
		delete(all.watches, watch.id)
	}
}

func (w *waiter) stop() {
	w.waits.mu.Lock()
	defer w.waits.mu.Unlock()
	w.waits.remove(w)
}

// saw passes on an entry that the caller has read or written.
func (w *waiter) saw(x *pipeline.Execution) { w.waits.saw(w.watch, x) }

// latest returns the newest entry known, or nil. Other waiters share it, so it must not be changed.
func (w *waiter) latest() *pipeline.Execution {
	w.waits.mu.Lock()
	defer w.waits.mu.Unlock()
	return w.watch.latest
}

// until returns when the newest entry is wanted, ctx ends, or the wait has made room for another.
func (w *waiter) until(ctx context.Context, wanted func(*pipeline.Execution) bool) {
	for !wanted(w.latest()) {
		select {
		case <-w.changed:
		case <-w.removed:
			return
		case <-ctx.Done():
			return
		}
	}
}

// wait gives up the call's share of memory, waits for an entry that is wanted, and returns the result so far.
// The waiter must have seen an entry.
func (f *Server) wait(ctx context.Context, c call, w *waiter, wanted func(*pipeline.Execution) bool) *sluicev1.Result {
	c.release()
	w.until(ctx, wanted)
	if !wanted(w.latest()) && f.open.Err() != nil {
		// The server's last runs have just ended, and the notice of that may still be on its way.
		last, cancel := context.WithTimeout(c, 2*time.Second)
		defer cancel()
		if x, err := f.Store.Journal.Head(last, c.tenant, w.watch.id); err == nil {
			w.saw(x)
		}
	}
	return f.result(c, w.latest())
}

// result returns a copy of the result so far, with the output of a run that is under way.
func (f *Server) result(c call, x *pipeline.Execution) *sluicev1.Result {
	f.Sessions.Saw(x)
	result := proto.CloneOf(x.Result)
	if result.Status == sluicev1.Status_STATUS_RUNNING {
		if err := f.Store.Events.FillOutput(c, c.tenant, x.Attempt, result); err != nil {
			result.Truncated = true
		}
	}
	return result
}
