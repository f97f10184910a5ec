package cli

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes"
)

// A diagnosis is what trying one back end showed.
type diagnosis struct {
	Backend    string   `json:"backend"`
	Works      bool     `json:"works"`
	Isolation  string   `json:"isolation,omitempty"`
	Runtime    string   `json:"runtime,omitempty"`
	SoftLimits bool     `json:"soft_limits"`
	Languages  []string `json:"languages"`
	// Problem includes the fix.
	Problem  string   `json:"problem,omitempty"`
	Warnings []string `json:"warnings"`
}

func doctorCommand() *cobra.Command {
	var template string
	var source templateSource
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Try each back end here, and say how to mend those that do not work",
		Long: `Start a sandbox on each back end and run programs in it. It exits with 1 if no
back end works, or if one that the configuration lists does not.

A hosted back end is tried only if dispatch.backends lists it, since that rents
an instance for a few seconds.

With --server and no --template, check those NATS servers instead: that each syncs,
takes large enough messages and is up. It exits with 1 if any has a problem.`,
		Example: "  sluice doctor\n  sluice doctor --config sluice.yaml --json\n" +
			"  sluice doctor --server tls://nats-0:4222 --ca cluster/ca.crt --credentials cluster/credentials",
		Args: cobra.NoArgs,
	}
	source.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&template, "template", "", "try the template of this `NAME`")
	out := newPrinter(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if source.URL != "" && template == "" {
			return doctorNATS(cmd.Context(), source.remote(), out)
		}
		settings, shared, err := source.open()
		if err != nil {
			return err
		}
		defer shared.Close()
		var all []diagnosis
		for _, name := range config.Backends {
			if slices.Contains(config.Hosted, name) && !slices.Contains(settings.Dispatch.Backends, name) {
				continue
			}
			all = append(all, diagnose(cmd.Context(), name, template, settings.Dispatch, shared))
		}
		if err := out.report(all, func() { printDiagnoses(out, all) }); err != nil {
			return err
		}
		if !slices.ContainsFunc(all, func(d diagnosis) bool { return d.Works }) ||
			slices.ContainsFunc(all, func(d diagnosis) bool { return !d.Works && slices.Contains(settings.Dispatch.Backends, d.Backend) }) {
			return exit.Status(1)
		}
		return nil
	}
	return cmd
}

func diagnose(ctx context.Context, name, template string, settings config.Dispatch, shared *templates.Store) diagnosis {
	d := diagnosis{Backend: name, Languages: []string{}, Warnings: []string{}}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	backend, err := server.OpenBackend(name, settings, shared)
	if err == nil {
		defer backend.Close()
		info := backend.Info()
		d.Isolation, d.Runtime, d.SoftLimits = info.Isolation, info.Runtime, info.SoftLimits
		if advisor, ok := backend.(sandboxes.Advisor); ok {
			d.Warnings = append(d.Warnings, advisor.Warnings(ctx)...)
		}
		if info.StandIn {
			d.Warnings = append(d.Warnings, "Its url is on this machine, so this says nothing of the provider.")
		}
		err = d.try(ctx, backend, template)
	}
	d.Works = err == nil
	if !d.Works {
		d.Problem = err.Error()
	}
	return d
}

func (d *diagnosis) try(ctx context.Context, backend sandboxes.Backend, template string) error {
	box, err := backend.Start(ctx, sandboxes.Spec{
		Template: template,
		Limits:   sandboxes.Limits{MemoryMB: 512, CPUs: 1, Processes: 256, DiskMB: 64, AllowSoft: true},
	})
	if err != nil {
		return err
	}
	defer box.Close()
	for _, probe := range [][2]string{{"python", "print(6 * 7)"}, {"javascript", "console.log(6 * 7)"}, {"bash", "echo $((6 * 7))"}} {
		var stdout bytes.Buffer
		_, err := box.Run(ctx, sandboxes.Command{Language: probe[0], Code: []byte(probe[1]), Stdout: &stdout, Timeout: time.Minute})
		if err == nil && stdout.String() == "42\n" {
			d.Languages = append(d.Languages, probe[0])
		} else {
			d.Warnings = append(d.Warnings, probe[0]+" does not run: install it under /usr, or use a template that has it")
		}
	}
	if len(d.Languages) == 0 {
		return errors.New("a sandbox starts, but none of python, javascript and bash runs in it")
	}
	return nil
}

func printDiagnoses(out *printer, all []diagnosis) {
	for _, d := range all {
		if d.Works {
			out.line("%-12s works: %s, running %v", d.Backend, d.Isolation, d.Languages)
		} else {
			out.line("%-12s does not work: %s", d.Backend, d.Problem)
		}
		for _, warning := range d.Warnings {
			out.line("%-12s warning: %s", "", warning)
		}
	}
}
