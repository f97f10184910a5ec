package policy

import (
	"context"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/scan"
)

// Opaque is the class and category of what DLP cannot inspect.
const Opaque = "opaque"

// Egress returns why an outbound call is denied, or nothing if it is allowed.
func (p *Policy) Egress(ctx context.Context, origin Origin, claims Claims, call access.Call) ([]string, error) {
	var rules struct {
		Allow bool    `json:"allow"`
		Deny  reasons `json:"deny"`
	}
	input := EgressInput{origin, claims, call.Kind, call.Host, call.Port, call.Method, call.Path, call.Repository, call.Ref}
	if err := p.evaluate(ctx, "egress", origin, input, &rules); err != nil {
		return nil, err
	}
	var denials []string
	for _, reason := range rules.Deny.from("egress", "deny") {
		denials = append(denials, reason.Message)
	}
	if len(denials) == 0 && !rules.Allow {
		denials = append(denials, "no rule of sluice.egress allows this call")
	}
	return denials, nil
}

// Release returns a function that decides what happens to each finding on its
// way to a destination. It remembers its answers, and is not safe for concurrent use.
func (p *Policy) Release(ctx context.Context, origin Origin, claims Claims, destination string) func(scan.Finding) (scan.Action, error) {
	const remembered = 10_000
	answers := map[[3]string]scan.Action{}
	return func(finding scan.Finding) (scan.Action, error) {
		key := [3]string{finding.Class, finding.Fingerprint, finding.Reason}
		if action, ok := answers[key]; ok {
			return action, nil
		}
		var rules struct{ Allow, Redact, Block bool }
		input := ReleaseInput{origin, claims, finding.Class, finding.Category, destination, finding.Fingerprint, finding.Reason}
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
		answers[key] = action
		return action, nil
	}
}
