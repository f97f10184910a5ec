package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/snappy"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/pipeline"
)

// A builder writes pages into the index. After an error it is out of step with the file, and must be replaced.
type builder struct {
	*index
	db   *database.DB
	head position
	open openRuns
	// removed is the record up to which the expired ones have left the index.
	removed uint64
}

func (x *index) newBuilder(ctx context.Context, db *database.DB) (*builder, error) {
	b := &builder{index: x, db: db}
	var first uint64
	err := db.Read(ctx, func(c *database.Conn) {
		b.head, b.open = readPosition(c), readOpenRuns(c)
		first = uint64(c.Int(`SELECT min(first) FROM blocks`))
	})
	if err != nil {
		return nil, err
	}
	b.removed = max(first, 1) - 1
	if b.head.page == 0 {
		return b, nil
	}
	// The last process may have died just after it forgot a user.
	return b, db.Flush(ctx)
}

// expiring reports whether the index still has records that have expired.
func (b *builder) expiring() bool { return b.removed < b.head.expired }

// commit adds pages in one transaction, which also removes some of what has expired.
func (b *builder) commit(ctx context.Context, pages []*page) error {
	if err := b.identify(ctx, pages); err != nil {
		return err
	}
	var forgot bool
	err := b.db.Write(ctx, func(c *database.Conn) {
		t := newTransaction(c, b)
		for _, page := range pages {
			for i := range page.records {
				t.add(page, i)
			}
			t.writeLines(page)
			b.head.pass(page)
		}
		t.flush()
		forgot = t.forgot
		b.expire(c)
		c.Do(`UPDATE progress SET page = ?, seq = ?, journal = ?, hash = ?, expired = ?, key = ?`,
			b.head.page, b.head.seq, b.head.journal, b.head.hash, b.head.expired, b.ledger.hashKey.number())
	})
	if err != nil || !forgot {
		return err
	}
	if b.slot != nil { // The file of a replica that has stopped would keep the name.
		err = b.slot.RemoveUnclaimed()
	}
	return errors.Join(err, b.db.Flush(ctx))
}

// identify looks up the names of the users whom the index does not know yet.
func (b *builder) identify(ctx context.Context, pages []*page) error {
	known := map[string]bool{}
	err := b.db.Read(ctx, func(c *database.Conn) {
		for _, page := range pages {
			for i := range page.records {
				pseudonym := page.records[i].Pseudonym
				if _, asked := known[pseudonym]; !asked && pseudonym != "" {
					known[pseudonym] = c.Int(`SELECT 1 FROM people WHERE pseudonym = ?`, pseudonym) == 1
				}
			}
		}
	})
	for i := 0; i < len(pages) && err == nil; i++ {
		err = b.ledger.people.identify(ctx, pages[i], known)
	}
	return err
}

// expire removes up to one epoch of expired records, so that no transaction is large.
func (b *builder) expire(c *database.Conn) {
	if !b.expiring() {
		return
	}
	first := uint64(c.Int(`SELECT min(first) FROM blocks`))
	b.removed = min(b.head.expired, wholeEpoch(first>>epochBits).last)
	c.Do(`DELETE FROM blocks WHERE first <= ?`, b.removed)
	c.Do(`DELETE FROM lines WHERE first <= ?`, b.removed)
	subtractRuns(c, b.removed)
	c.Do(`DELETE FROM runs WHERE seq <= ? AND step = 'done'`, b.removed)
	c.Do(`DELETE FROM terms WHERE epoch < ?`, (b.removed+1)>>epochBits)
	c.Do(`DELETE FROM epochs WHERE epoch < ?`, (b.removed+1)>>epochBits)
	if !b.expiring() {
		c.Do(`DELETE FROM people WHERE alias = '' AND last <= ?`, b.removed)
		c.Do(`DELETE FROM tallies WHERE latest < ?`, monthOf(time.Now()).Unix())
	}
}

// A transaction gathers the changes of many records, so that each row is written once.
type transaction struct {
	*builder
	c       *database.Conn
	hashKey hashKey
	terms   map[posting]uint64
	runs    map[uint64]*Run
	// ended holds the newest run of each id that this transaction has seen.
	ended  map[runKey]*Run
	people map[userKey]*sighting
	spent  tallies
	totals hourlyTotals
	forgot bool
}

