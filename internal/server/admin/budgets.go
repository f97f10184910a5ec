package admin

import (
	"context"
	"fmt"
	"time"
)

// CheckRetention refuses a policy whose budgets count more of the audit log than is kept. They would start again
// from zero as records expire.
func (s *Server) CheckRetention(ctx context.Context, digest string) error {
	const day = 24 * time.Hour
	if s.KeepAudit == 0 || s.KeepAudit >= 31*day {
		return nil
	}
	compiled, err := s.Policies.Get(ctx, digest)
	if err != nil {
		return err
	}
	if period := compiled.UsagePeriod(); period > s.KeepAudit {
		return fmt.Errorf("the policy has a budget that is counted from up to %dd of the audit log, and retention.audit is %v: "+
			"raise it to %[1]dd, or remove the budget", period/day, s.KeepAudit)
	}
	return nil
}
