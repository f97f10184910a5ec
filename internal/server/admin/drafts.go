package admin

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/policy/dryrun"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// The operations that try a policy and change nothing.
var (
	CheckPolicy    = Op[Draft, Checked]{"policy-check"}
	EvaluatePolicy = Op[Sample, *dryrun.Outcome]{"policy-eval"}
)

// A Draft is a packed bundle that has not been pushed.
type Draft struct {
	Bundle []byte `json:"bundle"`
}

// Checked says whether a draft could be pushed and, if so, how its tests did.
type Checked struct {
	Digest   string               `json:"digest"`
	Mistakes []string             `json:"mistakes"`
	Tests    *policies.TestReport `json:"tests,omitempty"`
	// NeedsSignature says that it can go live only if a trusted key has signed it.
	NeedsSignature bool `json:"needs_signature,omitempty"`
}

// A Sample asks what a draft would decide on this deployment, as it is now.
type Sample struct {
	Draft
	Tenant string `json:"tenant"`
	Caller string `json:"caller"`
	// Request is the text of a request, in the contract's JSON.
	Request string `json:"request"`
}

func (s *Server) checkPolicy(ctx context.Context, _ string, draft Draft) (Checked, error) {
	bundle, err := policies.Unpack(bytes.NewReader(draft.Bundle))
	if err != nil {
		return Checked{}, fmt.Errorf("reading the bundle: %w", err)
	}
	checked := Checked{Digest: bundle.Digest(), Mistakes: []string{}, NeedsSignature: len(s.PolicyKeys) > 0}
	policy, err := policy.Check(ctx, bundle, false)
	if err == nil {
		checked.Tests, err = dryrun.Test(ctx, bundle, policy)
	}
	if err != nil {
		checked.Mistakes = strings.Split(err.Error(), "\n")
	}
	return checked, ctx.Err()
}

func (s *Server) evaluatePolicy(ctx context.Context, _ string, sample Sample) (*dryrun.Outcome, error) {
	r := new(sluicev1.Request)
	if err := cmp.Or(request.CheckName("tenant", sample.Tenant), wire.JSON.Unmarshal([]byte(sample.Request), r)); err != nil {
		return nil, fmt.Errorf("the sample is invalid: %w", err)
	}
	_, compiled, err := candidate(ctx, sample.Bundle)
	if err != nil {
		return nil, err
	}
	s.pluginCacheOnce.Do(func() {
		// Nothing runs on the strength of a trial, so a plugin's signature is not checked again.
		s.pluginCache = &analyze.PluginCache{Host: s.Host, Fetch: func(ctx context.Context, _, digest string) ([]byte, error) {
			return s.Store.Blobs.ReadAll(ctx, store.KindPlugin, store.BlobName(digest))
		}}
	})
	return dryrun.Setting{
		Origin: policy.Origin{Tenant: sample.Tenant, Caller: policy.Caller{Name: sample.Caller}},
		Deployment: policy.Deployment{
			Server:      policy.Server{Development: s.Development},
			Usage:       s.Ledger.Spent(sample.Tenant, sample.Caller, r.User, time.Now()),
			Plugins:     policy.Plugins(s.Store.Registry.Current(store.KindPlugin)),
			Credentials: policy.Credentials(s.Store.Workers.All(), sample.Tenant),
		},
		Backends: s.Store.Workers.Backends(), Shelf: s.pluginCache,
		Languages: func(template string) ([]sandboxes.Language, error) { return s.Languages(ctx, template) },
	}.Try(ctx, compiled, r)
}
