package provider

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes"
)

// Network checks the setting instance_network, by which an operator vouches for
// what a provider's API cannot show. The condition says when "closed" is true.
//
// Daytona's low tiers keep their own network policy, and Cloudflare's is in a Worker's code. A probe from
// inside could show only that one address is closed, so the setting has no default and is taken on trust.
func Network(statement, condition string) (warnings []string, err error) {
	switch statement {
	case "closed":
		return nil, nil
	case "open":
		return []string{"instance_network is open: only its own network namespace keeps a sandbox off the network. " +
			"Set it to closed once " + condition + "."}, nil
	}
	return nil, fmt.Errorf("%w: this provider's API cannot show that an instance has no network. Set instance_network to closed if %s, "+
		"or to open to rely on the sandbox's own network namespace alone", sandboxes.ErrUnavailable, condition)
}
