package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

// A Filter selects what matches every field that is set.
type Filter struct {
	Tenant  string
	ID      string
	Caller  string
	User    string
	Labels  map[string]string
	Backend string
	// Outcome is a run's status, or a record's outcome.
	Outcome string
	Since   time.Time
	Until   time.Time
	// Kind and Actor apply to records only.
	Kind  string
	Actor string
	// EndedSince leaves out the runs that ended before it.
	EndedSince time.Time

	// alias is the other name under which User can be recorded.
	alias string
}

func is(want, got string) bool { return want == "" || want == got }

func (f *Filter) matches(run *Run, outcome string, at time.Time) bool {
	if !is(f.Tenant, run.Tenant) || !is(f.ID, run.ID) || !is(f.Caller, run.Caller) || (!is(f.User, run.User) && f.alias != run.User) ||
		!is(f.Backend, run.Backend) || !is(f.Outcome, outcome) || at.Before(f.Since) || (!f.Until.IsZero() && !at.Before(f.Until)) {
		return false
	}
	if run.Step == pipeline.StepDone && run.Since.Before(f.EndedSince) {
		return false
	}
	for key, want := range f.Labels {
		if got, ok := run.Labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// Runs returns up to limit executions, newest first, that come before a sequence number of the journal. With zero
// it starts from the newest.
func (x *Index) Runs(filter Filter, before uint64, limit int) (runs []Run) {
	filter.alias = x.aliases.of(filter.User)
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, run := range slices.Backward(x.runs) {
		if len(runs) == limit {
			break
		}
		if (before == 0 || run.Journal < before) && filter.matches(run, run.Status, run.Accepted) {
			runs = append(runs, *run)
		}
	}
	return runs
}

// A Search asks for records.
type Search struct {
	Filter
	// Forward asks for the first matches after record After. Otherwise the newest are given.
	Forward bool
	After   uint64
	Limit   int
}

// Found holds records as their exact lines, oldest first.
type Found struct {
	Records []json.RawMessage
	// After is where a forward search goes on from.
	After uint64
	// More reports that the limit, or the size of one reply, left matches out.
	More bool
}

// Search finds records.
func (l *Ledger) Search(ctx context.Context, search Search) (Found, error) {
	if err := l.Sync(ctx); err != nil {
		return Found{}, err
	}
	rows, found := l.match(search)
	var lines [][]byte
	var page, first uint64
	size := 0
	for _, r := range rows {
		if r.page != page {
			msg, err := l.pages.Next(ctx, store.AuditSubject, r.page)
			if err != nil {
				return Found{}, err
			}
			lines, page = recordLines(msg.Data), r.page
			first = seqOf(lines[0])
		}
		if r.seq < first { // The page has just expired.
			continue
		}
		line := lines[r.seq-first]
		size += len(line)
		if size > 2*maxPage && len(found.Records) > 0 {
			found.More = true
			if search.Forward {
				found.After = r.seq - 1
			}
			break
		}
		found.Records = append(found.Records, line)
	}
	if !search.Forward {
		slices.Reverse(found.Records)
	}
	return found, nil
}

func seqOf(line []byte) uint64 {
	var record struct{ Seq uint64 }
	_ = json.Unmarshal(line, &record) // An indexed page has been parsed before.
	return record.Seq
}

func (x *Index) match(search Search) (matches []row, found Found) {
	search.alias = x.aliases.of(search.User)
	x.mu.RLock()
	defer x.mu.RUnlock()
	found = Found{Records: []json.RawMessage{}, After: x.head.seq}
	rows := slices.Backward(x.rows)
	if search.Forward {
		start, _ := slices.BinarySearchFunc(x.rows, search.After+1, func(r row, seq uint64) int { return int(int64(r.seq - seq)) })
		rows = slices.All(x.rows[start:])
	}
	for _, r := range rows {
		if !is(search.Kind, r.kind.Value()) || !is(search.Actor, r.actor.Value()) ||
			!search.matches(r.run, r.outcome.Value(), time.Unix(0, r.time)) {
			continue
		}
		if len(matches) >= max(search.Limit, 1) {
			found.More = true
			if search.Forward {
				found.After = r.seq - 1
			}
			break
		}
		matches = append(matches, r)
	}
	return matches, found
}

// An Export asks for the next part of the log as JSON Lines. The first call sets
// only Since and Until; each reply holds the call that follows it.
type Export struct {
	Since time.Time
	Until time.Time
	// First, Page and End are the pages that begin the export, come next, and follow it.
	First uint64
	Page  uint64
	End   uint64
}

// Exported is one part of an export. Next is nil after the closing checkpoint.
type Exported struct {
	Lines []byte
	Next  *Export
}

// ErrNothingToExport means that no page falls within the period.
var ErrNothingToExport = errors.New("the audit log has no records in that period")

// Export returns whole pages, so the period is widened to their bounds.
func (l *Ledger) Export(ctx context.Context, export Export) (Exported, error) {
	if export.End == 0 {
		if err := l.Sync(ctx); err != nil {
			return Exported{}, err
		}
		export.First, export.End = l.pagesOf(Filter{Since: export.Since, Until: export.Until})
		export.Page = export.First
	}
	if export.Page >= export.End {
		return Exported{}, ErrNothingToExport
	}
	var part Exported
	for ; export.Page < export.End; export.Page++ {
		if len(part.Lines) > maxPage/2 {
			part.Next = &export
			return part, nil
		}
		page, err := l.page(ctx, export.Page)
		if err != nil {
			return Exported{}, err
		}
		part.Lines = append(part.Lines, page...)
	}
	first, err := l.page(ctx, export.First)
	if err != nil {
		return Exported{}, err
	}
	lines := recordLines(part.Lines)
	last := lines[len(lines)-1]
	part.Lines = append(part.Lines, Checkpoint{Seq: seqOf(last), Hash: hashOf(last), From: seqOf(recordLines(first)[0])}.line(l.key)...)
	return part, nil
}

func (l *Ledger) page(ctx context.Context, page uint64) ([]byte, error) {
	msg, err := l.pages.Next(ctx, store.AuditSubject, page)
	if err != nil {
		return nil, err
	}
	if msg.Sequence != page || len(recordLines(msg.Data)) == 0 {
		return nil, fmt.Errorf("page %d of the audit log is gone or damaged", page)
	}
	return msg.Data, nil
}

func (x *Index) pagesOf(period Filter) (first, end uint64) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, r := range x.rows {
		if period.matches(r.run, "", time.Unix(0, r.time)) {
			end = r.page + 1
			if first == 0 {
				first = r.page
			}
		}
	}
	return first, end
}
