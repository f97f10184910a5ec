package policy

import (
	"context"
	"slices"

	"github.com/sluice-run/sluice/internal/scan"
)

// Opaque is the class and category of what DLP cannot inspect.
const Opaque = "opaque"

// Release returns a function that decides what happens to each finding at a place, on
// its way to a destination. It remembers its answers, and is not safe for concurrent use.
func (p *Policy) Release(
	ctx context.Context, origin Origin, claims Claims, destination, place string,
) func(scan.Finding) (scan.Action, error) {
	const remembered = 10_000
	path := ""
	if place != destination && slices.Contains([]string{"artifact", "diff", "git-push"}, destination) {
		path = place
	}
	answers := map[scan.Finding]scan.Action{}
	return func(finding scan.Finding) (scan.Action, error) {
		finding.Offset, finding.Length, finding.Action = 0, 0, ""
		if action, ok := answers[finding]; ok {
			return action, nil
		}
		var rules struct{ Allow, Redact, Block bool }
		input := ReleaseInput{
			Origin: origin, Request: claims, Destination: destination, Path: path,
			Class: finding.Class, Category: finding.Category, Fingerprint: finding.Fingerprint,
			Reason: finding.Reason, Confidence: string(finding.Confidence),
		}
		if err := p.evaluate(ctx, "release", origin, input, &rules); err != nil {
			return scan.Block, err
		}
		action := scan.Block
		switch {
		case rules.Block:
		case rules.Redact:
			action = scan.Redact
		case rules.Allow:
			action = scan.Allow
		}
		if len(answers) == remembered {
			clear(answers)
		}
		answers[finding] = action
		return action, nil
	}
}

// A releaseKind is all that is known of a finding before it has been found.
type releaseKind struct {
	Tenant      string `json:"tenant"`
	Destination string `json:"destination"`
	Class       string `json:"class"`
	Category    string `json:"category"`
	// Both are empty in live output.
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Harmless returns a function that reports whether policy lets every finding of a
// class through, whatever its value and whoever asks. Live output need not wait for those.
func (p *Policy) Harmless(ctx context.Context, tenant, destination string) func(class, category string) bool {
	unknown := []string{"input.caller", "input.request", "input.fingerprint", "input.confidence"}
	return func(class, category string) bool {
		kind := releaseKind{Tenant: tenant, Destination: destination, Class: class, Category: category}
		harmless, ok := p.harmless.Get(kind)
		if ok {
			return harmless
		}
		// One sample rules out most classes, at a tenth of the cost of a proof.
		decide := p.Release(ctx, Origin{Tenant: tenant}, Claims{}, destination, destination)
		action, err := decide(scan.Finding{Class: class, Category: category, Confidence: scan.High})
		possible := func(expression string) bool { return p.engine.Possible(ctx, expression, kind, unknown) }
		harmless = err == nil && action == scan.Allow &&
			!possible("data.sluice.release.block") && !possible("data.sluice.release.redact") && !possible("not data.sluice.release.allow")
		p.harmless.Add(kind, harmless)
		return harmless
	}
}
