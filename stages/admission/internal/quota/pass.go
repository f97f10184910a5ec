package quota

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
)

var errNothingToCount = errors.New("no quota limits the rate")

// Pass is [Limiter.Take] for work that is not an execution. It counts only towards rates and takes no slot, but is
// refused while any other quota is spent. A refusal by one quota does not give back what another has counted.
func (l *Limiter) Pass(ctx context.Context, claim Claim, quotas []policy.Quota) error {
	claim.Now = claim.Now.UTC()
	if err := l.checkBudgets(ctx, claim, quotas); err != nil {
		return err
	}
	for _, per := range []string{"user", "caller", "tenant"} {
		own := slices.DeleteFunc(slices.Clone(quotas), func(q policy.Quota) bool {
			return q.Per != per || q.RatePerMinute == nil && q.ExecutionsPerDay == nil && q.ExecutionsPerMonth == nil
		})
		if len(own) == 0 {
			continue
		}
		if err := l.pass(ctx, claim, per, own); err != nil && !errors.Is(err, errNothingToCount) {
			return err
		}
	}
	return nil
}

func (l *Limiter) pass(ctx context.Context, claim Claim, per string, quotas []policy.Quota) error {
	lock := &l.locks[maphash.String(l.seed, claim.Tenant)%uint64(len(l.locks))]
	lock.Lock()
	defer lock.Unlock()
	return l.update(ctx, claim.key(per), func(c *counts) error {
		c.roll(claim)
		for _, q := range quotas {
			if err := c.check(claim, q); err != nil {
				return err
			}
		}
		if !slices.ContainsFunc(quotas, func(q policy.Quota) bool { return q.RatePerMinute != nil }) {
			return errNothingToCount
		}
		c.Minute.Count++
		return nil
	})
}

func (c *counts) roll(claim Claim) {
	c.Minute.roll(claim.Now, claim.Now.Add(time.Minute))
	c.Day.roll(claim.Now, claim.dayEnd())
	c.Month.roll(claim.Now, claim.monthEnd())
}

// check refuses a claim if one of a quota's counts has been reached.
func (c *counts) check(claim Claim, q policy.Quota) error {
	for _, count := range []struct {
		rule  string
		limit *int
		window
	}{
		{"executions_per_month", q.ExecutionsPerMonth, c.Month},
		{"executions_per_day", q.ExecutionsPerDay, c.Day},
		{"rate_per_minute", q.RatePerMinute, c.Minute},
	} {
		if count.limit != nil && count.Count >= *count.limit {
			return claim.refuse(q.Per, count.rule, *count.limit, count.End)
		}
	}
	return nil
}