// A posting is one row of the table terms.
type posting struct {
	term
	span uint64
}

// A sighting is a person, with the newest record that has the person.
type sighting struct {
	person
	last uint64
}

func newTransaction(c *database.Conn, b *builder) *transaction {
	return &transaction{
		builder: b, c: c, hashKey: b.ledger.hashKey,
		terms: map[posting]uint64{}, runs: map[uint64]*Run{}, ended: map[runKey]*Run{},
		people: map[userKey]*sighting{}, spent: tallies{}, totals: hourlyTotals{},
	}
}

func (t *transaction) add(page *page, i int) {
	record := &page.records[i]
	if record.Pseudonym != "" {
		record.person = t.meet(record)
	}
	run := t.open.apply(record, func(key runKey) *Run {
		if run, ok := t.ended[key]; ok {
			return run
		}
		return readNewestRun(t.c, t.hashKey, key)
	})
	if record.Next == "" && record.Pseudonym == "" && record.mentions(run.person.name) { // It is a note of format 1.
		record.conceal(run.person.name, run.person.pseudonym)
		page.lines[i] = nil
	}
	if run.seq != 0 {
		t.runs[run.seq], t.ended[runKey{run.Tenant, run.ID}] = run, run
		t.totals.count(run, record)
	}
	t.markRecord(record, run)
	if record.Used != nil {
		t.spent.charge(t.hashKey, run, record, t.readTally)
	}
	if record.Kind == KindForget {
		t.forget(record.Tenant, strings.Fields(record.Details["pseudonyms"]))
	}
}

// meet returns a record's person, whom it adds to the index if need be.
func (t *transaction) meet(record *Record) person {
	key := userKey{record.Tenant, record.Pseudonym}
	if t.people[key] == nil {
		who := readPerson(t.c, key)
		if who.row == 0 {
			who = record.person
			who.row = t.c.Int(`INSERT INTO names (name) VALUES (CAST(? AS BLOB)) RETURNING person`, who.name)
			t.c.Do(`INSERT INTO people VALUES (?, ?, ?, ?, 0)`, who.row, key.tenant, who.pseudonym, who.alias)
		}
		t.people[key] = &sighting{person: who}
	}
	t.people[key].last = record.Seq
	return t.people[key].person
}

func (t *transaction) readTally(of account) tally {
	for row := range t.c.Rows(`SELECT * FROM tallies WHERE account = ?`, int64(of)) {
		return scanTally(row)
	}
	return tally{}
}

func (t *transaction) mark(seq uint64, field, name, value string) {
	if value != "" || field == fieldLabel {
		t.terms[posting{term{field, name, value}, seq >> spanBits}] |= 1 << (seq % (1 << spanBits))
	}
}

func (t *transaction) markRecord(record *Record, run *Run) {
	seq := record.Seq
	t.mark(seq, fieldTenant, "", record.Tenant)
	t.mark(seq, fieldID, "", record.ID)
	t.mark(seq, fieldKind, "", record.Kind)
	t.mark(seq, fieldOutcome, "", record.Outcome)
	t.mark(seq, fieldActor, "", record.Actor)
	t.mark(seq, fieldCaller, "", run.Caller)
	t.mark(seq, fieldPerson, run.Tenant, run.person.pseudonym)
	t.mark(seq, fieldSession, "", cmp.Or(run.Session, record.Details["session"]))
	t.mark(seq, fieldBackend, "", run.Backend)
	for name, value := range run.Labels {
		t.mark(seq, fieldLabel, name, value)
	}
	if run.seq == 0 {
		return
	}
	if run.Backend == "" && run.Step != pipeline.StepDone {
		run.unplaced = append(run.unplaced, seq)
		return
	}
	for _, earlier := range append(run.unplaced, run.seq) {
		t.mark(earlier, fieldBackend, "", run.Backend)
	}
	run.unplaced = nil
	if record.Next == pipeline.StepDone {
		t.mark(run.seq, fieldEnded, "", run.Status)
		t.mark(run.seq, fieldPerson, run.Tenant, run.person.pseudonym) // It differs if the user was forgotten meanwhile.
	}
}

