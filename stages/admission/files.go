package admission

import (
	"context"
	"encoding/json"

	"github.com/sluice-run/sluice/internal/policy"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/admission/internal/quota"
)

// admitFileOperation is Handle for an operation that is judged as a turn would be, but has no place in the journal.
// It fills in the entry, or returns why the operation is denied.
func (s *stage) admitFileOperation(
	ctx context.Context, operation string, entry *sluicev1.Entry, turn *sluicev1.Request,
) (deny []*sluicev1.Reason, err error) {
	compiled, err := s.Policies.Live(ctx)
	if err != nil {
		return nil, err
	}
	origin := policy.OriginOf(entry)
	facts := policy.Facts{Deployment: s.deployment(entry, origin.Time)}
	facts.Session.FileOperation = operation
	entry.Result.PolicyRevision = compiled.Revision
	if entry.Facts, err = json.Marshal(facts); err != nil {
		return nil, err
	}
	facts.Analysis = &policy.Analysis{Backends: s.Store.Workers.Backends()}
	decision := compiled.AdmitFileOperation(ctx, origin, turn, facts)
	entry.Result.Warnings = decision.Warn
	if len(decision.Deny) > 0 {
		return decision.Deny, nil
	}
	claim := quota.Claim{Tenant: entry.Tenant, Caller: entry.Result.Caller, User: turn.User, Now: origin.Time}
	if err := s.quotas.Pass(ctx, claim, decision.Quotas); err != nil {
		return nil, err
	}
	return nil, decision.Record(entry)
}
