package analyze

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func explain(cause *plugins.Cause) string {
	switch {
	case cause.Kind == plugins.PluginFailed:
		return fmt.Sprintf("analyzer %s failed: %s", cause.Analyzer, cause.Message)
	case cause.Line > 0:
		return fmt.Sprintf("line %d, column %d: %s", cause.Line, cause.Column, cause.Message)
	}
	return cause.Message
}

// warnings reports why each advisory analyzer failed.
func warnings(failed map[string]string) (all []*sluicev1.Reason) {
	for _, name := range slices.Sorted(maps.Keys(failed)) {
		all = append(all, &sluicev1.Reason{Stage: "analysis", Rule: "advisory-failed", Message: failed[name]})
	}
	return all
}

// Trim bounds an analysis for storing, once policy has seen all of it.
func Trim(a *policy.Analysis) {
	a.Findings = a.Findings[:min(len(a.Findings), maxFindings)]
	for i := range a.Findings {
		a.Findings[i].Message = fmt.Sprintf("%.500s", a.Findings[i].Message)
	}
	a.Imports = a.Imports[:min(len(a.Imports), maxNames)]
	a.Packages = a.Packages[:min(len(a.Packages), maxNames)]
	if len(a.Unanalyzed) > maxNames {
		a.Unanalyzed = slices.DeleteFunc(a.Unanalyzed, func(u policy.Unanalyzed) bool { return u.Kind == "no-analyzer" && !u.Entry })
		a.Unanalyzed = a.Unanalyzed[:min(len(a.Unanalyzed), maxNames)]
	}
}
