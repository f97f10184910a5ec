// Package admission is the first stage: Rego decides whether a request may run and with what grant, and
// the quotas that it names are enforced.
package admission

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/admission/internal/quota"
)

// Config is what the stage works with.
type Config struct {
	Store    *store.Store
	Policies *policy.Cache
	Ledger   *audit.Ledger
	// Development is policy's input.server.development.
	Development bool
}

type stage struct {
	Config
	quotas *quota.Limiter
}

// New returns the stage.
func New(ctx context.Context, config Config) (pipeline.Stage, error) { return newStage(ctx, config) }

func newStage(ctx context.Context, config Config) (*stage, error) {
	quotas, err := quota.New(ctx, config.Store.JS, config.Ledger)
	return &stage{config, quotas}, err
}

func (s *stage) deployment(entry *sluicev1.Entry, now time.Time) policy.Deployment {
	return policy.Deployment{
		Server:      policy.Server{Development: s.Development},
		Usage:       s.Ledger.Spent(entry.Tenant, entry.Result.Caller, entry.Result.User, now),
		Session:     policy.SessionOf(entry),
		Plugins:     policy.Plugins(s.Store.Registry.Current(store.KindPlugin)),
		Credentials: policy.Credentials(s.Store.Workers.All(), entry.Tenant),
	}
}

func (s *stage) Handle(ctx context.Context, x *pipeline.Execution) error {
	began := time.Now()
	request := x.Request
	needsAccess := request.Repo != nil || len(request.Secrets) > 0
	if needsAccess && s.Store.Workers.Awaited(x.Time) {
		return pipeline.Later(store.WorkerPoll)
	}
	// This revision governs the execution to its end, whatever is pushed meanwhile.
	compiled, err := s.Policies.Live(ctx)
	if err != nil {
		return err
	}
	x.Result.PolicyRevision = compiled.Revision
	deployment := s.deployment(x.Entry, began)
	if x.Facts, err = json.Marshal(policy.Facts{Deployment: deployment}); err != nil {
		return err
	}

	decision := compiled.Admit(ctx, policy.OriginOf(x.Entry), request, deployment)
	if len(decision.Deny) == 0 {
		err := s.quotas.Take(ctx, quota.Claim{
			Tenant: x.Tenant, Caller: x.Result.Caller, User: request.User, ID: x.ID(), Journal: x.RequestSeq, Now: began,
		}, decision.Quotas)
		if refused, ok := errors.AsType[*refusal.Error](err); ok {
			decision.Deny = append(decision.Deny, refused.Reason())
			x.Result.RetryAfter = durationpb.New(refused.RetryAfter)
		} else if err != nil {
			return err
		}
	}
	x.Result.Warnings = decision.Warn
	x.Result.Timings.AdmissionMs = pipeline.Milliseconds(time.Since(began))
	if len(decision.Deny) > 0 {
		x.Finish("admission", sluicev1.Status_STATUS_DENIED, decision.Deny...)
		return ctx.Err() // A decision cut short by a shutdown is not a denial.
	}
	x.Advance("admission", pipeline.StepAnalysis)
	return decision.Record(x.Entry)
}
