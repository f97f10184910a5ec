package audit

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// linger is how long a record waits for more records, so that many share one synced write.
	linger = 250 * time.Millisecond
	// fullPage is the number of waiting records at which a page is written at once.
	fullPage = 400
)

// A Ledger writes and indexes the audit log. Any number may run at once: a page is appended by compare-and-swap,
// so each record is written exactly once.
type Ledger struct {
	*Index
	store          *store.Store
	pages, journal *store.Stream
	key            ed25519.PrivateKey
	mask           Mask
	log            *slog.Logger
	hurry          chan struct{}
	stop           context.CancelFunc
	running        sync.WaitGroup
}

// Open starts a ledger. It reads the existing log in the background; [Ledger.Sync] waits for that.
func Open(ctx context.Context, s *store.Store, key ed25519.PrivateKey, mask Mask, log *slog.Logger) (*Ledger, error) {
	aliasKey, err := s.FingerprintKey(ctx)
	if err != nil {
		return nil, err
	}
	l := &Ledger{
		Index: newIndex(aliasKey), store: s, pages: s.Stream(store.AuditStream), journal: s.Stream(pipeline.JournalStream),
		key: key, mask: mask, log: log, hurry: make(chan struct{}, 1),
	}
	from := uint64(1)
	if last, err := l.pages.Last(ctx, store.AuditSubject); err == nil {
		records, _, err := parsePage(last.Data)
		if err != nil {
			return nil, fmt.Errorf("the last page of the audit log: %w", err)
		}
		from = records[len(records)-1].Journal + 1
	} else if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	records := make(chan Record, fullPage)
	err = errors.Join(
		l.follow(life, l.pages, 1, l.indexPage),
		l.follow(life, l.journal, from, func(msg *jetstream.RawStreamMsg) {
			select {
			case records <- l.record(msg):
			case <-life.Done():
			}
		}),
	)
	if err != nil {
		stop()
		return nil, err
	}
	l.running.Go(func() { l.write(life, records) })
	return l, nil
}

// Close writes what is pending, if it can, and stops. The rest is written at the next start.
func (l *Ledger) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = l.Sync(ctx)
	l.stop()
	l.running.Wait()
}

// Sync returns once the log and its index cover all that is in the journal now.
func (l *Ledger) Sync(ctx context.Context) error {
	state, err := l.journal.State(ctx)
	for err == nil {
		head, changed := l.position()
		if head.journal >= state.LastSeq {
			break
		}
		select {
		case l.hurry <- struct{}{}:
		default:
		}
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

// Key returns the public key under which this ledger signs.
func (l *Ledger) Key() string { return signing.Public(l.key) }

func (l *Ledger) record(msg *jetstream.RawStreamMsg) Record {
	record := Record{Kind: "unreadable"}
	if note := new(sluicev1.Note); strings.HasPrefix(msg.Subject, pipeline.NoteSubject("")) {
		if proto.Unmarshal(msg.Data, note) == nil {
			record = fromNote(note, l.mask)
			if note.Kind == KindForget {
				record.Details = note.Details
			}
		}
	} else if x, err := pipeline.Decode(msg.Data, msg.Sequence, msg.Time); err == nil {
		record = fromEntry(x, l.mask)
		if l.mask(record.User) != record.User {
			record.User = l.aliases.of(record.User)
		}
	}
	record.Time, record.Journal = msg.Time.UTC(), msg.Sequence
	return record
}

// write gathers records and appends them as pages.
func (l *Ledger) write(ctx context.Context, records <-chan Record) {
	var pending []Record
	for ctx.Err() == nil {
		pending = l.gather(ctx, pending, records)
		head, changed := l.position()
		pending = slices.DeleteFunc(pending, func(record Record) bool { return record.Journal <= head.journal })
		if len(pending) == 0 {
			continue
		}
		page, err := makePage(pending, head.seq, head.hash, l.key)
		if err == nil {
			_, err = l.store.JS.Publish(ctx, store.AuditSubject, page, jetstream.WithExpectLastSequence(head.page))
		}
		if err != nil && !store.IsConflict(err) && ctx.Err() == nil {
			l.log.Error("cannot write the audit log; its records wait in the journal", "error", err)
		}
		select { // Wait for the index to show which page was stored: this one, or another replica's.
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
		head, _ = l.position()
		pending = slices.DeleteFunc(pending, func(record Record) bool { return record.Journal <= head.journal })
	}
}

func (l *Ledger) gather(ctx context.Context, pending []Record, records <-chan Record) []Record {
	var due <-chan time.Time
	for len(pending) < fullPage {
		if len(pending) > 0 && due == nil {
			due = time.After(linger)
		}
		select {
		case record := <-records:
			pending = append(pending, record)
			continue
		case <-l.hurry:
			for len(records) > 0 {
				pending = append(pending, <-records)
			}
		case <-due:
		case <-ctx.Done():
		}
		break
	}
	return pending
}

func (l *Ledger) indexPage(msg *jetstream.RawStreamMsg) {
	records, hash, err := parsePage(msg.Data)
	if err != nil {
		l.log.Error("a page of the audit log is damaged, and an export will not verify", "page", msg.Sequence, "error", err)
	}
	l.add(msg.Sequence, records, hash)
}

// parsePage returns a page's records and the hash of the last.
func parsePage(page []byte) ([]Record, string, error) {
	lines := recordLines(page)
	if len(lines) == 0 {
		return nil, "", errors.New("it has no records")
	}
	records := make([]Record, len(lines))
	for i, line := range lines {
		if err := json.Unmarshal(line, &records[i]); err != nil {
			return nil, "", err
		}
	}
	return records, hashOf(lines[len(lines)-1]), nil
}

// Expire removes the pages from before a time. The newest always stays, to carry the chain on.
func (l *Ledger) Expire(ctx context.Context, before time.Time) error {
	page, err := l.pages.SeqAt(ctx, before)
	if err != nil {
		return err
	}
	head, _ := l.position()
	page = max(min(page, head.page), 1)
	l.forget(page)
	return l.pages.Purge(ctx, store.AuditSubject, page)
}
