package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/policy"
)

// position is how far the log has been read.
type position struct {
	// page, seq, journal and hash describe the newest record.
	page, seq, journal uint64
	hash               string
	// expired is the last record that retention has removed.
	expired uint64
}

// pass moves the position past a page. A damaged page has no records.
func (p *position) pass(page *page) {
	p.page = page.number
	for i := range page.records {
		record := &page.records[i]
		p.seq, p.journal, p.hash = record.Seq, record.Journal, page.hash
		if record.Kind == KindExpiry {
			last, _ := strconv.ParseUint(record.Details["last"], 10, 64)
			p.expired = max(p.expired, min(last, record.Seq-1))
		}
	}
}

// state is what admission needs to know at once. Its size depends on the executions that are open and the accounts
// that have spent this month, and not on the length of the log.
type state struct {
	head position
	open openRuns
	// backlog has an entry for every tenant that has had an execution.
	backlog map[string]int
	spent   tallies
}

func newState() state { return state{open: openRuns{}, backlog: map[string]int{}, spent: tallies{}} }

// live is the state in memory. It starts from the index's copy and then follows the log by itself, so that neither
// a query nor a fault of the index can hold admission up.
type live struct {
	hashKey hashKey
	// ended holds the latest runs to end, which the index may not have yet. A session goes on charging its last turn.
	ended *lru.Cache[runKey, *Run]

	mu sync.RWMutex
	state
	// month is the start of the month of the latest charge, in seconds since 1970.
	month   int64
	changed chan struct{}
}

func newLive(key hashKey) *live {
	const remembered = 4096
	return &live{hashKey: key, ended: newCache[runKey, *Run](remembered), state: newState(), changed: make(chan struct{})}
}

func newCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // It fails only for a size below 1.
	return cache
}

func (x *live) position() (position, <-chan struct{}) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.head, x.changed
}

func (x *live) change(change func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	change()
	close(x.changed)
	x.changed = make(chan struct{})
}

// followLog keeps the live state up to date until ctx ends.
func (l *Ledger) followLog(ctx context.Context, stored jetstream.StreamState) {
	saved := l.index.savedState(ctx, stored.LastSeq)
	if stored.Msgs == 0 { // Every page was removed, and the next must still follow the last.
		saved.head.page = stored.LastSeq
	}
	l.change(func() { l.state = saved })
	l.persist(ctx, "cannot read the audit log", func() error {
		return l.follow(ctx, l.pages, saved.head.page+1, pageBuffer, func(msg *jetstream.RawStreamMsg) { l.advance(ctx, msg) })
	})
}

func (l *Ledger) advance(ctx context.Context, msg *jetstream.RawStreamMsg) {
	page, err := parsePage(msg)
	if err != nil {
		l.log.Error("a page of the audit log is damaged, and an export will not verify", "page", msg.Sequence, "error", err)
	}
	if !l.persist(ctx, "cannot read the names of the audit log's users", func() error { return l.people.identify(ctx, page, nil) }) {
		return
	}
	charged := map[runKey]*Run{}
	for i := range page.records {
		record := &page.records[i]
		if record.Used == nil || record.Next != "" {
			continue
		}
		key := runKey{record.Tenant, record.ID}
		if _, recent := l.ended.Get(key); !recent {
			charged[key] = l.index.newestRun(ctx, key)
		}
	}
	l.change(func() {
		for i := range page.records {
			l.apply(&page.records[i], charged)
		}
		l.head.pass(page)
	})
}

func (l *Ledger) apply(record *Record, charged map[runKey]*Run) {
	key := runKey{record.Tenant, record.ID}
	before := len(l.open)
	run := l.open.apply(record, func(key runKey) *Run {
		if run, ok := l.ended.Get(key); ok {
			return run
		}
		return charged[key]
	})
	if len(l.open) != before {
		l.backlog[record.Tenant] += len(l.open) - before
	}
	if len(l.open) < before {
		l.ended.Add(key, &Run{Tenant: run.Tenant, Caller: run.Caller, person: run.person}) // A charge needs no more.
	}
	if record.Used != nil {
		l.beginMonth(monthOf(record.Time).Unix())
		l.spent.charge(l.hashKey, run, record, func(account) tally { return tally{} })
	}
	if record.Kind == KindForget {
		l.dropNames(record.Tenant, strings.Fields(record.Details["pseudonyms"]))
	}
}

func (x *live) beginMonth(month int64) {
	if month > x.month {
		x.month = month
		maps.DeleteFunc(x.spent, func(_ account, spent tally) bool { return spent.latest < month })
	}
}

func (l *Ledger) dropNames(tenant string, pseudonyms []string) {
	l.people.dropCached()
	owners := map[int64]bool{}
	for _, pseudonym := range pseudonyms {
		owners[l.hashKey.owner(tenant, pseudonym)] = true
	}
	maps.DeleteFunc(l.spent, func(_ account, spent tally) bool { return owners[spent.owner] })
	for _, run := range slices.AppendSeq(l.ended.Values(), maps.Values(l.open)) {
		if run.Tenant == tenant && slices.Contains(pseudonyms, run.person.pseudonym) {
			run.person = person{pseudonym: run.person.pseudonym}
		}
	}
}

// Spent returns what the finished executions of a tenant, caller and user have used.
func (x *live) Spent(tenant, caller, user string, now time.Time) policy.Usage {
	accounts := x.hashKey.accounts(tenant, caller, x.hashKey.alias(user))
	x.mu.RLock()
	defer x.mu.RUnlock()
	return policy.Usage{Tenant: x.spent[accounts[0]].at(now), Caller: x.spent[accounts[1]].at(now), User: x.spent[accounts[2]].at(now)}
}

// Backlog counts a tenant's executions that have no final result.
func (x *live) Backlog(tenant string) int {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.backlog[tenant]
}

// Tenants lists those that have had an execution.
func (x *live) Tenants() []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Keys(x.backlog))
}

// IsOpen reports whether an execution is accepted and has no final result.
func (x *live) IsOpen(tenant, id string) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.open[runKey{tenant, id}] != nil
}

// Unfinished returns the executions that have no final result, oldest first.
func (x *live) Unfinished() []Run {
	runs := x.unfinished("")
	slices.SortFunc(runs, func(a, b Run) int { return cmp.Or(a.Accepted.Compare(b.Accepted), cmp.Compare(a.seq, b.seq)) })
	return runs
}

// unfinished returns the open runs of one tenant, or of all, in no order.
func (x *live) unfinished(tenant string) (runs []Run) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, run := range x.open {
		if is(tenant, run.Tenant) {
			runs = append(runs, run.revealed())
		}
	}
	return runs
}
