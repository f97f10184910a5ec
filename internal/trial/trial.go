// Package trial shows what a policy would decide on a sample request, without
// running or storing it. It knows no stage.
package trial

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/examine"
	"github.com/sluice-run/sluice/internal/judge"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
)

// An Outcome is what admission and placement would decide, with nothing run.
type Outcome struct {
	// Decision is "allowed", "held" or "denied".
	Decision string             `json:"decision"`
	Reasons  []*sluicev1.Reason `json:"reasons"`
	Warnings []*sluicev1.Reason `json:"warnings"`
	Grant    json.RawMessage    `json:"grant,omitempty"`
	Quotas   []judge.Quota      `json:"quotas,omitempty"`
	Backends []string           `json:"backends,omitempty"`
	Analysis *judge.Analysis    `json:"analysis,omitempty"`
	// Fired has a line for each rule that produced a value: gate, position and name.
	Fired []string `json:"fired"`
}

// A Setting is all that policy sees besides the sample.
type Setting struct {
	Origin     judge.Origin
	Deployment judge.Deployment
	Backends   []store.Backend
	// Shelf has the analyzers. If it can fetch none, only the built-in ones run.
	Shelf *examine.Shelf
	// Languages returns the languages of a template.
	Languages func(template string) ([]sandboxes.Language, error)
}

// Try admits, analyses and places a sample. Nothing else may be using the policy.
func (s Setting) Try(ctx context.Context, policy *judge.Policy, sample *sluicev1.Request) (*Outcome, error) {
	err := request.Normalize(sample, s.Languages)
	if err != nil {
		return nil, fmt.Errorf("the request is invalid: %w", err)
	}
	result := new(Outcome)
	policy.Fired = func(gate, rule string) { result.Fired = append(result.Fired, gate+" "+rule) }
	s.Origin.Time, sample.Id = time.Now(), cmp.Or(sample.Id, "sample")
	facts := judge.Facts{Deployment: s.Deployment}
	admission := policy.Admit(ctx, s.Origin, sample, facts.Deployment)
	var placement judge.Placement
	if admission.Grant != nil {
		if facts.Analysis, err = s.analyze(ctx, policy, admission, sample); err != nil {
			return nil, err
		}
		placement = policy.Place(ctx, s.Origin, sample, admission.Grant, facts)
		result.Analysis, result.Quotas, result.Backends = facts.Analysis, admission.Quotas, placement.Backends
		result.Grant, err = wire.JSON.Marshal(admission.Grant)
	}
	deny, hold := slices.Concat(admission.Deny, placement.Deny), slices.Concat(admission.Hold, placement.Hold)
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

func (s Setting) analyze(ctx context.Context, policy *judge.Policy, admission judge.Admission, sample *sluicev1.Request) (*judge.Analysis, error) {
	entry := &sluicev1.Entry{Tenant: s.Origin.Tenant, Result: new(sluicev1.Result)}
	if err := admission.Record(entry); err != nil {
		return nil, err
	}
	entry.Result.Grant = &sluicev1.Grant{Analyzers: slices.DeleteFunc(slices.Clone(admission.Grant.Analyzers), func(a *sluicev1.Analyzer) bool {
		return s.Shelf.Fetch == nil && s.Shelf.Host.Builtin(a.Name) == nil
	})}
	report, err := examine.Run(ctx, examine.Job{
		Shelf: s.Shelf, Scanner: policy.Scanner, Entry: entry, Request: sample,
		Open: func(string) (io.Reader, error) { return nil, errors.New("a sample's files must be inline") },
	})
	if err != nil {
		return nil, err
	}
	report.Backends = s.Backends
	return report.Analysis, nil
}
