package audit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/internal/store"
)

const (
	// commitEvery is how long a page waits for others to share its transaction, unless a query is waiting.
	commitEvery = time.Second
	// reserveWait is how long a query waits on a full disk, for the embedded server to give up some of its reserve.
	reserveWait = 5 * time.Second
	// fullBatch is the size of the pages at which they are committed at once.
	fullBatch = 3 << 20
)

// An index keeps the history of the log in a database, with a copy of the live state as of the same page. It holds
// nothing that cannot be had again: a file that is damaged, or was made from another log, is rebuilt.
type index struct {
	ledger *Ledger
	dir    string
	slot   *database.Slot
	// hurry says that a query is waiting, and damaged that one has found the file damaged.
	hurry   chan struct{}
	damaged chan damage

	mu      sync.Mutex
	current view
	// fault is why the latest attempt to bring the index up to date failed, and failures counts those attempts.
	fault    error
	failures int
	changed  chan struct{}
}

// A view is the database, with a position that it has reached.
type view struct {
	*database.DB
	head position
}

type damage struct {
	db  *database.DB
	err error
}

func newIndex(l *Ledger, dir string) *index {
	return &index{ledger: l, dir: dir, hurry: make(chan struct{}, 1), damaged: make(chan damage), changed: make(chan struct{})}
}

func (x *index) publish(current view, fault error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.current, x.fault = current, fault
	if fault != nil {
		x.failures++
	}
	close(x.changed)
	x.changed = make(chan struct{})
}

func (x *index) view() view {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.current
}

// await returns the index once it has a page. It gives up if an attempt to get there fails.
func (x *index) await(ctx context.Context, page uint64) (view, error) {
	for before, began := -1, time.Now(); ; {
		x.mu.Lock()
		current, fault, failures, changed := x.current, x.fault, x.failures, x.changed
		x.mu.Unlock()
		switch {
		case current.DB != nil && current.head.page >= page:
			return current, nil
		case database.Full(fault) && time.Since(began) < reserveWait && ctx.Err() == nil:
			time.Sleep(reserveWait / 20)
		case errors.Is(fault, database.ErrClosed), fault != nil && before >= 0 && failures > before:
			return current, fmt.Errorf("the audit index cannot be brought up to date: %w", fault)
		}
		before = failures
		nudge(x.hurry)
		select {
		case <-changed:
		case <-ctx.Done():
			return view{}, fmt.Errorf("waiting for the audit index: %w", ctx.Err())
		}
	}
}

// query calls ask once the index has all that the live state has.
func (l *Ledger) query(ctx context.Context, ask func(view) error) error {
	head, _ := l.position()
	return l.index.ask(ctx, head.page, ask)
}

// ask calls ask once the index has a page. If that finds the file damaged, it is called again on the rebuilt one.
func (x *index) ask(ctx context.Context, page uint64, ask func(view) error) (err error) {
	for range 3 {
		var current view
		if current, err = x.await(ctx, page); err != nil {
			return err
		}
		if err = ask(current); !errors.Is(err, database.ErrDamaged) && !errors.Is(err, database.ErrClosed) {
			return err
		}
		x.replace(ctx, damage{current.DB, err})
	}
	return fmt.Errorf("reading the audit index: %w", err)
}

