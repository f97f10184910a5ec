package policy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/policies"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Policy is one revision, ready to decide. It is safe for concurrent use.
type Policy struct {
	Revision string
	// Detectors are the bundle's own. Scanner has those and the built-in ones.
	Detectors []scan.Detector
	Scanner   *scan.Scanner
	// Fired, if set, is told of each rule that produces a value.
	Fired func(gate, rule string)

	engine   *policies.Engine
	harmless *lru.Cache[releaseKind, bool]
}

// Compile prepares a bundle that has already passed [Check].
func Compile(ctx context.Context, bundle policies.Bundle) (*Policy, error) {
	engine, err := policies.Compile(ctx, bundle)
	if err != nil {
		return nil, err
	}
	p := &Policy{Revision: bundle.Digest(), engine: engine}
	if p.harmless, err = lru.New[releaseKind, bool](10_000); err != nil {
		return nil, err
	}
	var detectors []exact[scan.Detector]
	if err := engine.Data("detectors", &detectors); err != nil {
		return nil, err
	}
	p.Detectors = values(detectors)
	if p.Scanner, err = scan.New(p.Detectors); err != nil {
		return nil, fmt.Errorf("detectors: %w", err)
	}
	return p, nil
}

// Load reads and checks the bundle at a path. An empty path means the default bundle.
func Load(ctx context.Context, path string) (policies.Bundle, *Policy, error) {
	if path == "" {
		bundle := policies.Default()
		policy, err := Compile(ctx, bundle)
		return bundle, policy, err
	}
	bundle, err := policies.Load(path)
	if err != nil {
		return nil, nil, err
	}
	policy, err := Check(ctx, bundle, false)
	if err != nil {
		return nil, nil, fmt.Errorf("the policy in %s has mistakes:\n%w", path, err)
	}
	return bundle, policy, nil
}

// Check compiles a bundle that a person has edited, and refuses one that
// misspells a name or gives a decision in the wrong form.
func Check(ctx context.Context, bundle policies.Bundle, strict bool) (*Policy, error) {
	if err := policies.Check(bundle, strict); err != nil {
		return nil, err
	}
	p, err := Compile(ctx, bundle)
	if err != nil {
		return nil, err
	}
	if err := p.checkRoutes(); err != nil {
		return nil, err
	}
	// Evaluate a sample input, to find settings of the wrong type. An error from a built-in is ignored, since the
	// sample may have caused it.
	origin := Origin{Tenant: "default"}
	sample := &sluicev1.Request{Language: "python", Code: "pass"}
	_, admission := p.admit(ctx, origin, sample, Deployment{})
	_, placement := p.place(ctx, origin, sample, new(sluicev1.Grant), Facts{Analysis: new(Analysis)})
	for _, err := range []error{admission, placement} {
		if err != nil && !strings.Contains(err.Error(), "eval_builtin_error") {
			return nil, err
		}
	}
	return p, nil
}

func (p *Policy) evaluate(ctx context.Context, gate string, origin Origin, input, decision any) error {
	query := policies.Query{Gate: gate, Input: input, Time: origin.Time}
	if p.Fired != nil {
		query.Fired = func(rule string) { p.Fired(gate, rule) }
	}
	return p.engine.Evaluate(ctx, query, decision)
}

// A Verdict is the part of a decision that admission and placement share.
type Verdict struct {
	Deny, Warn, Hold []*sluicev1.Reason
}

// failed is the verdict when policy could not decide.
func failed(stage string, err error) Verdict {
	return Verdict{
		Deny: []*sluicev1.Reason{
			pipeline.Reason(stage, "policy-error", "the policy could not decide, so the request is denied: %.500v", err),
		},
	}
}

type verdictRules struct {
	Deny reasons `json:"deny"`
	Warn reasons `json:"warn"`
	Hold reasons `json:"hold"`
}

func (v verdictRules) verdict(stage string) Verdict {
	return Verdict{v.Deny.from(stage, "deny"), v.Warn.from(stage, "warn"), v.Hold.from(stage, "hold")}
}

// reasons is a Rego set of strings or {"rule","message"} objects.
type reasons []reason

type reason struct {
	Rule    string `json:"rule"`
	Message string `json:"message"`
}

func (r *reason) UnmarshalJSON(data []byte) error {
	type fields reason
	if json.Unmarshal(data, &r.Message) != nil && json.Unmarshal(data, (*fields)(r)) != nil {
		return errors.New(`a reason must be a string or {"rule": …, "message": …}`)
	}
	return nil
}

func (rs reasons) from(stage, rule string) (all []*sluicev1.Reason) {
	const most = 50
	for _, r := range rs[:min(len(rs), most)] {
		if r.Rule == "" {
			r.Rule = rule
		}
		all = append(all, pipeline.Reason(stage, fmt.Sprintf("%.100s", r.Rule), "%.1000s", r.Message))
	}
	return all
}

// exact decodes a T and refuses unknown keys, so that a misspelt limit is not silently ignored.
type exact[T any] struct{ value T }

func (e *exact[T]) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&e.value); err != nil {
		if mismatch := (*json.UnmarshalTypeError)(nil); errors.As(err, &mismatch) {
			return fmt.Errorf("%s may not be a %s in %.200s", mismatch.Field, mismatch.Value, data)
		}
		return fmt.Errorf("%s in %.200s", strings.TrimPrefix(err.Error(), "json: "), data)
	}
	return nil
}

func values[T any](items []exact[T]) []T {
	all := make([]T, len(items))
	for i, item := range items {
		all[i] = item.value
	}
	return all
}
