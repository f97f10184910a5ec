// Package analyze is `sluice analyze`: it runs the analyzers on local files, with no server or policy.
package analyze

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
)

type options struct {
	json, sarif bool
	language    string
	plugins     []string
	settings    string
	failOn      string
}

// Command returns `sluice analyze`.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "analyze FILE...",
		Short: "Report what programs can do, without running them",
		Long: `Runs the analyzers on files and folders, and prints each finding with its
source line. "-" is standard input. Inside a folder, .git, node_modules and
virtual environments are passed over.

The exit status is 1 if a finding is as severe as --fail-on, or if a program
could not be analysed.`,
		Example: `  sluice analyze job.py
  sluice analyze --json src/
  sluice analyze --sarif --fail-on high . > sluice.sarif
  echo 'rm -rf "$HOME"' | sluice analyze --lang bash -
  sluice analyze --plugin plugin.wasm --settings '{"banned":["eval"]}' job.py`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New(`name a file or folder to analyse, or "-" for standard input`)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.json, "json", false, "print a line of JSON for each file")
	flags.BoolVar(&o.sarif, "sarif", false, "print a SARIF 2.1.0 log")
	flags.StringVar(&o.language, "lang", "", "read the named files as this `language`, whatever their names")
	flags.StringArrayVar(&o.plugins, "plugin", nil, "also run the plugin in this `file`, and show its log and any trap's stack")
	flags.StringVar(&o.settings, "settings", "", "settings for --plugin, as a `JSON` object")
	flags.StringVar(&o.failOn, "fail-on", "critical", "the least `severity` that gives exit status 1, or none")
	cmd.MarkFlagsMutuallyExclusive("json", "sarif")
	return cmd
}

// A result is a file's report with the text that was analysed.
type result struct {
	plugins.FileReport
	source []byte
}

// A format prints results, which it is given in order.
type format interface {
	add(result) error
	finish() error
}

func (o options) run(cmd *cobra.Command, args []string) error {
	threshold := plugins.Severity(o.failOn).Rank()
	if threshold == 0 && o.failOn != "none" {
		return fmt.Errorf("--fail-on %q: use info, low, medium, high, critical or none", o.failOn)
	}
	inputs, err := findInputs(args)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	host, err := plugins.NewHost(ctx, plugins.Config{Verdicts: -1})
	if err != nil {
		return err
	}
	defer host.Close()
	uses, err := o.analyzers(ctx, host)
	if err != nil {
		return err
	}

	out, failed := o.format(ctx, cmd.OutOrStdout(), uses), false
	err = inOrder(ctx, inputs, func(ctx context.Context, in input) (result, error) {
		return o.analyze(ctx, host, uses, in, cmd.InOrStdin())
	}, func(in input, r result) error {
		unsupported := r.Cause != nil && r.Cause.Kind == plugins.NoAnalyzer
		if unsupported && !in.named && len(r.Findings) == 0 {
			return nil
		}
		if len(o.plugins) > 0 {
			PrintDiagnostics(cmd.ErrOrStderr(), r.FileReport)
		}
		failed = failed || !r.Analyzed && !unsupported || slices.ContainsFunc(r.Findings, func(f plugins.Finding) bool {
			return f.Severity.Rank() >= threshold
		})
		return out.add(r)
	})
	if err == nil {
		err = out.finish()
	}
	if err == nil && failed && threshold > 0 {
		return exit.Status(1)
	}
	return err
}

func (o options) format(ctx context.Context, w io.Writer, uses []plugins.Use) format {
	switch {
	case o.json:
		return jsonLines{w}
	case o.sarif:
		return newSARIF(ctx, w, uses)
	}
	return newText(w)
}

// analyzers returns the built-in analyzers and those of --plugin, which
// replace any built-in one of the same name.
func (o options) analyzers(ctx context.Context, host *plugins.Host) ([]plugins.Use, error) {
	var settings map[string]any
	if o.settings != "" {
		if len(o.plugins) == 0 {
			return nil, errors.New("--settings is for a plugin: name one with --plugin")
		}
		if err := json.Unmarshal([]byte(o.settings), &settings); err != nil {
			return nil, fmt.Errorf("--settings must be a JSON object: %w", err)
		}
	}
	uses := host.Builtins()
	for _, path := range o.plugins {
		p, err := LoadPlugin(ctx, host, path)
		if err != nil {
			return nil, err
		}
		uses = With(uses, plugins.Use{Plugin: p, Settings: settings})
	}
	return uses, nil
}

// With returns the uses with one more, in place of any of the same name.
func With(uses []plugins.Use, use plugins.Use) []plugins.Use {
	return append(slices.DeleteFunc(uses, func(u plugins.Use) bool { return u.Plugin.Name() == use.Plugin.Name() }), use)
}

// LoadPlugin loads the module in a file.
func LoadPlugin(ctx context.Context, host *plugins.Host, path string) (*plugins.Plugin, error) {
	wasm, err := readUpTo(path, plugins.MaxModuleSize)
	if err != nil {
		return nil, err
	}
	p, err := host.Load(ctx, wasm)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

func (o options) analyze(ctx context.Context, host *plugins.Host, uses []plugins.Use, in input, stdin io.Reader) (result, error) {
	content, err := in.read(stdin)
	if err != nil {
		return result{}, err
	}
	file := plugins.File{Path: in.path, Content: content, Entry: in.named}
	if len(content) <= scripts.MaxFileSize { // A truncated file must stay over the limit, and normalising could shrink it.
		file.Content = scripts.Normalize(content)
	}
	if in.named {
		file.Language = o.language
	}
	report, err := host.Analyze(ctx, plugins.Job{Files: []plugins.File{file}, Analyzers: uses})
	if err != nil {
		return result{}, err
	}
	r := result{report.Files[0], file.Content}
	if file.Language != "" && r.Cause != nil && r.Cause.Kind == plugins.NoAnalyzer && len(o.plugins) == 0 {
		return r, fmt.Errorf("--lang %q: use python, javascript, typescript or bash", o.language)
	}
	return r, nil
}

// inOrder analyses several inputs at once, and passes on their results in the order of the inputs.
func inOrder(ctx context.Context, inputs []input, work func(context.Context, input) (result, error), use func(input, result) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	turn := make(chan struct{})
	close(turn)
	for _, in := range inputs {
		mine, next := turn, make(chan struct{})
		turn = next
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			r, err := work(ctx, in)
			if err != nil {
				return err
			}
			select {
			case <-mine:
				defer close(next)
				return use(in, r)
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}
	return group.Wait()
}

// PrintDiagnostics shows a plugin's author what it logged and where it trapped.
func PrintDiagnostics(w io.Writer, r plugins.FileReport) {
	for _, line := range r.Log {
		fmt.Fprintln(w, line)
	}
	if r.Cause != nil && r.Cause.Stack != "" {
		fmt.Fprintf(w, "stack of %s on %s:\n", r.Cause.Analyzer, plain(r.Path))
		for frame := range strings.Lines(r.Cause.Stack) {
			fmt.Fprint(w, "    ", frame)
		}
	}
}

// readUpTo reads at most one byte past the limit, which is enough to refuse the file.
func readUpTo(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit+1))
}
