// Package quota enforces policy's quotas across admission replicas.
//
// Counts live in one key for each tenant, caller or user, changed by
// compare-and-set. Nothing is written when a run ends: a full set of slots is
// checked against the audit index instead, so no crash can leak a slot.
//
// A refusal therefore waits for that index to catch up.
package quota

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Ledger knows which executions have ended and what they used.
type Ledger interface {
	// Sync returns once the other methods reflect all that has happened.
	Sync(ctx context.Context) error
	IsOpen(tenant, id string) bool
	Spent(tenant, caller, user string, now time.Time) policy.Usage
}

// A Limiter hands out shares of quotas. It is safe for concurrent use.
type Limiter struct {
	bucket jetstream.KeyValue
	ledger Ledger
	// locks keep this process's requests from racing each other for one tenant's keys.
	locks [64]sync.Mutex
	seed  maphash.Seed
}

// New returns a limiter over the quota bucket.
func New(ctx context.Context, js jetstream.JetStream, ledger Ledger) (*Limiter, error) {
	bucket, err := js.KeyValue(ctx, store.QuotaBucket)
	if err != nil {
		return nil, fmt.Errorf("opening bucket %s: %w", store.QuotaBucket, err)
	}
	return &Limiter{bucket: bucket, ledger: ledger, seed: maphash.MakeSeed()}, nil
}

// A Claim is one execution's request for its share.
type Claim struct {
	Tenant, Caller, User, ID string
	// Journal is the sequence number of its first entry. Unlike an id, that is never used again.
	Journal uint64
	Now     time.Time
}

// Take counts an execution against every quota, or against none and returns a
// *refusal.Error. Taking again for the same execution counts nothing more.
func (l *Limiter) Take(ctx context.Context, claim Claim, quotas []policy.Quota) error {
	if len(quotas) == 0 {
		return nil
	}
	claim.Now = claim.Now.UTC()
	if err := l.checkBudgets(ctx, claim, quotas); err != nil {
		return err
	}
	lock := &l.locks[maphash.String(l.seed, claim.Tenant)%uint64(len(l.locks))]
	lock.Lock()
	defer lock.Unlock()
	var taken []string
	for _, per := range []string{"user", "caller", "tenant"} {
		own := slices.DeleteFunc(slices.Clone(quotas), func(q policy.Quota) bool { return q.Per != per })
		if len(own) == 0 {
			continue
		}
		if err := l.update(ctx, claim.key(per), func(c *counts) error { return l.take(ctx, c, claim, own) }); err != nil {
			for _, key := range taken {
				if undo := l.update(ctx, key, func(c *counts) error { return c.giveBack(claim) }); undo != nil {
					return undo
				}
			}
			return err
		}
		taken = append(taken, claim.key(per))
	}
	return nil
}

func (c Claim) name(per string) string {
	return map[string]string{"tenant": c.Tenant, "caller": c.Caller, "user": c.User}[per]
}

func (c Claim) key(per string) string { return store.QuotaKey(c.Tenant, per, c.name(per)) }

func (c Claim) refuse(per, rule string, limit any, until time.Time) *refusal.Error {
	wait := until.Sub(c.Now).Truncate(time.Second) + time.Second
	refused := refusal.New(sluicev1.Status_STATUS_DENIED, pipeline.StepAdmission, "quota-"+rule,
		"%s %q has reached its %s quota of %v: try again in %s", per, c.name(per), rule, limit, wait)
	refused.RetryAfter = wait
	return refused
}

func (c Claim) dayEnd() time.Time {
	return time.Date(c.Now.Year(), c.Now.Month(), c.Now.Day()+1, 0, 0, 0, 0, time.UTC)
}

func (c Claim) monthEnd() time.Time {
	return time.Date(c.Now.Year(), c.Now.Month()+1, 1, 0, 0, 0, 0, time.UTC)
}

