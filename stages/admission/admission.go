// Package admission is the first gate: Rego decides whether a request may run
// and with what grant, and the quotas that it names are enforced. It imports no
// other stage.
package admission

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/judge"
	"github.com/sluice-run/sluice/internal/quota"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Config is what the stage works with.
type Config struct {
	Store    *store.Store
	Policies *judge.Library
	Ledger   *audit.Ledger
	// Development is policy's input.server.development.
	Development bool
}

type stage struct {
	Config
	quotas *quota.Keeper
}

// New returns the stage.
func New(ctx context.Context, config Config) (pipeline.Stage, error) {
	quotas, err := quota.New(ctx, config.Store.JS, config.Ledger)
	return &stage{config, quotas}, err
}

func (s *stage) Handle(ctx context.Context, x *pipeline.Execution) error {
	began := time.Now()
	request := x.Request
	needsAccess := request.Repo != nil || len(request.Secrets) > 0
	if needsAccess && s.Store.Workers.Awaited(x.Time) {
		return pipeline.Later(store.WorkerPoll)
	}
	// This revision governs the execution to its end, whatever is pushed meanwhile.
	policy, err := s.Policies.Live(ctx)
	if err != nil {
		return err
	}
	x.Result.PolicyRevision = policy.Revision
	deployment := judge.Deployment{
		Server:      judge.Server{Development: s.Development},
		Usage:       s.Ledger.Spent(x.Tenant, x.Result.Caller, request.User, began),
		Session:     judge.SessionOf(x.Entry),
		Plugins:     judge.Plugins(s.Store.Registry.Current(store.KindPlugin)),
		Credentials: judge.Credentials(s.Store.Workers.All(), x.Tenant),
	}
	if x.Facts, err = json.Marshal(judge.Facts{Deployment: deployment}); err != nil {
		return err
	}

	decision := policy.Admit(ctx, judge.OriginOf(x.Entry), request, deployment)
	if len(decision.Deny) == 0 {
		err := s.quotas.Take(ctx, quota.Claim{Tenant: x.Tenant, Caller: x.Result.Caller, User: request.User, ID: x.ID(), Journal: x.RequestSeq, Now: began}, decision.Quotas)
		if refusal := (*quota.Refusal)(nil); errors.As(err, &refusal) {
			decision.Deny = append(decision.Deny, pipeline.Reason(pipeline.StepAdmission, "quota-"+refusal.Rule, "%s", refusal.Message))
			x.Result.RetryAfter = durationpb.New(refusal.RetryAfter)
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
