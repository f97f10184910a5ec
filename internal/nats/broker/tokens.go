package broker

import (
	"maps"
	"slices"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/callout"
)

// unlistedAccount has no users. Naming it as the only account for the callout leaves every configured login to the
// servers themselves, and only those that they do not know to the callout.
const unlistedAccount = "UNLISTED"

// authorization is the setting that has the servers ask the admission stage about tokens.
func authorization() map[string]any {
	return map[string]any{
		"timeout": callout.Timeout.Seconds(),
		"auth_callout": map[string]any{
			"issuer":           callout.Issuer(),
			"account":          serviceAccount,
			"auth_users":       []string{LoginName(Admission)},
			"allowed_accounts": []string{unlistedAccount},
		},
	}
}

// admitTokens adds an account for each tenant's tokens, and the means to close their connections.
func (all accounts) admitTokens(tenants []string) {
	all[unlistedAccount] = &account{Users: []user{}}
	for _, subject := range slices.Sorted(maps.Keys(callout.Imports)) {
		service := export{Service: callout.Imports[subject], ResponseType: "Stream", ResponseThreshold: callout.AnswerTime.String()}
		all.fromSystem(service, subject)
	}
	for _, tenant := range tenants {
		if all[callout.Account(tenant)] == nil {
			all.open(callout.Account(tenant), reachOfTenant(tenant), []user{})
		}
	}
}

// OpenTenant returns the tenant of a client that does not log in, which can be in one account only.
func OpenTenant(c config.Config) string {
	if len(c.Tenants) != 1 {
		return DefaultTenant
	}
	return slices.Collect(maps.Keys(c.Tenants))[0]
}
