package admission

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/admission/internal/intake"
	"github.com/sluice-run/sluice/stages/admission/internal/janitor"
)

// Options configures all that [Start] starts.
type Options struct {
	Config
	Sessions *sessions.Manager
	// Languages returns the languages of a template.
	Languages func(ctx context.Context, template string) ([]sandboxes.Language, error)
	// MaxBacklog bounds each tenant's executions that have no final result.
	MaxBacklog int
	// MaxUploadMB bounds what each tenant uploads through this replica in a day.
	MaxUploadMB int
	// KeepRequests, KeepOutput and KeepAudit are the retention periods.
	KeepRequests, KeepOutput, KeepAudit time.Duration
	// WorkerWait is how long an execution waits when none of its back ends has a worker.
	WorkerWait time.Duration
	// OneShot leaves out the janitor, for a process that serves one request and stores nothing.
	OneShot bool
	// Name is this process's name in the audit log.
	Name     string
	Observer intake.Observer
	Log      *slog.Logger
}

// A Service answers clients' requests and runs the janitor.
type Service struct {
	// Stage handles the admission queue. The caller runs it with [pipeline.Run].
	Stage pipeline.Stage

	intake        *intake.Server
	stopJanitor   context.CancelFunc
	janitor       sync.WaitGroup
	stopMeasuring func()
}

// Start returns once clients' requests are being accepted. The context bounds the start only.
func Start(ctx context.Context, o Options) (*Service, error) {
	stage, err := newStage(ctx, o.Config)
	if err != nil {
		return nil, err
	}
	stopMeasuring, err := o.Store.MeasureSpace()
	if err != nil {
		return nil, err
	}
	clients, err := intake.Start(intake.Config{
		Store: o.Store, Ledger: o.Ledger, Sessions: o.Sessions, Languages: o.Languages,
		MaxBacklog: o.MaxBacklog, MaxUploadMB: o.MaxUploadMB, Kept: max(o.KeepRequests, o.KeepOutput),
		AdmitFileOperation: stage.admitFileOperation, Admit: stage.admit, Observer: o.Observer, Log: o.Log,
	})
	if err != nil {
		stopMeasuring()
		return nil, err
	}
	running, stop := context.WithCancel(context.Background())
	s := &Service{Stage: stage, intake: clients, stopJanitor: stop, stopMeasuring: stopMeasuring}
	if !o.OneShot {
		j := &janitor.Janitor{
			Store: o.Store, Ledger: o.Ledger, WorkerWait: o.WorkerWait, Name: o.Name, Log: o.Log,
			Retention: janitor.Retention{Requests: o.KeepRequests, Output: o.KeepOutput, Audit: o.KeepAudit},
		}
		s.janitor.Go(func() { j.Run(running) })
	}
	return s, nil
}

// StopIntake takes no new requests. Callers who already wait for a result still get it.
func (s *Service) StopIntake() { s.intake.Stop() }

// Close answers the callers who still wait with what is known, and stops the janitor.
func (s *Service) Close() {
	s.intake.Close()
	s.stopJanitor()
	s.janitor.Wait()
	s.stopMeasuring()
}
