package audit

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

// Options are what a ledger needs besides the store.
type Options struct {
	// Key signs the log.
	Key   ed25519.PrivateKey
	Masks Masks
	// Dir is the folder of the index, which several processes may share. If it is empty the index is in memory, and
	// is built only when a query needs it.
	Dir string
	Log *slog.Logger
}

// A Ledger writes and indexes the audit log. Any number may run at once: a page is appended by compare-and-swap,
// so each record is written exactly once.
type Ledger struct {
	*live
	index          *index
	people         *people
	store          *store.Store
	pages, journal *store.Stream
	// found is the last page that there was at the start. The live state is incomplete until it has read that.
	found   uint64
	key     ed25519.PrivateKey
	masks   Masks
	log     *slog.Logger
	hurry   chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open starts a ledger. It reads what its index lacks of the log in the background; [Ledger.Sync] waits for that.
func Open(ctx context.Context, s *store.Store, options Options) (*Ledger, error) {
	key, err := s.FingerprintKey(ctx)
	if err != nil {
		return nil, err
	}
	l := &Ledger{
		live: newLive(key), people: newPeople(s, key),
		store: s, pages: s.Stream(store.AuditStream), journal: s.Stream(pipeline.JournalStream),
		key: options.Key, masks: options.Masks, log: options.Log, hurry: make(chan struct{}, 1),
	}
	stored, err := l.pages.State(ctx)
	if err != nil {
		return nil, err
	}
	l.found = stored.LastSeq
	from, err := l.unaudited(ctx, stored)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	facts := make(chan *fact, fullPage)
	err = l.follow(life, l.journal, from, journalBuffer, func(msg *jetstream.RawStreamMsg) {
		select {
		case facts <- readFact(msg):
		case <-life.Done():
		}
	})
	if err != nil {
		stop()
		return nil, err
	}
	l.index = newIndex(l, options.Dir)
	l.running.Go(func() { l.index.run(life) })
	l.running.Go(func() { l.followLog(life, stored) })
	l.running.Go(func() { newWriter(l, facts).run(life) })
	return l, nil
}

// unaudited returns the first place in the journal that the log does not cover.
func (l *Ledger) unaudited(ctx context.Context, stored jetstream.StreamState) (uint64, error) {
	if stored.Msgs == 0 {
		return 1, nil
	}
	msg, err := l.pages.Last(ctx, store.AuditSubject)
	if err != nil {
		return 0, err
	}
	last, err := parsePage(msg)
	if err != nil {
		return 0, fmt.Errorf("the last page of the audit log: %w", err)
	}
	return last.records[len(last.records)-1].Journal + 1, nil
}

// Close writes what is pending, if it can, and stops. The rest is written at the next start.
func (l *Ledger) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = l.Sync(ctx)
	l.stop()
	l.running.Wait()
}

// Sync returns once the log and the live state cover all that is in the journal now. A query that follows it
// covers as much.
func (l *Ledger) Sync(ctx context.Context) error {
	state, err := l.journal.State(ctx)
	for err == nil {
		head, changed := l.position()
		if head.journal >= state.LastSeq && head.page >= l.found {
			break
		}
		nudge(l.hurry)
		select {
		case <-changed:
		case <-time.After(5 * time.Millisecond):
		case <-ctx.Done():
			err = fmt.Errorf("waiting for the audit log: %w", ctx.Err())
		}
	}
	return err
}

// Audited returns the journal's sequence number up to which the log is written.
func (l *Ledger) Audited() uint64 {
	head, _ := l.position()
	return head.journal
}

// Unindexed counts the records of the log that the index does not have yet.
func (l *Ledger) Unindexed() uint64 {
	head, _ := l.position()
	return head.seq - min(l.index.view().head.seq, head.seq)
}

// Key returns the public key under which this ledger signs.
func (l *Ledger) Key() string { return signing.Public(l.key) }

// persist calls try until it succeeds, and reports false if ctx ended first.
func (l *Ledger) persist(ctx context.Context, complaint string, try func() error) bool {
	for ctx.Err() == nil {
		err := try()
		if err == nil {
			return true
		}
		if ctx.Err() == nil {
			l.log.Error(complaint+"; trying again", "error", err)
		}
		sleep(ctx, time.Second)
	}
	return false
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func nudge(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
