package policy

import "time"

// UsagePeriod returns how much of the audit log the policy's decisions can rely on: a month or a day if it has a
// budget or reads `input.usage` for that period, and otherwise zero.
func (p *Policy) UsagePeriod() time.Duration {
	const day = 24 * time.Hour
	mentioned := p.engine.Mentioned()
	relies := func(period string) bool {
		return mentioned["usd_per_"+period] || mentioned["cpu_seconds_per_"+period] || (mentioned["usage"] && mentioned[period])
	}
	switch {
	case relies("month"):
		return 31 * day
	case relies("day"):
		return day
	}
	return 0
}