func (t *transaction) forget(tenant string, pseudonyms []string) {
	t.flush()
	t.forgot = true
	var owners []int64
	for _, pseudonym := range pseudonyms {
		owners = append(owners, t.hashKey.owner(tenant, pseudonym))
		row := readPerson(t.c, userKey{tenant, pseudonym}).row
		t.c.Do(`UPDATE names SET name = zeroblob(length(name)) WHERE person = ?`, row)
		t.c.Do(`UPDATE people SET alias = '' WHERE person = ?`, row)
	}
	list, _ := json.Marshal(owners) // Numbers always encode.
	t.c.Do(`DELETE FROM tallies WHERE owner IN (SELECT value FROM json_each(?))`, string(list))
	for _, run := range t.open {
		if run.Tenant == tenant && slices.Contains(pseudonyms, run.person.pseudonym) {
			run.person.name, run.person.alias = "", ""
		}
	}
}

// writeLines stores a page's records, so that a search reads no page of the log.
func (t *transaction) writeLines(page *page) {
	for start, end := 0, 0; start < len(page.records); start = end {
		first := &page.records[start]
		earliest, latest := nanos(first.Time), nanos(first.Time)
		for ; end < len(page.records) && page.records[end].Seq>>blockBits == first.Seq>>blockBits; end++ {
			record := &page.records[end]
			earliest, latest = min(earliest, nanos(record.Time)), max(latest, nanos(record.Time))
			if page.lines[end] == nil {
				page.lines[end], _ = json.Marshal(record) // It was decoded from JSON.
			}
		}
		last := &page.records[end-1]
		t.c.Do(`REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?)`, first.Seq, last.Seq, page.number, first.Journal, earliest, latest)
		t.c.Do(`REPLACE INTO lines VALUES (?, ?)`, first.Seq, snappy.Encode(nil, bytes.Join(page.lines[start:end], []byte("\n"))))
		t.c.Do(`INSERT INTO epochs VALUES (?1, ?2, ?3, ?4, ?5, 0)
			ON CONFLICT DO UPDATE SET last_journal = ?3, earliest = min(earliest, ?4), latest = max(latest, ?5)`,
			first.Seq>>epochBits, first.Journal, last.Journal, earliest, latest)
	}
}

// flush writes what has been gathered.
func (t *transaction) flush() {
	t.flushTerms()
	tenants, touched := map[string]bool{}, map[uint64]int64{}
	for _, seq := range slices.Sorted(maps.Keys(t.runs)) {
		run := t.runs[seq]
		writeRun(t.c, run)
		tenants[run.Tenant] = true
		touched[seq>>epochBits] = max(touched[seq>>epochBits], nanos(run.Since))
	}
	for tenant := range tenants {
		t.c.Do(`INSERT OR IGNORE INTO tenants VALUES (?)`, tenant)
	}
	for epoch, latest := range touched {
		t.c.Do(`INSERT INTO epochs VALUES (?1, 0, 0, ?2, 0, ?2) ON CONFLICT DO UPDATE SET touched = max(touched, ?2)`, epoch, latest)
	}
	for _, seen := range t.people {
		t.c.Do(`UPDATE people SET last = ? WHERE person = ?`, seen.last, seen.row)
	}
	for of, spent := range t.spent {
		writeTally(t.c, of, spent)
	}
	t.totals.write(t.c)
	clear(t.totals)
	clear(t.runs)
	clear(t.ended)
	clear(t.people)
	clear(t.spent)
}

func (t *transaction) flushTerms() {
	type row struct {
		term       int64
		span, bits uint64
	}
	rows := make([]row, 0, len(t.terms))
	for posting, bits := range t.terms {
		rows = append(rows, row{t.hashKey.term(posting.term), posting.span, bits})
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(a.term, b.term), cmp.Compare(a.span, b.span)) })
	for _, row := range rows {
		t.c.Do(`INSERT INTO terms VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET bits = bits | ?4`,
			row.span>>(epochBits-spanBits), row.term, row.span, row.bits)
	}
	clear(t.terms)
}
