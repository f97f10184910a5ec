package audit

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/audit/internal/database"
	"github.com/sluice-run/sluice/pipeline"
)

// hourlyTotals are changes to the table totals, from which most questions about usage are answered without reading
// each run.
type hourlyTotals map[hourlyKey]Total

type hourlyKey struct {
	hour                            int64
	tenant, caller, backend, status string
}

func hourOf(t time.Time) int64 { return nanos(t) / int64(time.Hour) }

// count adds what a record has just added to its run.
func (h hourlyTotals) count(run *Run, record *Record) {
	if run.Step != pipeline.StepDone || record.Kind == KindPurge || (record.Next == "" && record.Used == nil) {
		return
	}
	key := hourlyKey{hourOf(run.Since), run.Tenant, run.Caller, run.Backend, run.Status}
	total := h[key]
	if record.Next == "" {
		total.add(*record.Used)
	} else {
		total.Executions++
		total.add(run.Used)
	}
	h[key] = total
}

const addToTotals = ` ON CONFLICT DO UPDATE SET executions = executions + excluded.executions,
	cpu = cpu + excluded.cpu, wall = wall + excluded.wall, memory = memory + excluded.memory, usd = usd + excluded.usd`

func (h hourlyTotals) write(c *database.Conn) {
	for key, total := range h {
		c.Do(`INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`+addToTotals,
			key.hour, key.tenant, key.caller, key.backend, key.status,
			total.Executions, total.CPUSeconds, total.WallSeconds, total.MemoryGBSeconds, total.USD)
	}
}

// subtractRuns takes the finished runs up to a seq out of the totals.
func subtractRuns(c *database.Conn, last uint64) {
	const expired = ` FROM runs WHERE seq <= ?1 AND step = 'done'`
	c.Do(`INSERT INTO totals SELECT since / ?2, tenant, caller, backend, status, -1, -cpu, -wall, -memory, -usd`+expired+addToTotals,
		last, int64(time.Hour))
	c.Do(`DELETE FROM totals WHERE executions = 0 AND hour <= (SELECT max(since) / ?2`+expired+`)`, last, int64(time.Hour))
}

// wholeHours narrows a filter's period to the whole hours in it. It reports false if the totals cannot answer.
func wholeHours(f Filter, by []string) (Filter, bool) {
	finer := func(name string) bool {
		return name == "user" || name == "session" || strings.HasPrefix(name, "label:")
	}
	if f.ID != "" || f.User != "" || f.Session != "" || len(f.Labels) > 0 || f.WithOutput || slices.ContainsFunc(by, finer) {
		return f, false
	}
	f.Since, f.Until = f.Since.Add(time.Hour-1).Truncate(time.Hour), f.Until.Truncate(time.Hour)
	return f, f.Until.IsZero() || f.Since.Before(f.Until)
}

func sumHours(c *database.Conn, f Filter, sum *summer) {
	const query = `SELECT * FROM totals WHERE hour >= ?1 AND hour < ?2
		AND ?3 IN ('', tenant) AND ?4 IN ('', caller) AND ?5 IN ('', backend) AND ?6 IN ('', status)`
	end := int64(math.MaxInt64)
	if !f.Until.IsZero() {
		end = hourOf(f.Until)
	}
	for row := range c.Rows(query, hourOf(f.Since), end, f.Tenant, f.Caller, f.Backend, f.Outcome) {
		like := Run{
			Since:  time.Unix(0, row.ColumnInt64(0)*int64(time.Hour)),
			Tenant: row.ColumnText(1), Caller: row.ColumnText(2), Backend: row.ColumnText(3), Status: row.ColumnText(4),
			Used: Used{row.ColumnFloat(6), row.ColumnFloat(7), row.ColumnFloat(8), row.ColumnFloat(9)},
		}
		if !sum.add(&like, row.ColumnInt(5)) {
			return
		}
	}
}
