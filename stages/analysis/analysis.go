// Package analysis is the second gate: WASM plugins read the code, and Rego
// decides whether it may run, whether a person must approve it, and where. It
// imports no other stage.
package analysis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// Config is what the stage works with.
type Config struct {
	Store    *store.Store
	Policies *policy.Cache
	Host     *plugins.Host
	// TrustedKeys, if there are any, must have signed each pushed plugin.
	TrustedKeys []string
}

// A Stage is a [pipeline.Stage] that can also analyse the files of sessions.
type Stage struct {
	Config
	cache *analyze.PluginCache
	cores *fair.Slots
}

// leastCharged is the scanning time below which an execution has no usage until it runs.
const leastCharged = 100 * time.Millisecond

// New returns the stage.
func New(config Config) *Stage {
	s := &Stage{Config: config, cores: fair.Cores()}
	s.cache = &analyze.PluginCache{Host: config.Host, Fetch: s.fetch}
	return s
}

// Handle analyses an execution, and denies, holds or queues it.
func (s *Stage) Handle(ctx context.Context, x *pipeline.Execution) error {
	began := time.Now()
	if s.Store.Workers.Awaited(x.Time) {
		return pipeline.Later(store.WorkerPoll)
	}
	decision, err := s.decide(ctx, x)
	switch unusable := analyze.Unusable(""); {
	case errors.As(err, &unusable):
		decision.Deny = append(decision.Deny, pipeline.Reason(pipeline.StepAnalysis, "not-analyzed", "%s", unusable))
	case errors.Is(err, store.ErrNotFound):
		x.Finish("placement", sluicev1.Status_STATUS_ERROR, failover.Erased(pipeline.StepAnalysis))
		return nil
	case err != nil:
		return err
	}
	x.Backends, x.Result.Attempts = decision.Backends, decision.Unfit
	x.Result.Warnings = append(x.Result.Warnings, decision.Warn...)
	x.Result.Timings.AnalysisMs = pipeline.Milliseconds(time.Since(began))
	switch hold := slices.Concat(x.HoldReasons, decision.Hold); {
	case len(decision.Deny) > 0:
		x.Finish("placement", sluicev1.Status_STATUS_DENIED, decision.Deny...)
	case len(hold) > 0:
		x.Result.Hold = &sluicev1.Hold{Reasons: hold, ExpiresAt: timestamppb.New(time.Now().Add(x.HoldFor.AsDuration()))}
		x.Advance("placement", pipeline.StepHeld)
	case x.Turn.GetHolder() != "":
		sessions.Pass(x, "placement", x.Turn.Holder)
	default:
		failover.Queue(x, "placement", s.Store.Workers.Backends())
	}
	return ctx.Err() // A decision cut short by a shutdown is not a denial.
}

func (s *Stage) decide(ctx context.Context, x *pipeline.Execution) (none policy.Placement, err error) {
	request, err := s.Store.Journal.Request(ctx, x)
	if err != nil {
		return none, err
	}
	compiled, err := s.Policies.Get(ctx, x.Result.PolicyRevision)
	if err != nil {
		return none, err
	}
	facts, err := policy.FactsOf(x.Entry)
	if err != nil {
		return none, err
	}
	report, err := s.analyze(ctx, x, analyze.Job{
		PluginCache: s.cache, Scanner: compiled.Scanner, Entry: x.Entry, Request: request,
		Open: func(object string) (io.Reader, error) { return s.Store.Objects.Read(ctx, x.Tenant, object) },
	})
	if err != nil {
		return none, err
	}
	if seconds := report.ScanTime.Seconds(); report.ScanTime >= leastCharged {
		x.Result.Usage = &sluicev1.Usage{CpuSeconds: seconds, ScanSeconds: seconds}
	}
	facts.Analysis, x.Result.Analyzers = report.Analysis, report.Analyzers
	x.Result.Warnings = append(x.Result.Warnings, report.Warnings...)
	facts.Analysis.Backends = s.Store.Workers.Backends()
	decision := compiled.Place(ctx, policy.OriginOf(x.Entry), request, x.Result.Grant, facts)

	analyze.Trim(facts.Analysis)
	x.Result.Findings = policy.Findings(facts.Analysis.Findings)
	x.Result.Capabilities = facts.Analysis.Capabilities
	x.Facts, err = json.Marshal(facts)
	return decision, err
}

// fetch returns a pushed module. Its signature is checked here as well as at the
// push, since the store is not this worker's to trust.
func (s *Stage) fetch(ctx context.Context, name, digest string) ([]byte, error) {
	revision, err := s.Store.Registry.Find(ctx, store.KindPlugin, name, digest)
	if errors.Is(err, store.ErrNotFound) {
		return nil, analyze.Unusable(fmt.Sprintf("analyzer %s has never been pushed with the digest %s", name, digest))
	}
	if err != nil {
		return nil, err
	}
	if err := signing.Trusted(s.TrustedKeys).Verify(store.KindPlugin, digest, revision.Signature); err != nil {
		return nil, analyze.Unusable(fmt.Sprintf("analyzer %s: %v", name, err))
	}
	return s.Store.Blobs.ReadAll(ctx, store.KindPlugin, store.BlobName(digest))
}
