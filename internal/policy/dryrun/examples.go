package dryrun

import (
	"context"
	"strings"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/policies"
)

// Test runs a bundle's own tests, and the examples of its detectors.
func Test(ctx context.Context, bundle policies.Bundle, policy *policy.Policy) (*policies.TestReport, error) {
	report, err := policies.Test(ctx, bundle)
	if err != nil {
		return nil, err
	}
	for _, detector := range policy.Detectors {
		if err := scan.CheckExamples([]scan.Detector{detector}); err != nil {
			report.Failures = append(report.Failures, strings.Split(err.Error(), "\n")...)
		} else {
			report.Passed += len(detector.Examples.Match) + len(detector.Examples.NoMatch)
		}
	}
	return report, nil
}
