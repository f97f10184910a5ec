package audit

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Filter selects what matches every field that is set.
type Filter struct {
	Tenant string
	ID     string
	Caller string
	// User is a name or a pseudonym.
	User    string
	Session string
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
	// WithOutput leaves out the runs that were purged, or never had a back end.
	WithOutput bool
}

func is(want, got string) bool { return want == "" || want == got }

func (f *Filter) covers(at time.Time) bool {
	return !at.Before(f.Since) && (f.Until.IsZero() || at.Before(f.Until))
}

// allows checks a run's present state, which its terms do not settle: it has those of every back end that it was
// tried on.
func (f *Filter) allows(run *Run) bool {
	return is(f.Tenant, run.Tenant) && is(f.Backend, run.Backend) && is(f.Outcome, run.Status) &&
		(run.Step != pipeline.StepDone || !run.Since.Before(f.EndedSince)) && (!f.WithOutput || (!run.Purged && run.Backend != ""))
}

// A plan is the terms that a record must have: one from each list. The lists that are likely to be rarest come
// first.
type plan [][]int64

// planOf returns the terms of a filter, with more that apply only to records or only to runs.
func (l *Ledger) planOf(c *database.Conn, f Filter, more ...term) (p plan) {
	const mostLabels = 1000
	if len(f.Labels) > mostLabels { // No request may have so many, and each would be looked up.
		return plan{nil}
	}
	need := func(terms ...term) {
		for _, t := range terms {
			if t.value != "" {
				p = append(p, []int64{l.hashKey.term(t)})
			}
		}
	}
	need(term{field: fieldID, value: f.ID}, term{field: fieldSession, value: f.Session})
	if f.User != "" {
		var either []int64
		for tenant, people := range l.peopleNamed(c, f.Tenant, f.User) {
			for _, who := range people {
				either = append(either, l.hashKey.term(term{fieldPerson, tenant, who.pseudonym}))
			}
		}
		p = append(p, either)
	}
	for name, value := range f.Labels {
		either := []int64{l.hashKey.term(term{fieldLabel, name, value})}
		for _, people := range l.peopleNamed(c, f.Tenant, value) { // A label that is its user's name holds the pseudonym.
			for _, who := range people {
				either = append(either, l.hashKey.term(term{fieldLabel, name, who.pseudonym}))
			}
		}
		p = append(p, either)
	}
	need(term{field: fieldTenant, value: f.Tenant})
	need(more...)
	need(term{field: fieldCaller, value: f.Caller}, term{field: fieldBackend, value: f.Backend})
	return p
}

// find returns the records of a stretch that have the plan's terms.
func (p plan) find(c *database.Conn, s stretch) marks {
	if len(p) == 0 {
		return s.all()
	}
	found := readMarks(c, s, p[0])
	for _, terms := range p[1:] {
		found.narrow(c, terms)
	}
	return found
}

// bounds limits a walk of the index. A field that is zero sets no limit.
type bounds struct {
	since, until time.Time
	// after is a seq, and before a sequence number of the journal.
	after, before uint64
	// These let a walk pass over the runs that ended outside them.
	endedSince, endedUntil time.Time
}

// walk calls visit with each stretch that may hold something within the bounds, until it returns false. A long walk
// takes turns with others, so it has several transactions.
func (v view) walk(ctx context.Context, b bounds, order order, visit func(*database.Conn, stretch) bool) error {
	const turn = 5 * time.Millisecond
	since, until, before := nanos(b.since), nanos(b.until), min(b.before, math.MaxInt64)
	if until == 0 {
		until = math.MaxInt64
	}
	if before == 0 {
		before = math.MaxInt64
	}
	type epoch struct {
		stretch
		whole bool
	}
	var epochs []epoch
	err := v.Read(ctx, func(c *database.Conn) {
		const query = `SELECT epoch, earliest >= ?1 AND latest < ?2 AND last_journal < ?3 FROM epochs
			WHERE latest >= ?1 AND earliest < ?2 AND first_journal < ?3
			AND (touched >= ?4 OR epoch >= (SELECT min(seq) >> ?5 FROM runs WHERE step != 'done')) ORDER BY epoch`
		for row := range c.Rows(query, since, until, before, nanos(b.endedSince), epochBits) {
			epochs = append(epochs, epoch{wholeEpoch(number(row, 0)), row.ColumnBool(1)})
		}
	})
	if order == newestFirst {
		slices.Reverse(epochs)
	}
	more := b.after < v.head.seq
	visitNext := func(c *database.Conn) {
		const query = `SELECT min(first), max(last) FROM blocks
			WHERE first BETWEEN ? AND ? AND latest >= ? AND earliest < ? AND journal < ?`
		s := epochs[0].stretch
		if !epochs[0].whole && s.last > b.after {
			for row := range c.Rows(query, s.first, s.last, since, until, before) {
				s = stretch{number(row, 0), number(row, 1)}
			}
		}
		s = stretch{max(s.first, b.after+1, v.head.expired+1), min(s.last, v.head.seq)}
		more = s.first > s.last || visit(c, s)
		epochs = epochs[1:]
	}
	for more && err == nil && len(epochs) > 0 {
		err = v.Read(ctx, func(c *database.Conn) {
			for began := time.Now(); more && len(epochs) > 0 && time.Since(began) < turn; {
				visitNext(c)
			}
		})
	}
	return err
}

