package audit

import (
	"encoding/json"
	"math"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
)

// Records are grouped by their seq, at three sizes.
const (
	// blockBits: up to 32 records are compressed together.
	blockBits = 5
	// spanBits: 64 records share a row of the table terms, with a bit for each.
	spanBits = 6
	// epochBits: 131,072 records have a part of the table terms to themselves. So a write touches only the newest
	// part however long the log is, retention removes whole parts, and a query works on one part at a time.
	epochBits = 17
)

// schema is the index's tables. Any change to this text makes every index rebuild. Times are in nanoseconds.
const schema = `
CREATE TABLE progress (page INT, seq INT, journal INT, hash TEXT, expired INT, key INT);
INSERT INTO progress VALUES (0, 0, 0, '', 0, 0);
CREATE TABLE tenants (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE tallies (
	account INTEGER PRIMARY KEY, latest INT, owner INT,
	day_executions INT, day_cpu REAL, day_usd REAL, month_executions INT, month_cpu REAL, month_usd REAL);

-- touched is the latest step of a run that began in the epoch.
CREATE TABLE epochs (epoch INTEGER PRIMARY KEY, first_journal INT, last_journal INT, earliest INT, latest INT, touched INT);
CREATE TABLE blocks (first INTEGER PRIMARY KEY, last INT, page INT, journal INT, earliest INT, latest INT);
CREATE TABLE lines (first INTEGER PRIMARY KEY, compressed BLOB);
CREATE TABLE terms (epoch INT, term INT, span INT, bits INT, PRIMARY KEY (epoch, term, span)) WITHOUT ROWID;
CREATE TABLE runs (
	seq INTEGER PRIMARY KEY, journal INT, tenant TEXT, id TEXT, caller TEXT, person INT, session TEXT, labels TEXT,
	status TEXT, step TEXT, reached TEXT, backend TEXT, holder TEXT, accepted INT, since INT, expires INT,
	cpu REAL, wall REAL, memory REAL, usd REAL, purged INT, unplaced TEXT);
CREATE INDEX open_runs ON runs (seq) WHERE step != 'done';
-- totals sums the finished runs by the hour, counted from 1970, in which they ended.
CREATE TABLE totals (
	hour INT, tenant TEXT, caller TEXT, backend TEXT, status TEXT, executions INT, cpu REAL, wall REAL, memory REAL, usd REAL,
	PRIMARY KEY (hour, tenant, caller, backend, status)) WITHOUT ROWID;

-- A name is nowhere but here. Rows are only appended, and overwritten at the same size, so that SQLite never moves
-- one and leaves a copy behind.
CREATE TABLE names (person INTEGER PRIMARY KEY, name BLOB);
-- alias is empty once the person has been forgotten, and last is the person's newest record.
CREATE TABLE people (person INTEGER PRIMARY KEY, tenant TEXT, pseudonym TEXT, alias TEXT, last INT, UNIQUE (pseudonym, tenant));
CREATE INDEX aliases ON people (alias) WHERE alias != ''`

func readPosition(c *database.Conn) (p position) {
	for row := range c.Rows(`SELECT page, seq, journal, hash, expired FROM progress`) {
		p = position{number(row, 0), number(row, 1), number(row, 2), row.ColumnText(3), number(row, 4)}
	}
	return p
}

func readState(c *database.Conn) state {
	saved := newState()
	saved.head, saved.open = readPosition(c), readOpenRuns(c)
	for row := range c.Rows(`SELECT name FROM tenants`) {
		saved.backlog[row.ColumnText(0)] = 0
	}
	for key := range saved.open {
		saved.backlog[key.tenant]++
	}
	for row := range c.Rows(`SELECT * FROM tallies WHERE latest >= ?`, monthOf(time.Now()).Unix()) {
		saved.spent[account(row.ColumnInt64(0))] = scanTally(row)
	}
	return saved
}

func scanTally(row database.Row) tally {
	t := tally{latest: row.ColumnInt64(1), owner: row.ColumnInt64(2)}
	t.Day.Executions, t.Day.CPUSeconds, t.Day.USD = row.ColumnInt(3), row.ColumnFloat(4), row.ColumnFloat(5)
	t.Month.Executions, t.Month.CPUSeconds, t.Month.USD = row.ColumnInt(6), row.ColumnFloat(7), row.ColumnFloat(8)
	return t
}

func writeTally(c *database.Conn, of account, t tally) {
	c.Do(`REPLACE INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`, int64(of), t.latest, t.owner,
		t.Day.Executions, t.Day.CPUSeconds, t.Day.USD, t.Month.Executions, t.Month.CPUSeconds, t.Month.USD)
}

const selectPeople = `SELECT person, pseudonym, alias, name, tenant FROM people JOIN names USING (person)`

// scanPerson reads the first four columns of [selectPeople], from a column on.
func scanPerson(row database.Row, column int) person {
	who := person{row: row.ColumnInt64(column), pseudonym: row.ColumnText(column + 1), alias: row.ColumnText(column + 2)}
	if who.alias != "" {
		who.name = row.ColumnText(column + 3)
	}
	return who
}

