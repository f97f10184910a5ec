// Package dryrun shows what a policy would decide on a sample request, without running or storing it.
package dryrun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// An Outcome is what admission and placement would decide, with nothing run.
type Outcome struct {
	// Decision is "allowed", "held" or "denied".
	Decision string             `json:"decision"`
	Reasons  []*sluicev1.Reason `json:"reasons"`
	Warnings []*sluicev1.Reason `json:"warnings"`
	Grant    json.RawMessage    `json:"grant,omitempty"`
	Quotas   []policy.Quota     `json:"quotas,omitempty"`
	Backends []string           `json:"backends,omitempty"`
	Analysis *policy.Analysis   `json:"analysis,omitempty"`
	// Fired has a line for each rule that produced a value: gate, position and name.
	Fired []string `json:"fired"`
}

// A Setting is all that policy sees besides the sample.
type Setting struct {
	Origin     policy.Origin
	Deployment policy.Deployment
	Backends   []store.Backend
	// PluginCache has the analyzers. If it can fetch none, only the built-in ones run.
	PluginCache *analyze.PluginCache
	// Languages returns the languages of a template.
	Languages func(template string) ([]sandboxes.Language, error)
}

// Try admits, analyses and places a sample. Nothing else may be using the policy.
func (s Setting) Try(ctx context.Context, compiled *policy.Policy, sample *sluicev1.Request) (*Outcome, error) {
	err := request.Normalize(sample, s.Languages)
	if err != nil {
		return nil, fmt.Errorf("the request is invalid: %w", err)
	}
	result := new(Outcome)
	compiled.Fired = func(gate, rule string) { result.Fired = append(result.Fired, gate+" "+rule) }
	s.Origin.Time, sample.Id = time.Now(), cmp.Or(sample.Id, "sample")
	facts := policy.Facts{Deployment: s.Deployment}
	admission := compiled.Admit(ctx, s.Origin, sample, facts.Deployment)
	var placement policy.Placement
	if admission.Grant != nil {
		if facts.Analysis, err = s.analyze(ctx, compiled, admission, sample); err != nil {
			return nil, err
		}
		placement = compiled.Place(ctx, s.Origin, sample, admission.Grant, facts)
		result.Analysis = facts.Analysis
		result.Quotas = admission.Quotas
		result.Backends = placement.Backends
		result.Grant, err = wire.JSON.Marshal(admission.Grant)
	}
	deny := slices.Concat(admission.Deny, placement.Deny)
	hold := slices.Concat(admission.Hold, placement.Hold)
	result.Warnings = append(append([]*sluicev1.Reason{}, admission.Warn...), placement.Warn...)
	switch {
	case len(deny) > 0:
		result.Decision, result.Reasons, result.Backends = "denied", deny, nil
	case len(hold) > 0:
		result.Decision, result.Reasons = "held", hold
	default:
		result.Decision, result.Reasons = "allowed", []*sluicev1.Reason{}
	}
	return result, err
}

func (s Setting) analyze(
	ctx context.Context, policy *policy.Policy, admission policy.Admission, sample *sluicev1.Request,
) (*policy.Analysis, error) {
	entry := &sluicev1.Entry{Tenant: s.Origin.Tenant, Result: new(sluicev1.Result)}
	if err := admission.Record(entry); err != nil {
		return nil, err
	}
	entry.Result.Grant = &sluicev1.Grant{Analyzers: slices.DeleteFunc(slices.Clone(admission.Grant.Analyzers),
		func(a *sluicev1.Analyzer) bool {
			return s.PluginCache.Fetch == nil && s.PluginCache.Host.Builtin(a.Name) == nil
		})}
	report, err := analyze.Run(ctx, analyze.Job{
		PluginCache: s.PluginCache, Scanner: policy.Scanner, Entry: entry, Request: sample,
		Open: func(string) (io.Reader, error) { return nil, errors.New("a sample's files must be inline") },
	})
	if err != nil {
		return nil, err
	}
	report.Backends = s.Backends
	return report.Analysis, nil
}
