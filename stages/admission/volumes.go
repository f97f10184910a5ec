package admission

import (
	"context"

	"github.com/sluice-run/sluice/internal/policy"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// admit asks the live policy about a request that will not run, and that stands for the deletion of a volume.
func (s *stage) admit(ctx context.Context, entry *sluicev1.Entry, request *sluicev1.Request) (policy.Admission, error) {
	compiled, err := s.Policies.Live(ctx)
	if err != nil {
		return policy.Admission{}, err
	}
	origin := policy.OriginOf(entry)
	return compiled.Admit(ctx, origin, request, s.deployment(entry, origin.Time)), nil
}
