package quota

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
)

// A fakeLedger says what the test has put in it.
type fakeLedger struct {
	ended map[string]bool
	usage policy.Usage
}

func (*fakeLedger) Sync(context.Context) error                             { return nil }
func (l *fakeLedger) IsOpen(_, id string) bool                             { return !l.ended[id] }
func (l *fakeLedger) Spent(_, _, _ string, _ time.Time) (all policy.Usage) { return l.usage }

type fixture struct {
	*storetest.Store
	t       *testing.T
	ledger  *fakeLedger
	limiter *Limiter
	// now is the time of each claim.
	now    time.Time
	claims uint64
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	natstest.Run(t, func(t *testing.T) {
		f := &fixture{Store: storetest.New(t), t: t, ledger: &fakeLedger{ended: map[string]bool{}}}
		// It is still the 27th in UTC, two days and two hours before the month ends.
		f.now = time.Date(2028, time.February, 28, 3, 0, 0, 0, time.FixedZone("east", 5*3600))
		f.limiter = f.replica()
		test(t, f)
	})
}

func (f *fixture) replica() *Limiter {
	limiter, err := New(f.t.Context(), f.JS, f.ledger)
	if err != nil {
		f.t.Fatal(err)
	}
	return limiter
}

// claim returns the claim of a new execution.
func (f *fixture) claim(user string) Claim {
	f.claims++
	return Claim{Tenant: "acme", Caller: "app", User: user, ID: fmt.Sprint("x", f.claims), Journal: f.claims, Now: f.now}
}

func (f *fixture) admits(claim Claim, quotas ...policy.Quota) {
	f.t.Helper()
	if err := f.limiter.Take(f.t.Context(), claim, quotas); err != nil {
		f.t.Fatalf("%s: %v", claim.ID, err)
	}
}

func (f *fixture) refuses(rule string, claim Claim, quotas ...policy.Quota) (retryAfter time.Duration) {
	f.t.Helper()
	err := f.limiter.Take(f.t.Context(), claim, quotas)
	refused, ok := errors.AsType[*refusal.Error](err)
	if !ok || refused.Rule != "quota-"+rule {
		f.t.Fatalf("%s: want a refusal by %s, got %v", claim.ID, rule, err)
	}
	return refused.RetryAfter
}

func TestACountIsRenewedWhenItsWindowEnds(t *testing.T) {
	for rule, c := range map[string]struct {
		quota policy.Quota
		left  time.Duration
	}{
		"rate_per_minute":      {policy.Quota{Per: "user", RatePerMinute: new(2)}, time.Minute},
		"executions_per_day":   {policy.Quota{Per: "user", ExecutionsPerDay: new(2)}, 2 * time.Hour},
		"executions_per_month": {policy.Quota{Per: "user", ExecutionsPerMonth: new(2)}, 50 * time.Hour},
	} {
		t.Run(rule, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				f.admits(f.claim("ada"), c.quota)
				f.admits(f.claim("ada"), c.quota)
				if retry := f.refuses(rule, f.claim("ada"), c.quota); retry != c.left+time.Second {
					t.Errorf("retry after %s, with %s left", retry, c.left)
				}
				f.admits(f.claim("bob"), c.quota)
				f.now = f.now.Add(c.left - time.Nanosecond)
				f.refuses(rule, f.claim("ada"), c.quota)
				f.now = f.now.Add(time.Nanosecond)
				f.admits(f.claim("ada"), c.quota)
			})
		})
	}
}

func TestABudgetRefusesOnceItIsSpent(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		spent := &f.ledger.usage.Caller
		for rule, c := range map[string]struct {
			quota policy.Quota
			spent *float64
			left  time.Duration
		}{
			"usd_per_day":           {policy.Quota{Per: "caller", USDPerDay: new(5.0)}, &spent.Day.USD, 2 * time.Hour},
			"usd_per_month":         {policy.Quota{Per: "caller", USDPerMonth: new(5.0)}, &spent.Month.USD, 50 * time.Hour},
			"cpu_seconds_per_day":   {policy.Quota{Per: "caller", CPUSecondsPerDay: new(5.0)}, &spent.Day.CPUSeconds, 2 * time.Hour},
			"cpu_seconds_per_month": {policy.Quota{Per: "caller", CPUSecondsPerMonth: new(5.0)}, &spent.Month.CPUSeconds, 50 * time.Hour},
		} {
			*c.spent = 4.99
			f.admits(f.claim("ada"), c.quota)
			*c.spent = 5
			if retry := f.refuses(rule, f.claim("ada"), c.quota); retry != c.left+time.Second {
				t.Errorf("%s: retry after %s, with %s left", rule, retry, c.left)
			}
		}
	})
}

func TestASlotIsFreeOnceItsExecutionHasEnded(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		quota, first := policy.Quota{Per: "tenant", Concurrency: new(1)}, f.claim("ada")
		f.admits(first, quota)
		f.admits(first, quota) // A redelivery takes no second slot.
		f.refuses("concurrency", f.claim("bob"), quota)
		f.ledger.ended[first.ID] = true
		f.admits(f.claim("bob"), quota)
		f.refuses("concurrency", f.claim("bob"), quota)
	})
}

func TestReplicasTogetherAdmitExactlyTheQuota(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		replicas := []*Limiter{f.limiter, f.replica(), f.replica()}
		var admitted atomic.Int32
		var taking sync.WaitGroup
		for i := range 30 {
			claim := f.claim("ada")
			taking.Go(func() {
				if replicas[i%3].Take(t.Context(), claim, []policy.Quota{{Per: "tenant", ExecutionsPerDay: new(10)}}) == nil {
					admitted.Add(1)
				}
			})
		}
		taking.Wait()
		if admitted.Load() != 10 {
			t.Errorf("admitted %d", admitted.Load())
		}
	})
}

func TestALostAcknowledgementNeitherCountsTwiceNorGivesBackTwice(t *testing.T) {
	// The writes are two counts for the admitted claim, and a count and its undoing for the refused one.
	for lost := 1; lost <= 4; lost++ {
		t.Run(fmt.Sprint("write ", lost), func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				perUser := policy.Quota{Per: "user", ExecutionsPerDay: new(2)}
				perTenant := policy.Quota{Per: "tenant", RatePerMinute: new(1)}
				dropped := f.Link.DropNthAck(lost, "$KV.")
				f.admits(f.claim("ada"), perUser, perTenant)
				f.refuses("rate_per_minute", f.claim("ada"), perUser, perTenant)
				if dropped() == "" {
					t.Fatal("there was no such write")
				}
				f.admits(f.claim("ada"), perUser)
				f.refuses("executions_per_day", f.claim("ada"), perUser)
			})
		})
	}
}