// readPeople runs a query that begins with [selectPeople], and returns each tenant's people.
func readPeople(c *database.Conn, query string, args ...any) map[string][]person {
	found := map[string][]person{}
	for row := range c.Rows(query, args...) {
		tenant := row.ColumnText(4)
		found[tenant] = append(found[tenant], scanPerson(row, 0))
	}
	return found
}

// peopleNamed returns those who have a name or a pseudonym, in one tenant or in all.
func (l *Ledger) peopleNamed(c *database.Conn, tenant, user string) map[string][]person {
	const query = selectPeople + ` WHERE (alias = ?1 AND alias != '' OR pseudonym = ?2) AND ?3 IN ('', tenant)`
	return readPeople(c, query, l.hashKey.alias(user), user, tenant)
}

func readPerson(c *database.Conn, key userKey) person {
	for row := range c.Rows(selectPeople+` WHERE pseudonym = ? AND tenant = ?`, key.user, key.tenant) {
		return scanPerson(row, 0)
	}
	return person{}
}

const selectRuns = `SELECT seq, journal, runs.tenant, id, caller, session, labels, status, step, reached, backend, holder,
	accepted, since, expires, cpu, wall, memory, usd, purged, unplaced, person, pseudonym, alias, name
	FROM runs LEFT JOIN people USING (person) LEFT JOIN names USING (person)`

func scanRun(c *database.Conn, row database.Row) *Run {
	run := &Run{
		seq: number(row, 0), Journal: number(row, 1),
		Tenant: row.ColumnText(2), ID: row.ColumnText(3), Caller: row.ColumnText(4), Session: row.ColumnText(5),
		Status: row.ColumnText(7), Step: row.ColumnText(8), Reached: row.ColumnText(9),
		Backend: row.ColumnText(10), Holder: row.ColumnText(11),
		Accepted: moment(row, 12), Since: moment(row, 13), Expires: moment(row, 14),
		Used:   Used{row.ColumnFloat(15), row.ColumnFloat(16), row.ColumnFloat(17), row.ColumnFloat(18)},
		Purged: row.ColumnBool(19), person: scanPerson(row, 21),
	}
	if labels := row.ColumnRawText(6); len(labels) > 0 {
		run.Labels = map[string]string{}
		c.Fail(unmarshal(labels, &run.Labels))
	}
	if unplaced := row.ColumnRawText(20); len(unplaced) > 0 {
		c.Fail(unmarshal(unplaced, &run.unplaced))
	}
	return run
}

func writeRun(c *database.Conn, run *Run) {
	var labels, unplaced []byte // Strings and numbers always encode.
	if len(run.Labels) > 0 {
		labels, _ = json.Marshal(run.Labels)
	}
	if len(run.unplaced) > 0 {
		unplaced, _ = json.Marshal(run.unplaced)
	}
	c.Do(`REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		run.seq, run.Journal, run.Tenant, run.ID, run.Caller, run.person.row, run.Session, string(labels),
		run.Status, run.Step, run.Reached, run.Backend, run.Holder, nanos(run.Accepted), nanos(run.Since), nanos(run.Expires),
		run.Used.CPUSeconds, run.Used.WallSeconds, run.Used.MemoryGBSeconds, run.Used.USD, run.Purged, string(unplaced))
}

func readRun(c *database.Conn, seq uint64) *Run {
	for row := range c.Rows(selectRuns+` WHERE seq = ?`, seq) {
		return scanRun(c, row)
	}
	return nil
}

func readOpenRuns(c *database.Conn) openRuns {
	open := openRuns{}
	for row := range c.Rows(selectRuns + ` WHERE step != 'done' ORDER BY seq`) {
		run := scanRun(c, row)
		open[runKey{run.Tenant, run.ID}] = run
	}
	return open
}

// readNewestRun returns the latest execution that had an id, or nil.
func readNewestRun(c *database.Conn, hash hashKey, key runKey) *Run {
	id := []int64{hash.term(term{field: fieldID, value: key.id})}
	for row := range c.Rows(`SELECT epoch FROM epochs ORDER BY epoch DESC`) {
		for seq := range readMarks(c, wholeEpoch(number(row, 0)), id).each(newestFirst) {
			if run := readRun(c, seq); run != nil && run.Tenant == key.tenant && run.ID == key.id {
				return run
			}
		}
	}
	return nil
}

func number(row database.Row, column int) uint64 { return uint64(row.ColumnInt64(column)) }

// nanos returns a time as it is stored. The zero time is zero, and one outside the years 1970 to 2262 is the
// nearest that can be stored.
func nanos(t time.Time) int64 {
	switch {
	case t.IsZero():
		return 0
	case t.Before(time.Unix(0, 1)):
		return 1
	case t.After(time.Unix(0, math.MaxInt64)):
		return math.MaxInt64
	}
	return t.UnixNano()
}

func moment(row database.Row, column int) time.Time {
	if stored := row.ColumnInt64(column); stored != 0 {
		return time.Unix(0, stored).UTC()
	}
	return time.Time{}
}