// eachRun calls visit with the runs within some bounds that match a filter but for its period, newest first, until
// it returns false.
func (l *Ledger) eachRun(ctx context.Context, v view, f Filter, b bounds, visit func(*Run) bool) error {
	status := term{field: fieldEnded, value: f.Outcome}
	var p plan
	if err := v.Read(ctx, func(c *database.Conn) { p = l.planOf(c, f, status) }); err != nil {
		return err
	}
	if len(p) > 0 {
		p = append(p, []int64{l.hashKey.term(term{field: fieldKind, value: KindAccepted})})
	}
	offer := func(run *Run) bool { return run == nil || !f.allows(run) || visit(run) }
	return v.walk(ctx, b, newestFirst, func(c *database.Conn, s stretch) bool {
		if len(p) > 0 {
			for seq := range p.find(c, s).each(newestFirst) {
				if !offer(readRun(c, seq)) {
					return false
				}
			}
			return true
		}
		const query = selectRuns + ` WHERE seq BETWEEN ?1 AND ?2
			AND (since >= ?3 OR step != 'done') AND (since < ?4 OR ?4 = 0) AND NOT (?5 AND (purged OR backend = '')) ORDER BY seq DESC`
		for row := range c.Rows(query, s.first, s.last, nanos(b.endedSince), nanos(b.endedUntil), f.WithOutput) {
			if !offer(scanRun(c, row)) {
				return false
			}
		}
		return true
	})
}

// unfinishedStatuses are those of an execution that has no final result.
var unfinishedStatuses = []string{
	sluicev1.Status_STATUS_ACCEPTED.Name(), sluicev1.Status_STATUS_HELD.Name(), sluicev1.Status_STATUS_RUNNING.Name(),
}

// Runs returns up to limit executions, newest first, that come before a sequence number of the journal. With zero
// it starts from the newest. The filter's period applies to when they were accepted.
//
// Asking for an unfinished status, or for the id of an open execution, works even if the index cannot be written.
func (l *Ledger) Runs(ctx context.Context, filter Filter, before uint64, limit int) (runs []Run, err error) {
	collect := func(run *Run) bool {
		if len(runs) < limit && (before == 0 || run.Journal < before) && filter.covers(run.Accepted) {
			runs = append(runs, run.revealed())
		}
		return len(runs) < limit
	}
	if slices.Contains(unfinishedStatuses, filter.Outcome) {
		l.eachOpenRun(filter, collect)
		return runs, nil
	}
	within := bounds{since: filter.Since, until: filter.Until, before: before, endedSince: filter.EndedSince}
	err = l.query(ctx, func(v view) error {
		runs = nil
		return l.eachRun(ctx, v, filter, within, collect)
	})
	if err != nil && filter.ID != "" && ctx.Err() == nil {
		runs = nil
		l.eachOpenRun(filter, collect)
		if len(runs) > 0 {
			return runs, nil
		}
	}
	return runs, err
}

// eachOpenRun is [Ledger.eachRun] for the live state.
func (l *Ledger) eachOpenRun(f Filter, visit func(*Run) bool) {
	alias := l.hashKey.alias(f.User)
	open := l.unfinished(f.Tenant)
	slices.SortFunc(open, func(a, b Run) int { return cmp.Compare(b.seq, a.seq) })
	for _, run := range open {
		matches := f.allows(&run) && is(f.ID, run.ID) && is(f.Caller, run.Caller) && is(f.Session, run.Session) &&
			(is(alias, run.person.alias) || f.User == run.person.pseudonym) && run.hasLabels(f.Labels)
		if matches && !visit(&run) {
			return
		}
	}
}
