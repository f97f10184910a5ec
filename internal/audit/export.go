package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/internal/store"
)

// An Export asks for the next part of the log as JSON Lines. The first call sets
// only Since and Until; each reply holds the call that follows it.
type Export struct {
	Since time.Time
	Until time.Time
	// First, Page and End are the pages that begin the export, come next, and follow it.
	First uint64
	Page  uint64
	End   uint64
	// From is the first record, which is needed if retention removes its page before the export ends.
	From uint64
}

// Exported is one part of an export. Next is nil after the closing checkpoint.
type Exported struct {
	Lines []byte
	Next  *Export
}

// ErrNothingToExport means that no page falls within the period.
var ErrNothingToExport = errors.New("the audit log has no records in that period")

// Export returns whole pages, so the period is widened to their bounds. A page is followed by a checkpoint with the
// names of its users, for those who have not been forgotten.
func (l *Ledger) Export(ctx context.Context, export Export) (part Exported, err error) {
	if export.End == 0 {
		if export.First, export.End, err = l.pagesOf(ctx, export.Since, export.Until); err != nil {
			return Exported{}, err
		}
		export.Page = export.First
	}
	if export.Page >= export.End {
		return Exported{}, ErrNothingToExport
	}
	var last Checkpoint
	named := map[string]bool{}
	for ; export.Page < export.End; export.Page++ {
		if len(part.Lines) > maxPage/2 {
			part.Next = &export
			return part, nil
		}
		msg, err := l.pages.Next(ctx, store.AuditSubject, export.Page)
		if err != nil {
			return Exported{}, err
		}
		page, err := parsePage(msg)
		if err != nil || page.number != export.Page {
			return Exported{}, fmt.Errorf("page %d of the audit log is gone or damaged", export.Page)
		}
		if export.Page == export.First {
			export.From = page.records[0].Seq
		}
		last = Checkpoint{Seq: page.records[len(page.records)-1].Seq, Hash: page.hash}
		part.Lines = append(part.Lines, msg.Data...)
		users, err := l.usersOf(ctx, page, named)
		if err != nil {
			return Exported{}, err
		}
		if len(users) > 0 {
			part.Lines = append(part.Lines, Checkpoint{Seq: last.Seq, Hash: last.Hash, Users: users}.line(l.key)...)
		}
	}
	if last.From, last.Start, err = l.startOf(ctx, export); err != nil {
		return Exported{}, err
	}
	part.Lines = append(part.Lines, last.line(l.key)...)
	return part, nil
}

// usersOf returns the names behind those of a page's pseudonyms that are not in named, and adds them to it.
func (l *Ledger) usersOf(ctx context.Context, page *page, named map[string]bool) (map[string]string, error) {
	wanted := map[string]bool{}
	for i := range page.records {
		if pseudonym := page.records[i].Pseudonym; pseudonym != "" && !named[pseudonym] {
			wanted[pseudonym], named[pseudonym] = true, true
		}
	}
	users, err := lookUp(wanted, func(pseudonym string) (string, error) { return l.people.name(ctx, pseudonym) })
	maps.DeleteFunc(users, func(_, name string) bool { return name == "" })
	return users, err
}

// startOf returns an export's first record, and why the export has none before it.
func (l *Ledger) startOf(ctx context.Context, export Export) (uint64, Start, error) {
	if err := l.Sync(ctx); err != nil { // Another process may just have applied retention.
		return 0, "", err
	}
	head, _ := l.position()
	stored, err := l.pages.State(ctx)
	if err != nil {
		return 0, "", err
	}
	first, err := l.firstRecord(ctx, export.First)
	switch {
	case err != nil:
		return 0, "", err
	case first.page != export.First && (export.From == 0 || export.From > head.expired):
		return 0, "", fmt.Errorf("page %d of the audit log is gone or damaged", export.First)
	case first.page != export.First && export.From == 1, first.page == 1:
		return 1, "", nil
	case first.page != export.First:
		return export.From, StartRetention, nil
	case first.page > stored.FirstSeq:
		return first.Seq, StartPeriod, nil
	case first.Seq > 1 && first.Seq-1 <= head.expired:
		return first.Seq, StartRetention, nil
	case first.Format == 0:
		return first.Seq, StartUnrecorded, nil
	}
	return first.Seq, StartMissing, nil
}

// pagesOf returns the first page of a period, and the one after its last.
func (l *Ledger) pagesOf(ctx context.Context, since, until time.Time) (first, end uint64, err error) {
	if err := l.Sync(ctx); err != nil {
		return 0, 0, err
	}
	stored, err := l.pages.State(ctx)
	if err != nil || stored.Msgs == 0 {
		return 0, 0, err
	}
	if since.IsZero() && until.IsZero() { // The whole log can be exported even if the index cannot be written.
		return stored.FirstSeq, stored.LastSeq + 1, nil
	}
	err = l.query(ctx, func(v view) error {
		first, end = 0, 0
		return v.walk(ctx, bounds{since: since, until: until}, oldestFirst, func(c *database.Conn, s stretch) bool {
			const pageOf = `SELECT page FROM blocks WHERE first <= ? ORDER BY first DESC LIMIT 1`
			if first == 0 {
				first = max(uint64(c.Int(pageOf, s.first)), stored.FirstSeq)
			}
			end = uint64(c.Int(pageOf, s.last)) + 1
			return true
		})
	})
	return first, end, err
}
