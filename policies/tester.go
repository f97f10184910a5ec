package policies

import (
	"context"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/tester"

	"github.com/sluice-run/sluice/policies/internal/source"
)

// A TestReport is the outcome of a bundle's own tests.
type TestReport struct {
	Passed int `json:"passed"`
	// Failures begin with a file and line.
	Failures []string `json:"failures"`
	// Coverage is the percentage of the rules' lines that the tests reached.
	Coverage float64 `json:"coverage"`
	// Uncovered lists the other lines, as "file:first-last".
	Uncovered []string `json:"uncovered"`
}

// Test runs the rules named test_… in a bundle, as `opa test` does.
func Test(ctx context.Context, bundle Bundle) (*TestReport, error) {
	parsed, err := source.Parse(bundle, true)
	if err != nil {
		return nil, err
	}
	coverage := cover.New()
	results, err := tester.NewRunner().
		SetCompiler(source.NewCompiler().WithEnablePrintStatements(true)).SetStore(inmem.NewFromObject(parsed.Data)).
		SetModules(parsed.Modules).SetCoverageQueryTracer(coverage).CapturePrintOutput(true).RaiseBuiltinErrors(true).
		RunTests(ctx, nil)
	if err != nil {
		return nil, source.Explain(err)
	}
	report := &TestReport{Failures: []string{}, Uncovered: []string{}}
	for result := range results {
		switch {
		case result.Pass():
			report.Passed++
		case result.Error != nil:
			report.Failures = append(report.Failures, source.At(result.Location, "%s: %v", result.Name, result.Error).Error())
		case !result.Skip:
			report.Failures = append(report.Failures,
				source.At(result.Location, "%s failed%s", result.Name, printed(result.Output)).Error())
		}
	}
	report.addCoverage(bundle, coverage, parsed.Modules)
	return report, nil
}

func printed(output []byte) string {
	if len(output) == 0 {
		return ""
	}
	return ", and printed:\n" + string(output)
}

func (r *TestReport) addCoverage(bundle Bundle, coverage *cover.Cover, modules map[string]*ast.Module) {
	files := coverage.Report(modules).Files
	var covered, all int
	for _, name := range bundle.Paths() {
		file := files[name]
		if file == nil || source.IsTest(name) {
			continue
		}
		covered, all = covered+file.CoveredLines, all+file.CoveredLines+file.NotCoveredLines
		for _, lines := range file.NotCovered {
			r.Uncovered = append(r.Uncovered, fmt.Sprintf("%s:%d-%d", name, lines.Start.Row, lines.End.Row))
		}
	}
	r.Uncovered = slices.Compact(r.Uncovered)
	r.Coverage = 100 * float64(covered) / float64(max(all, 1))
}
