package policy

import (
	"context"

	"github.com/sluice-run/sluice/internal/access"
)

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
