package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/internal/broker"
	"github.com/sluice-run/sluice/internal/caller"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/examine"
	"github.com/sluice-run/sluice/internal/judge"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
	"github.com/sluice-run/sluice/sandboxes"
)

// An evaluation is what admission and placement would decide, with nothing run.
type evaluation struct {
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

type evaluator struct {
	requestFlags
	origin   judge.Origin
	backends []string
	config   string
}

func policyEval() *cobra.Command {
	e := new(evaluator)
	cmd := &cobra.Command{
		Use:   "eval DIR [FILE]",
		Short: "Show what a policy decides on a sample request, and which rules fired",
		Long: `Admit, analyse and place a request without running it. It takes the flags of
"sluice run", and uses the built-in analyzers only. No server is needed.`,
		Example: `  sluice policy eval policy --request request.json
  sluice policy eval policy --caller build -c 'print(1)' --network api.example.com`,
		Args: cobra.MinimumNArgs(1),
	}
	e.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&e.origin.Tenant, "tenant", broker.DefaultTenant, "the tenant's `NAME`")
	cmd.Flags().StringVar(&e.origin.Caller.Name, "caller", caller.Anonymous, "the authenticated caller's `NAME`")
	cmd.Flags().StringSliceVar(&e.backends, "backends", []string{"gvisor", "local"}, "the back ends that workers have")
	cmd.Flags().StringVar(&e.config, "config", "", "take the tenant's credentials from this configuration `FILE`")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, policy, err := judge.Load(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		e.noStdin = true
		sample, err := e.request(cmd, args[1:], cmd.ArgsLenAtDash() == 1, out)
		if err == nil {
			err = e.attachFiles(cmd.Context(), nil, sample)
		}
		if err != nil {
			return err
		}
		result, err := e.evaluate(cmd.Context(), policy, sample)
		if err != nil {
			return err
		}
		return out.report(result, func() { result.print(out) })
	}
	return cmd
}

func (e *evaluator) evaluate(ctx context.Context, policy *judge.Policy, sample *sluicev1.Request) (*evaluation, error) {
	settings, err := config.Load(e.config)
	if err != nil {
		return nil, err
	}
	access, err := settings.Access.Summary()
	if err != nil {
		return nil, err
	}
	if err := request.Normalize(sample, func(string) ([]sandboxes.Language, error) { return sandboxes.BuiltinLanguages(), nil }); err != nil {
		return nil, fmt.Errorf("the request is invalid: %w", err)
	}
	result := new(evaluation)
	policy.Fired = func(gate, rule string) { result.Fired = append(result.Fired, gate+" "+rule) }
	e.origin.Time, sample.Id = time.Now(), cmp.Or(sample.Id, "sample")
	facts := judge.Facts{Deployment: judge.Deployment{Plugins: judge.Plugins(nil), Credentials: access.For(e.origin.Tenant)}}
	admission := policy.Admit(ctx, e.origin, sample, facts.Deployment)
	var placement judge.Placement
	if admission.Grant != nil {
		if facts.Analysis, err = e.analyze(ctx, policy, admission, sample); err != nil {
			return nil, err
		}
		placement = policy.Place(ctx, e.origin, sample, admission.Grant, facts)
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

func (e *evaluator) analyze(ctx context.Context, policy *judge.Policy, admission judge.Admission, sample *sluicev1.Request) (*judge.Analysis, error) {
	host, err := plugins.NewHost(ctx, plugins.Config{})
	if err != nil {
		return nil, err
	}
	defer host.Close()
	entry := &sluicev1.Entry{Result: new(sluicev1.Result)}
	if err := admission.Record(entry); err != nil {
		return nil, err
	}
	entry.Result.Grant = &sluicev1.Grant{Analyzers: slices.DeleteFunc(slices.Clone(admission.Grant.Analyzers), func(a *sluicev1.Analyzer) bool {
		return host.Builtin(a.Name) == nil
	})}
	analyzers, err := (&examine.Shelf{Host: host}).Pick(ctx, entry)
	if err != nil {
		return nil, err
	}
	analysis, _, err := examine.Run(ctx, examine.Job{
		Host: host, Scanner: policy.Scanner, Request: sample, Analyzers: analyzers,
		Open: func(string) (io.Reader, error) { return nil, errors.New("a sample's files must be inline") },
	})
	if err != nil {
		return nil, err
	}
	isolation := map[string]string{"local": "namespaces", "docker": "container", "gvisor": "userspace-kernel", "firecracker": "microvm"}
	for _, name := range e.backends {
		analysis.Backends = append(analysis.Backends, store.Backend{Name: name, Isolation: isolation[name], Up: true})
	}
	return analysis, nil
}

func (e *evaluation) print(out *printer) {
	out.line("%s", e.Decision)
	for _, reason := range e.Reasons {
		out.line("  %s [%s/%s]", reason.Message, reason.Stage, reason.Rule)
	}
	for _, warning := range e.Warnings {
		out.line("  warning: %s", warning.Message)
	}
	if e.Backends != nil {
		out.line("back ends: %v\ngrant: %s", e.Backends, e.Grant)
	}
	out.line("rules that fired:")
	for _, rule := range e.Fired {
		out.line("  %s", rule)
	}
}
