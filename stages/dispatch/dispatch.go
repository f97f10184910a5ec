// Package dispatch is the third dlp: it starts a sandbox, claims the execution,
// runs the code with the egress gateway beside it, and sends all that comes out
// through the DLP stage. It imports no other stage.
//
// One run is told top to bottom in run.go. A session is opened in open.go and
// kept in live_session.go, its turns are told in turn.go, its sandbox is shared in loans.go, and its files are saved in autosave.go.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// Config is what the stage works with. It serves one back end.
type Config struct {
	Store    *store.Store
	Policies *policy.Cache
	Gateway  *egress.Gateway
	Backend  sandboxes.Backend
	Health   *failover.Health
	// Sessions keeps the sessions that open on the back end.
	Sessions *SessionManager
	Price    pricing.Price
	// DLPTimeout is how long a run waits for a DLP stage that does not answer. The default is 30 s.
	DLPTimeout time.Duration
	Log        *slog.Logger
}

// A Stage is a [pipeline.Stage] that has sandboxes to clear away.
type Stage struct {
	config   Config
	key      []byte
	clearing sync.WaitGroup
}

// New returns the stage.
func New(ctx context.Context, config Config) (*Stage, error) {
	config.DLPTimeout = cmp.Or(config.DLPTimeout, 30*time.Second)
	key, err := config.Store.FingerprintKey(ctx)
	return &Stage{config: config, key: key}, err
}

// Wait returns when the sandboxes of finished runs are destroyed. That happens
// after the result is sent, so that the caller does not wait for it.
func (s *Stage) Wait() { s.clearing.Wait() }

// Handle runs an execution, or settles one that another worker claimed and lost.
func (s *Stage) Handle(ctx context.Context, x *pipeline.Execution) error {
	request, err := s.config.Store.Journal.Request(ctx, x)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if x.Step == pipeline.StepRunning || x.Step == pipeline.StepCanceling {
		s.config.Price.ChargeLost(x)
	}
	switch {
	case x.Step == pipeline.StepCanceling:
		return s.abandon(ctx, x, sluicev1.Status_STATUS_CANCELED)
	case x.Step == pipeline.StepRunning && (!request.GetRetry() || x.Attempt >= maxAttempts):
		return s.abandon(ctx, x, sluicev1.Status_STATUS_INTERRUPTED, failover.Lost())
	case request == nil:
		x.Finish("result", sluicev1.Status_STATUS_ERROR, failover.Erased(stage))
		return nil
	}
	if held, err := s.holdBack(ctx, x); held {
		return err
	}
	if x.Turn != nil {
		return s.place(ctx, x, request)
	}
	policy, err := s.config.Policies.Get(ctx, x.Result.PolicyRevision)
	if err != nil {
		return err
	}
	claim, err := s.admit(ctx, x)
	if claim == nil {
		return err
	}
	r := &run{Config: s.config, x: x, request: request, policy: policy, began: time.Now()}
	defer s.clearing.Go(func() {
		defer claim.Release()
		r.clear()
	})
	defer r.keepLeases()()
	if ok, err := r.openVolumes(ctx); !ok {
		return err
	}
	defer r.volumes.Release()
	return r.execute(ctx, s.key)
}

const (
	stage = "dispatch"
	// maxAttempts bounds the starts of a request that allows retries.
	maxAttempts = 3
)

// abandon ends a run whose worker is gone, with the output that it had released.
func (s *Stage) abandon(ctx context.Context, x *pipeline.Execution, status sluicev1.Status, reasons ...*sluicev1.Reason) error {
	x.Finish("result", status, reasons...)
	return s.config.Store.Events.FillOutput(ctx, x.Tenant, x.Attempt, x.Result)
}
