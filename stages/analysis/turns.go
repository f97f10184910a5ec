package analysis

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

const (
	// quickJob is how long a job may go on without one of its tenant's cores. Nearly all are done long before, so
	// they never wait for a long one.
	quickJob = 200 * time.Millisecond
	// cancelPoll is how often a long job asks whether its execution has ended.
	cancelPoll = 500 * time.Millisecond
)

var errNoCore = errors.New("the tenant's other jobs have every core")

// analyze runs a job, and stops it with [pipeline.ErrConflict] if the execution is canceled.
func (s *Stage) analyze(ctx context.Context, x *pipeline.Execution, job analyze.Job) (analyze.Report, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tenant, id, seq := x.Tenant, x.ID(), x.Seq
	defer time.AfterFunc(cancelPoll, func() { s.stopIfMovedOn(ctx, stop, tenant, id, seq) }).Stop()
	return s.inTurn(ctx, tenant, job)
}

// inTurn runs a job. One that turns out to be long, while its tenant has every core, is stopped, and starts again when
// its turn comes.
func (s *Stage) inTurn(ctx context.Context, tenant string, job analyze.Job) (analyze.Report, error) {
	report, err := s.tryQuickly(ctx, tenant, job)
	if errors.Is(err, errNoCore) {
		if err := s.cores.Acquire(ctx, tenant); err != nil {
			return report, err
		}
		defer s.cores.Release(tenant)
		report, err = analyze.Run(ctx, job)
	}
	if ctx.Err() != nil {
		return report, context.Cause(ctx)
	}
	return report, err
}

func (s *Stage) tryQuickly(ctx context.Context, tenant string, job analyze.Job) (analyze.Report, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	gotCore := make(chan bool, 1)
	slow := time.AfterFunc(quickJob, func() {
		got := s.cores.TryAcquire(tenant)
		if !got {
			stop(errNoCore)
		}
		gotCore <- got
	})
	defer func() {
		if !slow.Stop() && <-gotCore {
			s.cores.Release(tenant)
		}
	}()
	report, err := analyze.Run(ctx, job)
	if ctx.Err() != nil { // Whatever came of it, it may have been cut short.
		return report, context.Cause(ctx)
	}
	return report, err
}

func (s *Stage) stopIfMovedOn(ctx context.Context, stop context.CancelCauseFunc, tenant, id string, seq uint64) {
	for tick := time.Tick(cancelPoll); ; {
		if head, err := s.Store.Journal.Head(ctx, tenant, id); err == nil && head.Seq > seq {
			stop(pipeline.ErrConflict)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
