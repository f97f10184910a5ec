package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/klauspost/compress/snappy"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
)

// A Search asks for records.
type Search struct {
	Filter
	// Forward asks for the first matches after record After. Otherwise the newest are given.
	Forward bool
	After   uint64
	Limit   int
}

// Found holds records as their lines of the log, oldest first. A user's name is in place of the pseudonym, unless
// it has been forgotten.
type Found struct {
	Records []json.RawMessage
	// After is where a forward search goes on from.
	After uint64
	// More reports that the limit, or the size of one reply, left matches out.
	More bool
}

// Search finds records.
func (l *Ledger) Search(ctx context.Context, search Search) (found Found, err error) {
	if err := l.Sync(ctx); err != nil {
		return Found{}, err
	}
	err = l.query(ctx, func(v view) (err error) {
		found, err = l.search(ctx, v, search)
		return err
	})
	return found, err
}

func (l *Ledger) search(ctx context.Context, v view, search Search) (Found, error) {
	var p plan
	err := v.Read(ctx, func(c *database.Conn) {
		p = l.planOf(c, search.Filter, term{field: fieldActor, value: search.Actor},
			term{field: fieldOutcome, value: search.Outcome}, term{field: fieldKind, value: search.Kind})
	})
	if err != nil {
		return Found{}, err
	}
	within, order := bounds{since: search.Since, until: search.Until}, newestFirst
	if search.Forward {
		within.after, order = search.After, oldestFirst
	}
	found := Found{Records: []json.RawMessage{}, After: v.head.seq}
	var lines block
	size := 0
	err = v.walk(ctx, within, order, func(c *database.Conn, s stretch) bool {
		for seq := range p.find(c, s).each(order) {
			line := lines.show(c, seq, &search.Filter)
			if line == nil {
				continue
			}
			size += len(line)
			if count := len(found.Records); count > 0 && (count >= search.Limit || size > 2*maxPage) {
				found.More = true
				if search.Forward {
					found.After = seq - 1
				}
				return false
			}
			found.Records = append(found.Records, line)
		}
		return true
	})
	if !search.Forward {
		slices.Reverse(found.Records)
	}
	return found, err
}

// A block holds the lines that were last read from the index.
type block struct {
	first uint64
	lines [][]byte
}

// show returns a record's line with its user's name, or nil if the record is gone or outside a filter's period.
func (b *block) show(c *database.Conn, seq uint64, filter *Filter) []byte {
	if !b.has(seq) {
		b.read(c, seq)
	}
	if !b.has(seq) {
		return nil
	}
	line := bytes.Clone(b.lines[seq-b.first])
	var record Record
	if err := unmarshal(line, &record); err != nil {
		c.Fail(fmt.Errorf("%w: record %d: %w", database.ErrDamaged, seq, err))
	}
	switch {
	case !filter.covers(record.Time):
		return nil
	case record.Pseudonym == "":
		return line
	}
	return reveal(line, readPerson(c, userKey{record.Tenant, record.Pseudonym}))
}

func (b *block) has(seq uint64) bool { return seq >= b.first && seq-b.first < uint64(len(b.lines)) }

func (b *block) read(c *database.Conn, seq uint64) {
	for row := range c.Rows(`SELECT first, compressed FROM lines WHERE first <= ? ORDER BY first DESC LIMIT 1`, seq) {
		text, err := snappy.Decode(nil, row.ColumnRawBlob(1))
		if err != nil {
			c.Fail(fmt.Errorf("%w: record %d: %w", database.ErrDamaged, seq, err))
		}
		b.first, b.lines = number(row, 0), bytes.Split(text, []byte("\n"))
	}
}
