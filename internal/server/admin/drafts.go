package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/policy/dryrun"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

func (s *Server) checkPolicy(ctx context.Context, _ string, draft *adminv1.Draft) (*adminv1.Checked, error) {
	bundle, err := policies.Unpack(bytes.NewReader(draft.Bundle))
	if err != nil {
		return nil, fmt.Errorf("reading the bundle: %w", err)
	}
	checked := &adminv1.Checked{Digest: bundle.Digest(), NeedsSignature: len(s.PolicyKeys) > 0}
	var tests *policies.TestReport
	compiled, err := policy.Check(ctx, bundle, false)
	if err == nil {
		tests, err = dryrun.Test(ctx, bundle, compiled)
	}
	if tests != nil {
		checked.Tests = &adminv1.TestReport{
			Passed: int64(tests.Passed), Failures: tests.Failures, Coverage: tests.Coverage, Uncovered: tests.Uncovered,
		}
	}
	if err != nil {
		checked.Mistakes = strings.Split(err.Error(), "\n")
	}
	return checked, ctx.Err()
}

func (s *Server) evaluatePolicy(ctx context.Context, _ string, sample *adminv1.Sample) (*adminv1.Outcome, error) {
	r := new(sluicev1.Request)
	if err := cmp.Or(request.CheckName("tenant", sample.Tenant), wire.JSON.Unmarshal([]byte(sample.Request), r)); err != nil {
		return nil, fmt.Errorf("the sample is invalid: %w", err)
	}
	_, compiled, err := candidate(ctx, sample.Bundle)
	if err != nil {
		return nil, err
	}
	s.pluginCacheOnce.Do(func() {
		// Nothing runs as a result of a dry run, so a plugin's signature is not checked again.
		s.pluginCache = &analyze.PluginCache{Host: s.Host, Fetch: func(ctx context.Context, _, digest string) ([]byte, error) {
			return s.Store.Blobs.ReadAll(ctx, store.KindPlugin, store.BlobName(digest))
		}}
	})
	outcome, err := dryrun.Setting{
		Origin: policy.Origin{Tenant: sample.Tenant, Caller: policy.Caller{Name: sample.Caller}},
		Deployment: policy.Deployment{
			Server:      policy.Server{Development: s.Development},
			Usage:       s.Ledger.Spent(sample.Tenant, sample.Caller, r.User, time.Now()),
			Plugins:     policy.Plugins(s.Store.Registry.Current(store.KindPlugin)),
			Credentials: policy.Credentials(s.Store.Workers.All(), sample.Tenant),
		},
		Backends: s.Store.Workers.Backends(), PluginCache: s.pluginCache,
		Languages: func(template string) ([]sandboxes.Language, error) { return s.Languages(ctx, template) },
	}.Try(ctx, compiled, r)
	if err != nil {
		return nil, err
	}
	return outcomeOf(outcome)
}

func outcomeOf(o *dryrun.Outcome) (reply *adminv1.Outcome, err error) {
	reply = &adminv1.Outcome{
		Decision: o.Decision, Reasons: o.Reasons, Warnings: o.Warnings, Grant: o.Grant, Backends: o.Backends, Fired: o.Fired,
	}
	for _, quota := range o.Quotas {
		data, err := json.Marshal(quota)
		if err != nil {
			return nil, err
		}
		reply.Quotas = append(reply.Quotas, data)
	}
	if o.Analysis != nil {
		reply.Analysis, err = json.Marshal(o.Analysis)
	}
	return reply, err
}