// replace returns once a database is no longer in use.
func (x *index) replace(ctx context.Context, found damage) {
	for ctx.Err() == nil {
		x.mu.Lock()
		current, changed := x.current, x.changed
		x.mu.Unlock()
		if current.DB != found.db {
			return
		}
		select {
		case x.damaged <- found:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// savedState returns the live state as of a page or later. If the index cannot get that far it returns an earlier
// state, or an empty one.
func (x *index) savedState(ctx context.Context, page uint64) state {
	saved := newState()
	if x.dir == "" || page == 0 {
		return saved
	}
	read := func(v view) error { return v.Read(ctx, func(c *database.Conn) { saved = readState(c) }) }
	if x.ask(ctx, page, read) == nil {
		return saved
	}
	if current := x.view(); current.DB != nil && read(current) == nil {
		return saved
	}
	return newState()
}

// newestRun returns an execution if the index has it, and waits for nothing.
func (x *index) newestRun(ctx context.Context, key runKey) (run *Run) {
	current := x.view()
	if current.DB == nil || current.Peek(ctx, func(c *database.Conn) { run = readNewestRun(c, x.ledger.hashKey, key) }) != nil {
		return nil
	}
	return run
}

// run keeps the index up to date until ctx ends.
func (x *index) run(ctx context.Context) {
	const shortest, longest = 200 * time.Millisecond, 30 * time.Second
	defer x.close()
	if x.dir != "" {
		x.claim()
	} else {
		select {
		case <-x.hurry:
		case <-ctx.Done():
			return
		}
	}
	var complained time.Time
	for pause, rebuilt := shortest, false; ; {
		before := x.view().head.page
		err := x.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if x.view().head.page > before {
			pause, rebuilt = shortest, false
		}
		if errors.Is(err, database.ErrDamaged) {
			x.ledger.log.Warn("rebuilding the audit index from the log", "file", x.path(), "cause", err)
			err = errors.Join(err, x.discard())
			if !rebuilt {
				rebuilt = true
				continue
			}
		}
		if time.Since(complained) > time.Minute {
			complained = time.Now()
			x.ledger.log.Error("cannot write the audit index, so lists, searches and usage fail", "file", x.path(), "error", err)
		}
		x.publish(x.view(), err)
		sleep(ctx, shortest)
		select {
		case <-time.After(pause):
			pause = min(2*pause, longest)
		case <-x.hurry:
			nudge(x.hurry)
		case <-ctx.Done():
		}
	}
}

func (x *index) path() string {
	if x.slot == nil {
		return ""
	}
	return x.slot.Path
}

// claim finds a place for the file: in the index's folder, or else in a temporary one. With neither there is no
// file, and the index is in memory.
func (x *index) claim() {
	var err, temporaryErr error
	if x.slot, err = database.Claim(x.dir); err == nil {
		return
	}
	place := "a temporary folder"
	if x.slot, temporaryErr = database.ClaimTemporary(); temporaryErr != nil {
		place = "memory, where it has room for about 200,000 executions"
	}
	x.ledger.log.Warn("the audit index is rebuilt at each start, in "+place+": give --data a folder that can be written",
		"folder", x.dir, "error", errors.Join(err, temporaryErr))
}

func (x *index) discard() error {
	current := x.view()
	x.publish(view{}, nil)
	if current.DB != nil {
		current.Close()
	}
	if x.slot == nil {
		return nil
	}
	return database.Remove(x.slot.Path)
}

func (x *index) close() {
	current := x.view()
	x.publish(view{}, database.ErrClosed)
	if current.DB != nil {
		current.Close()
	}
	if x.slot != nil {
		x.slot.Release()
	}
}

// open opens the file, and checks that it was made from the log that is there now.
func (x *index) open(ctx context.Context) (view, error) {
	db, err := database.Open(x.path(), schema)
	if err != nil {
		return view{}, err
	}
	opened := view{DB: db}
	var key int64
	err = db.Read(ctx, func(c *database.Conn) { opened.head, key = readPosition(c), c.Int(`SELECT key FROM progress`) })
	if err == nil && opened.head.page > 0 {
		err = x.check(ctx, opened.head, key)
	}
	if err != nil {
		db.Close()
		return view{}, err
	}
	return opened, nil
}

// check compares the last record that the index has with the log's. Its hash covers every record before it.
func (x *index) check(ctx context.Context, head position, key int64) error {
	msg, err := x.ledger.pages.Next(ctx, store.AuditSubject, head.page)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if err == nil && msg.Sequence == head.page && key == x.ledger.hashKey.number() {
		if page, err := parsePage(msg); err == nil && page.hash == head.hash {
			return nil
		}
	}
	return fmt.Errorf("%w: the audit log does not have its last record, %d", database.ErrDamaged, head.seq)
}

// follow adds pages to the index until something fails.
func (x *index) follow(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	current := x.view()
	if current.DB == nil {
		if current, err = x.open(ctx); err != nil {
			return err
		}
		x.publish(current, nil)
	}
	stored, err := x.ledger.pages.State(ctx)
	if err != nil {
		return err
	}
	b, err := x.newBuilder(ctx, current.DB)
	if err != nil {
		return err
	}
	if stored.Msgs == 0 {
		b.head.page = max(b.head.page, stored.LastSeq)
	}
	x.publish(view{current.DB, b.head}, nil)
	if behind := stored.LastSeq - min(max(b.head.page+1, stored.FirstSeq), stored.LastSeq); behind > 1000 {
		x.ledger.log.Info("indexing the audit log", "pages", behind)
	}
	pages := make(chan *page, 8)
	err = x.ledger.follow(ctx, x.ledger.pages, b.head.page+1, pageBuffer, func(msg *jetstream.RawStreamMsg) {
		page, _ := parsePage(msg) // The live state reports a damaged page.
		select {
		case pages <- page:
		case <-ctx.Done():
		}
	})
	for err == nil {
		var batch []*page
		if batch, err = x.gather(ctx, pages, b, stored.LastSeq); err == nil {
			err = b.commit(ctx, batch)
		}
		if err == nil {
			x.publish(view{current.DB, b.head}, nil)
		}
	}
	return err
}

// gather returns the next pages to commit. A waiting query ends the batch as soon as it has the page that the live
// state is at.
func (x *index) gather(ctx context.Context, pages <-chan *page, b *builder, found uint64) (batch []*page, err error) {
	var due <-chan time.Time
	if b.expiring() {
		due = time.After(commitEvery / 10)
	}
	for size, wanted := 0, uint64(0); size < fullBatch; {
		select {
		case page := <-pages:
			batch, size = append(batch, page), size+page.size
			if due == nil {
				due = time.After(commitEvery)
			}
		case <-x.hurry:
			head, _ := x.ledger.position()
			wanted = max(head.page, found)
		case found := <-x.damaged:
			if found.db == b.db {
				return nil, fmt.Errorf("%w: %w", database.ErrDamaged, found.err)
			}
		case <-due:
			return batch, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if wanted > b.head.page && len(batch) > 0 && batch[len(batch)-1].number >= wanted {
			break
		}
	}
	return batch, nil
}
