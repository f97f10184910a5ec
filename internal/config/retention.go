package config

import "fmt"

// defaultAudit is the retention of the audit log if the file gives none.
const defaultAudit = 400 * day

// OfAudit returns how long the audit log is kept. By default that is at least as long as what it accounts for.
func (r Retention) OfAudit() Duration { return max(r.Audit, r.Requests, r.Output) }

func (r Retention) validate() error {
	if r.Audit != defaultAudit && r.Audit < r.OfAudit() {
		return fmt.Errorf(`retention.audit is %v, and must be at least %v, the longer of retention.requests and retention.output; `+
			`"m" means minutes, and months are written as in "18mo"`, r.Audit, r.OfAudit())
	}
	return nil
}
