package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/analyze"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/plugins"
	"github.com/sluice-run/sluice/plugins/scripts"
)

// An outcome says how one sample fared.
type outcome struct {
	Path     string   `json:"path"`
	Passed   bool     `json:"passed"`
	Problems []string `json:"problems"`
}

// An expectation is a finding of one rule on one line.
type expectation struct {
	line int
	rule string
}

func testCommand() *cobra.Command {
	var module string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "test [DIR]",
		Short: "Build a plugin and check it against its samples",
		Long: `Builds the project and runs it on each file in DIR/samples, with the settings
in DIR/settings.json if there is one. A line on which the plugin must report
ends in a comment that names the rules:

    os.system("ls")  # want: banned-call

A missing finding fails the test, and so does one that no comment asks for.`,
		Example: `  sluice plugin test house-rules
  sluice plugin test --plugin build/rules.wasm --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			dir := projectDir(args)
			if module == "" {
				if module, err = build(cmd, dir); err != nil {
					return err
				}
			}
			outcomes, err := testSamples(cmd, dir, module)
			if err != nil {
				return err
			}
			return printOutcomes(cmd, outcomes, asJSON)
		},
	}
	cmd.Flags().StringVar(&module, "plugin", "", "test the module in this `file`, and build nothing")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each sample")
	return cmd
}

func testSamples(cmd *cobra.Command, dir, module string) ([]outcome, error) {
	settings, err := readSettings(filepath.Join(dir, "settings.json"))
	if err != nil {
		return nil, err
	}
	samples, err := readSamples(filepath.Join(dir, "samples"))
	if err != nil {
		return nil, err
	}
	ctx := cmd.Context()
	host, err := plugins.NewHost(ctx, plugins.Config{Verdicts: -1})
	if err != nil {
		return nil, err
	}
	defer host.Close()
	p, err := analyze.LoadPlugin(ctx, host, module)
	if err != nil {
		return nil, err
	}
	uses := analyze.With(host.Builtins(), plugins.Use{Plugin: p, Settings: settings})

	var outcomes []outcome
	for _, sample := range samples {
		report, err := host.Analyze(ctx, plugins.Job{Files: []plugins.File{sample}, Analyzers: uses})
		if err != nil {
			return nil, err
		}
		problems := compare(expectations(sample), report.Files[0], p.Name())
		if !slices.ContainsFunc(report.Analyzers, func(j plugins.Judge) bool { return j.Name == p.Name() }) {
			problems = append(problems, sample.Path+": the plugin was not given this file, which is not in one of its languages")
		}
		if len(problems) > 0 {
			analyze.PrintDiagnostics(cmd.ErrOrStderr(), report.Files[0])
		}
		outcomes = append(outcomes, outcome{sample.Path, len(problems) == 0, problems})
	}
	return outcomes, nil
}

func readSettings(path string) (settings map[string]any, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(scripts.Normalize(data), &settings)
	}
	if err != nil {
		return nil, fmt.Errorf("%s must hold a JSON object: %w", path, err)
	}
	return settings, nil
}

func readSamples(dir string) (samples []plugins.File, err error) {
	wanted := 0
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(entry.Name(), ".") {
			return err
		}
		content, err := os.ReadFile(path)
		sample := plugins.File{Path: path, Content: scripts.Normalize(content), Entry: true}
		samples, wanted = append(samples, sample), wanted+len(expectations(sample))
		return err
	})
	if errors.Is(err, fs.ErrNotExist) || err == nil && wanted == 0 {
		return nil, fmt.Errorf(`no file in %s expects a finding: end a line of one with "# want: RULE"`, dir)
	}
	return samples, err
}

func expectations(sample plugins.File) (want []expectation) {
	for i, line := range strings.Split(string(sample.Content), "\n") {
		at := strings.LastIndex(line, "want:")
		before := strings.TrimSpace(line[:max(at, 0)])
		if !slices.ContainsFunc([]string{"#", "//", "--"}, func(comment string) bool { return strings.HasSuffix(before, comment) }) {
			continue
		}
		for rule := range strings.FieldsSeq(strings.ReplaceAll(line[at+len("want:"):], ",", " ")) {
			want = append(want, expectation{i + 1, rule})
		}
	}
	return want
}

func compare(want []expectation, report plugins.FileReport, analyzer string) []string {
	if cause := report.Cause; cause != nil && cause.Kind != plugins.NoAnalyzer {
		return []string{fmt.Sprintf("%s:%d: not analysed: %s", report.Path, max(cause.Line, 1), cause.Message)}
	}
	problems := []string{}
	for _, f := range report.Findings {
		if f.Analyzer != analyzer {
			continue
		}
		if i := slices.Index(want, expectation{f.Line, f.Rule}); i >= 0 {
			want = slices.Delete(want, i, i+1)
		} else {
			problems = append(problems, fmt.Sprintf("%s:%d: unexpected %s: %s", report.Path, f.Line, f.Rule, f.Message))
		}
	}
	for _, missing := range want {
		problems = append(problems, fmt.Sprintf("%s:%d: wanted %q, which was not reported", report.Path, missing.line, missing.rule))
	}
	return problems
}

func printOutcomes(cmd *cobra.Command, outcomes []outcome, asJSON bool) error {
	out, failed := cmd.OutOrStdout(), 0
	for _, o := range outcomes {
		if !o.Passed {
			failed++
		}
		switch {
		case asJSON:
			if err := json.NewEncoder(out).Encode(o); err != nil {
				return err
			}
		case o.Passed:
			fmt.Fprintln(out, "ok  ", o.Path)
		default:
			fmt.Fprintf(out, "FAIL %s\n     %s\n", o.Path, strings.Join(o.Problems, "\n     "))
		}
	}
	if !asJSON {
		fmt.Fprintf(out, "%d passed, %d failed\n", len(outcomes)-failed, failed)
	}
	if failed > 0 {
		return exit.Status(1)
	}
	return nil
}