// checkBudgets compares what finished executions have used. Runs under way can pass a budget.
func (l *Limiter) checkBudgets(ctx context.Context, claim Claim, quotas []policy.Quota) error {
	usage := sync.OnceValues(func() (map[string]policy.Periods, error) {
		err := l.ledger.Sync(ctx)
		all := l.ledger.Spent(claim.Tenant, claim.Caller, claim.User, claim.Now)
		return map[string]policy.Periods{"tenant": all.Tenant, "caller": all.Caller, "user": all.User}, err
	})
	for _, q := range quotas {
		if q.CPUSecondsPerDay == nil && q.CPUSecondsPerMonth == nil && q.USDPerDay == nil && q.USDPerMonth == nil {
			continue
		}
		all, err := usage()
		if err != nil {
			return err
		}
		spent := all[q.Per]
		for _, budget := range []struct {
			rule  string
			limit *float64
			spent float64
			until time.Time
		}{
			{"usd_per_month", q.USDPerMonth, spent.Month.USD, claim.monthEnd()},
			{"cpu_seconds_per_month", q.CPUSecondsPerMonth, spent.Month.CPUSeconds, claim.monthEnd()},
			{"usd_per_day", q.USDPerDay, spent.Day.USD, claim.dayEnd()},
			{"cpu_seconds_per_day", q.CPUSecondsPerDay, spent.Day.CPUSeconds, claim.dayEnd()},
		} {
			if budget.limit != nil && budget.spent >= *budget.limit {
				return claim.refuse(q.Per, budget.rule, *budget.limit, budget.until)
			}
		}
	}
	return nil
}

// counts is the stored state of one tenant, caller or user.
type counts struct {
	Minute window `json:"minute"`
	Day    window `json:"day"`
	Month  window `json:"month"`
	// Slots holds the ids of the executions that may still be running. Recent holds the [Claim.Journal] of
	// those counted last, so that a redelivery is not counted twice.
	Slots  []string `json:"slots,omitempty"`
	Recent []uint64 `json:"recent,omitempty"`
}

type window struct {
	End   time.Time `json:"end"`
	Count int       `json:"count"`
}

func (w *window) roll(now, end time.Time) {
	if !now.Before(w.End) {
		*w = window{End: end}
	}
}

func (l *Limiter) take(ctx context.Context, c *counts, claim Claim, quotas []policy.Quota) error {
	const remembered = 128
	if slices.Contains(c.Recent, claim.Journal) {
		return nil
	}
	c.roll(claim)
	needsSlot := false
	for _, q := range quotas {
		if err := c.check(claim, q); err != nil {
			return err
		}
		if q.Concurrency == nil {
			continue
		}
		needsSlot = true
		// Finished executions are pruned when the limit is reached, and also every so often, since under a
		// high limit the list would make every write large.
		if len(c.Slots) >= *q.Concurrency || (len(c.Slots)+1)%remembered == 0 {
			if err := l.ledger.Sync(ctx); err != nil {
				return err
			}
			c.Slots = slices.DeleteFunc(c.Slots, func(id string) bool { return id == claim.ID || !l.ledger.IsOpen(claim.Tenant, id) })
		}
		if len(c.Slots) >= *q.Concurrency {
			return claim.refuse(q.Per, "concurrency", *q.Concurrency, claim.Now)
		}
	}
	c.add(1)
	c.Recent = append(c.Recent[max(len(c.Recent)-remembered+1, 0):], claim.Journal)
	if needsSlot {
		c.Slots = append(c.Slots, claim.ID)
	}
	return nil
}

func (c *counts) add(n int) {
	for _, w := range []*window{&c.Minute, &c.Day, &c.Month} {
		w.Count = max(w.Count+n, 0)
	}
}

// giveBack undoes take. Like take, it does nothing the second time.
func (c *counts) giveBack(claim Claim) error {
	if !slices.Contains(c.Recent, claim.Journal) {
		return nil
	}
	c.add(-1)
	c.Slots = slices.DeleteFunc(c.Slots, func(id string) bool { return id == claim.ID })
	c.Recent = slices.DeleteFunc(c.Recent, func(place uint64) bool { return place == claim.Journal })
	return nil
}

// update changes one key by compare-and-swap. After a lost acknowledgement it calls
// change on counts that already have its effect.
func (l *Limiter) update(ctx context.Context, key string, change func(*counts) error) error {
	for {
		var c counts
		var revision uint64
		entry, err := l.bucket.Get(ctx, key)
		if err == nil {
			revision, err = entry.Revision(), json.Unmarshal(entry.Value(), &c)
		}
		if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
			return fmt.Errorf("reading a quota: %w", err)
		}
		if err := change(&c); err != nil {
			return err
		}
		data, err := json.Marshal(c)
		if err == nil {
			_, err = l.bucket.Update(ctx, key, data, revision)
		}
		if !store.IsConflict(err) {
			return err
		}
	}
}
