package audit

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/pipeline"
)

// An Index summarises the log in memory. It is rebuilt from the log at each start.
type Index struct {
	mu      sync.RWMutex
	head    position
	changed chan struct{}
	rows    []row
	runs    []*Run
	open    map[runKey]*Run
	newest  map[runKey]*Run
	aliases aliases
	backlog map[string]int
	spent   map[account]*tally
	labels  map[string]map[string]string
}

// position is the newest record: its page, seq and hash, and its sequence number in the journal.
type position struct {
	page, seq, journal uint64
	hash               string
}

type runKey struct{ tenant, id string }

// A row is the index's entry for one record.
type row struct {
	page, seq            uint64
	time                 int64
	run                  *Run
	kind, outcome, actor unique.Handle[string]
}

// A Run summarises one execution.
type Run struct {
	Tenant, ID, Caller, User string
	Labels                   map[string]string
	Status, Step, Backend    string
	// Holder is the process that is to run it, if it is a turn.
	Holder string
	// Reached is its step or, once it is done, the step at which it ended.
	Reached string
	// Journal is the sequence number of its first journal entry.
	Journal uint64
	// Since is when it reached its step, and Expires when its hold ends.
	Accepted, Since, Expires time.Time
	Used                     Used
	Purged                   bool
}

// An account is a tenant, or one of its callers or users.
type account struct{ tenant, per, name string }

type tally struct {
	latest time.Time
	policy.Periods
}

// at returns the spending of the day and of the month that contain a time.
func (t *tally) at(now time.Time) (periods policy.Periods) {
	now = now.UTC()
	if t != nil && t.latest.Year() == now.Year() && t.latest.Month() == now.Month() {
		periods.Month = t.Month
		if t.latest.Day() == now.Day() {
			periods.Day = t.Day
		}
	}
	return periods
}

func newIndex(key aliases) *Index {
	return &Index{
		changed: make(chan struct{}), aliases: key, open: map[runKey]*Run{}, newest: map[runKey]*Run{}, backlog: map[string]int{},
		spent: map[account]*tally{}, labels: map[string]map[string]string{},
	}
}

func (x *Index) position() (position, <-chan struct{}) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.head, x.changed
}

func (x *Index) add(page uint64, records []Record, hash string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.head.page = page
	for _, record := range records {
		x.rows = append(x.rows, row{
			page, record.Seq, record.Time.UnixNano(), x.apply(record), unique.Make(record.Kind),
			unique.Make(record.Outcome), unique.Make(record.Actor),
		})
		x.head = position{page, record.Seq, record.Journal, hash}
	}
	close(x.changed)
	x.changed = make(chan struct{})
}

// apply brings a record's run up to date, and returns it.
func (x *Index) apply(record Record) *Run {
	key := runKey{record.Tenant, record.ID}
	run := x.newest[key]
	if run == nil || record.Kind == KindAccepted {
		run = &Run{
			Tenant: intern(record.Tenant),
			ID:     record.ID,
			Caller: intern(record.Caller),
			User:   intern(record.User),
			Labels: x.internLabels(record.Labels),
		}
	}
	switch {
	case record.Kind == KindAccepted:
		run.Journal, run.Accepted = record.Journal, record.Time
		x.runs, x.open[key], x.newest[key] = append(x.runs, run), run, run
		x.backlog[run.Tenant]++
	case record.Kind == KindForget:
		x.dropName(record.Tenant, record.Details["pseudonyms"])
		return run
	case record.Kind == KindPurge:
		run.Purged = true
		return run
	case record.Next == "":
		if record.Used != nil {
			run.Used.add(*record.Used)
			x.charge(run, record.Time, 0, *record.Used)
		}
		return run
	}
	run.Status = intern(record.Outcome)
	run.Step = intern(record.Next)
	run.Backend = intern(record.Backend)
	run.Since, run.Expires, run.Holder = record.Time, record.Expires, intern(record.Holder)
	if run.Step != pipeline.StepDone {
		run.Reached = run.Step
	}
	if record.Next == pipeline.StepDone && x.open[key] != nil {
		delete(x.open, key)
		x.backlog[run.Tenant]--
	}
	if record.Used != nil {
		run.Used = *record.Used
		x.charge(run, run.Since, 1, run.Used)
	}
	return run
}

func (x *Index) charge(run *Run, at time.Time, executions int, used Used) {
	for _, owner := range []account{{run.Tenant, "tenant", ""}, {run.Tenant, "caller", run.Caller}, {run.Tenant, "user", run.User}} {
		periods := x.spent[owner].at(at)
		for _, spent := range []*policy.Spent{&periods.Day, &periods.Month} {
			spent.Executions += executions
			spent.CPUSeconds += used.CPUSeconds
			spent.USD += used.USD
		}
		x.spent[owner] = &tally{at.UTC(), periods}
	}
}

// Spent returns what the finished executions of a tenant, caller and user have used.
func (x *Index) Spent(tenant, caller, user string, now time.Time) policy.Usage {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if alias := x.aliases.of(user); x.spent[account{tenant, "user", alias}] != nil {
		user = alias
	}
	return policy.Usage{
		Tenant: x.spent[account{tenant, "tenant", ""}].at(now),
		Caller: x.spent[account{tenant, "caller", caller}].at(now),
		User:   x.spent[account{tenant, "user", user}].at(now),
	}
}

// Backlog counts a tenant's executions that have no final result.
func (x *Index) Backlog(tenant string) int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.backlog[tenant]
}

// Tenants lists those that have had an execution.
func (x *Index) Tenants() []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Keys(x.backlog))
}

// IsOpen reports whether an execution is accepted and has no final result.
func (x *Index) IsOpen(tenant, id string) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.open[runKey{tenant, id}] != nil
}

// Unfinished returns the executions that have no final result, oldest first.
func (x *Index) Unfinished() []Run {
	x.mu.RLock()
	defer x.mu.RUnlock()
	runs := make([]Run, 0, len(x.open))
	for _, run := range x.open {
		runs = append(runs, *run)
	}
	slices.SortFunc(runs, func(a, b Run) int { return a.Accepted.Compare(b.Accepted) })
	return runs
}

// forget drops the records, and the runs, that come before a page.
func (x *Index) forget(page uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	kept := slices.IndexFunc(x.rows, func(r row) bool { return r.page >= page })
	if kept <= 0 {
		return
	}
	oldest := time.Unix(0, x.rows[kept].time)
	x.rows = slices.Delete(x.rows, 0, kept)
	expired := func(run *Run) bool { return run.Step == pipeline.StepDone && run.Since.Before(oldest) }
	x.runs = slices.DeleteFunc(x.runs, expired)
	maps.DeleteFunc(x.newest, func(_ runKey, run *Run) bool { return expired(run) })
	for owner, spent := range x.spent {
		if spent.at(time.Now()) == (policy.Periods{}) {
			delete(x.spent, owner)
		}
	}
}

func intern(text string) string { return unique.Make(text).Value() }

// internLabels lets runs with the same labels share one map.
func (x *Index) internLabels(labels map[string]string) map[string]string {
	const remembered = 10_000
	if len(labels) == 0 {
		return nil
	}
	key := fmt.Sprintf("%q", labels)
	if x.labels[key] == nil {
		if len(x.labels) == remembered {
			clear(x.labels)
		}
		x.labels[key] = labels
	}
	return x.labels[key]
}
