package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	scancli "github.com/sluice-run/sluice/cmd/sluice/internal/cli/scan"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/policy/dryrun"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy",
		Short:   "Write, check, try and roll out policy",
		Example: "  sluice policy init policy\n  sluice policy test policy\n  sluice policy push policy",
	}
	cmd.AddCommand(
		policyInit(), policyCheck(), policyTest(), policyEval(), policySchema(),
		policyReplay(), policyPush(), policyShadow(), policyList(), policyDiff(), policyPull(),
		rollbackCommand(store.KindPolicy),
	)
	return cmd
}

func policyInit() *cobra.Command {
	return &cobra.Command{
		Use:     "init DIR",
		Short:   "Write the default policy, with its tests, to edit",
		Example: "  sluice policy init policy",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := writeBundle(args[0], policies.Default()); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(),
				"Wrote the default policy to %s. Edit data.yaml or add a .rego file, then run `sluice policy test %[1]s`.\n", args[0])
			return err
		},
	}
}

// writeBundle writes all of a bundle or, if that would replace a file, none of it.
func writeBundle(dir string, bundle policies.Bundle) error {
	for _, name := range bundle.Paths() {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s exists already, so nothing was written: choose another folder", filepath.Join(dir, name))
		}
	}
	for name, content := range bundle {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func dirOf(args []string) string {
	if len(args) == 0 {
		return "."
	}
	return args[0]
}

func lines(err error) []string {
	if err == nil {
		return []string{}
	}
	return strings.Split(err.Error(), "\n")
}

func policyCheck() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check [DIR]",
		Short:   "Find misspelt fields, settings and rules",
		Example: "  sluice policy check policy",
		Args:    cobra.MaximumNArgs(1),
	}
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		bundle, err := policies.Load(dirOf(args))
		if err != nil {
			return err
		}
		_, mistakes := policy.Check(cmd.Context(), bundle, true)
		report := map[string]any{"ok": mistakes == nil, "revision": bundle.Digest(), "errors": lines(mistakes)}
		if mistakes == nil {
			return out.report(report, func() { out.line("ok: revision %s", short(bundle.Digest())) })
		}
		return errors.Join(out.report(report, func() { out.line("%v", mistakes) }), exit.Status(1))
	}
	return cmd
}

func policyTest() *cobra.Command {
	var uncovered bool
	cmd := &cobra.Command{
		Use:     "test [DIR]",
		Short:   "Run a policy's tests and its detectors' examples",
		Example: "  sluice policy test policy --coverage",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVar(&uncovered, "coverage", false, "list the lines that no test reaches")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		bundle, policy, err := policy.Load(cmd.Context(), dirOf(args))
		if err != nil {
			return err
		}
		report, err := dryrun.Test(cmd.Context(), bundle, policy)
		if err != nil {
			return err
		}
		err = out.report(report, func() {
			for _, failure := range report.Failures {
				out.line("FAIL %s", failure)
			}
			if uncovered && len(report.Uncovered) > 0 {
				out.line("not covered: %s", strings.Join(report.Uncovered, "\nnot covered: "))
			}
			out.line("%d passed, %d failed; %.1f%% of lines covered", report.Passed, len(report.Failures), report.Coverage)
		})
		if len(report.Failures) > 0 {
			return exit.Status(1)
		}
		return err
	}
	return cmd
}

func policySchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema GATE",
		Short:   "Print the JSON Schema of a gate's input",
		Example: "  sluice policy schema placement",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			schema, err := policies.Schema(strings.TrimPrefix(args[0], "sluice."))
			if err == nil {
				_, err = cmd.OutOrStdout().Write(schema)
			}
			return err
		},
	}
}

func scanCommand() *cobra.Command {
	return scancli.Command(func(ctx context.Context, dir string) (scancli.Policy, error) {
		_, compiled, err := policy.Load(ctx, dir)
		if err != nil {
			return scancli.Policy{}, err
		}
		origin := policy.Origin{Tenant: broker.DefaultTenant, Caller: policy.Caller{Name: rpc.Anonymous}, Time: time.Now()}
		return scancli.Policy{
			Detectors: compiled.Detectors,
			Decide:    compiled.Release(ctx, origin, policy.NewClaims("", "", nil), "stdout", "stdout"),
		}, nil
	})
}
