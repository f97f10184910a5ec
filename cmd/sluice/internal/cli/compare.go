package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/colour"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/cmd/sluice/internal/compare"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server"
)

type comparison struct {
	compare.Plan
	config, html string
	monthly      map[string]string
	yes          bool
	out          *printer
}

func compareCommand() *cobra.Command {
	c := new(comparison)
	cmd := &cobra.Command{
		Use:   "compare",
		Short: "Measure the back ends against each other, and reckon what each would cost",
		Long: `Run the same workloads on each back end, in this process, and print their speed,
features and monthly cost. It asks before it sends work to a provider. It exits
with 1 if a back end or a workload failed.`,
		Example: "  sluice compare\n  sluice compare --config sluice.yaml --per-day 50000 --monthly gvisor=70 --html compare.html",
		Args:    cobra.NoArgs,
		RunE:    c.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&c.config, "config", "", "take back ends, prices and credentials from this configuration `FILE`")
	flags.StringSliceVar(&c.Backends, "backends", nil, "the back ends to measure (default: those that a server would use)")
	flags.StringVar(&c.Template, "template", "", "run in the template of this `NAME`")
	flags.StringVar(&c.Repository, "repo", "", "clone this `URL` (default: a generated repository, served on loopback)")
	flags.StringVar(&c.Tenant, "tenant", broker.DefaultTenant, "clone with the credentials of the tenant of this `NAME`")
	flags.IntVar(&c.Runs, "runs", 5, "how many times to run each workload")
	flags.IntVar(&c.Concurrency, "concurrency", 8, "how many executions at once, for throughput")
	flags.Float64Var(&c.Demand.PerDay, "per-day", 10_000, "reckon the cost of this many executions a day")
	flags.Float64Var(&c.Demand.Seconds, "seconds", 5, "how long each of those keeps a CPU busy")
	flags.Float64Var(&c.Demand.Utilization, "utilization", 0.5, "how busy your own machines may be on average")
	flags.StringToStringVar(&c.monthly, "monthly", nil, "`BACKEND=USD` a month: a provider's fee, or the cost of a machine like this one")
	flags.StringVar(&c.html, "html", "", "also write a page with charts to `FILE`")
	flags.BoolVar(&c.yes, "yes", false, "agree to spend money on providers")
	c.out = newPrinter(cmd)
	return cmd
}

func (c *comparison) run(cmd *cobra.Command, _ []string) error {
	if err := c.complete(cmd); err != nil {
		return err
	}
	if err := c.consent(cmd); err != nil {
		return err
	}
	if c.html != "" { // A bad path must show before money is spent, and leave an older page as it is.
		page, err := os.OpenFile(c.html, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("--html: %w", err)
		}
		_ = page.Close()
	}
	report, err := c.Run(cmd.Context())
	if err != nil {
		return err
	}
	if err := c.out.report(report, func() { printComparison(c.out, report) }); err != nil {
		return err
	}
	if c.html != "" {
		page, err := os.Create(c.html)
		if err != nil {
			return err
		}
		if err := errors.Join(report.WriteHTML(page), page.Close()); err != nil {
			return err
		}
	}
	if report.Failed() {
		return exit.Status(1)
	}
	return nil
}

// complete turns the flags into a plan.
func (c *comparison) complete(cmd *cobra.Command) (err error) {
	if c.Config, err = config.Load(c.config); err != nil {
		return err
	}
	if len(c.Backends) == 0 {
		c.Backends = server.Options{Config: c.Config}.BackendNames()
	}
	c.Demand.MonthlyUSD = map[string]float64{}
	for name, text := range c.monthly {
		if c.Demand.MonthlyUSD[name], err = strconv.ParseFloat(text, 64); err != nil {
			return fmt.Errorf("--monthly: write a number of dollars, such as %s=70, and not %q", name, text)
		}
	}
	c.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
	c.Progress = func(backend, workload string) { c.out.remark("%s: %s", backend, workload) }
	return cmp.Or(request.CheckName("--tenant", c.Tenant), c.Check())
}

// consent says what would be spent, and returns nil if the user agrees.
func (c *comparison) consent(cmd *cobra.Command) error {
	spending := c.Spending()
	for _, sentence := range spending {
		c.out.remark("this spends money on %s", sentence)
	}
	if len(spending) == 0 || c.yes {
		return nil
	}
	if !colour.IsTerminal(cmd.InOrStdin()) {
		return errors.New("nothing was run: agree with --yes, or leave the providers out of --backends")
	}
	fmt.Fprint(cmd.ErrOrStderr(), "Go ahead? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if slices.Contains([]string{"y", "yes"}, line) {
			return nil
		}
		return errors.New("nothing was run")
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	}
}

func printComparison(out *printer, report *compare.Report) {
	out.table(report.Matrix())
	out.line("\n%s", report.Setting())
	for _, note := range report.Notes() {
		out.line("%s", note)
	}
	if costs := report.CostTable(); costs != nil {
		out.line("\nCost of %s:", report.CostTitle())
		out.table(costs)
	}
	out.line("\n%s", strings.Join(report.CostNotes(), "\n"))
}
