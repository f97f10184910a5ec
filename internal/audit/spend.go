package audit

import (
	"time"

	"github.com/sluice-run/sluice/internal/policy"
)

// An account is the keyed hash of a tenant, or of one of its callers or users.
type account int64

// accounts returns those of a tenant, a caller and a user's alias, in that order.
func (key hashKey) accounts(tenant, caller, alias string) [3]account {
	return [3]account{
		account(key.number("tenant's account", tenant)),
		account(key.number("caller's account", tenant, caller)),
		account(key.number("user's account", tenant, alias)),
	}
}

// A tally is what an account spent in the day and the month of its latest charge.
type tally struct {
	// latest is in seconds since 1970.
	latest int64
	// owner is the hash of a user's pseudonym, by which the tally is found once the name has been destroyed.
	owner int64
	policy.Periods
}

// at returns the spending of the day and of the month that contain a time.
func (t tally) at(now time.Time) (periods policy.Periods) {
	latest := time.Unix(t.latest, 0).UTC()
	if monthOf(latest).Equal(monthOf(now)) {
		periods.Month = t.Month
		if latest.Day() == now.UTC().Day() {
			periods.Day = t.Day
		}
	}
	return periods
}

func monthOf(moment time.Time) time.Time {
	year, month, _ := moment.UTC().Date()
	return time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
}

func (key hashKey) owner(tenant, pseudonym string) int64 {
	return key.number("owner", tenant, pseudonym)
}

type tallies map[account]tally

// charge adds what a record used to its run's accounts. It asks earlier for a tally that it does not hold.
func (spent tallies) charge(key hashKey, run *Run, record *Record, earlier func(account) tally) {
	const user = 2
	for i, account := range key.accounts(run.Tenant, run.Caller, run.person.alias) {
		before, held := spent[account]
		if !held {
			before = earlier(account)
		}
		after := tally{latest: record.Time.Unix(), Periods: before.at(record.Time)}
		if i == user && run.person.pseudonym != "" {
			if run.person.name == "" {
				continue // The user has been forgotten.
			}
			after.owner = key.owner(run.Tenant, run.person.pseudonym)
		}
		for _, period := range []*policy.Spent{&after.Day, &after.Month} {
			if record.Next != "" { // A note adds to an execution that has been counted.
				period.Executions++
			}
			period.CPUSeconds += record.Used.CPUSeconds
			period.USD += record.Used.USD
		}
		spent[account] = after
	}
}
