package audit

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// KindExpiry is the record that retention removed the oldest records.
const KindExpiry = "expiry"

const retentionActor = "retention"

// Expire removes the pages from before a time, once the log has a record of that. The newest always stays, to
// carry the chain on. A user whose last record goes is forgotten.
func (l *Ledger) Expire(ctx context.Context, before time.Time) error {
	keep, err := l.pages.SeqAt(ctx, before)
	if err != nil {
		return err
	}
	head, _ := l.position()
	keep = min(keep, head.page)
	oldest, err := l.firstRecord(ctx, 1)
	if errors.Is(err, store.ErrNotFound) || (err == nil && oldest.page >= keep) {
		return nil
	}
	if err != nil {
		return err
	}
	kept, err := l.firstRecord(ctx, keep)
	if err != nil {
		return err
	}
	// A fault of the index must not stop retention, which may be what frees its disk.
	fault := l.forgetAbsent(ctx, kept.Seq)
	if kept.Seq-1 > head.expired {
		err := l.store.Journal.Note(ctx, &sluicev1.Note{Kind: KindExpiry, Actor: retentionActor, Details: map[string]string{
			"first":  strconv.FormatUint(oldest.Seq, 10),
			"last":   strconv.FormatUint(kept.Seq-1, 10),
			"hash":   kept.Prev,
			"before": before.UTC().Format(time.RFC3339),
		}})
		if err == nil {
			err = l.Sync(ctx)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(fault, l.pages.Purge(ctx, store.AuditSubject, kept.page))
}

// A pageStart is the first record of a page.
type pageStart struct {
	Record
	page uint64
}

// firstRecord returns the start of the first readable page at or after a number.
func (l *Ledger) firstRecord(ctx context.Context, number uint64) (pageStart, error) {
	for {
		msg, err := l.pages.Next(ctx, store.AuditSubject, number)
		if err != nil {
			return pageStart{}, err
		}
		if page, err := parsePage(msg); err == nil {
			return pageStart{page.records[0], page.number}, nil
		}
		number = msg.Sequence + 1
	}
}

// forgetAbsent forgets the users who have no record from a seq on.
func (l *Ledger) forgetAbsent(ctx context.Context, seq uint64) error {
	const batch = 500
	for {
		absent := map[string][]person{}
		err := l.query(ctx, func(v view) error {
			return v.Read(ctx, func(c *database.Conn) {
				absent = readPeople(c, selectPeople+` WHERE last < ? AND alias != '' LIMIT ?`, seq, batch)
			})
		})
		if err != nil || len(absent) == 0 {
			return err
		}
		for tenant, known := range absent {
			if err := l.forget(ctx, tenant, known, retentionActor); err != nil {
				return err
			}
		}
	}
}
