package sluice.tiers_test

import data.fixtures
import data.sluice.admission

decision(tenant) := result if {
	result := admission with input as fixtures.request({"tenant": tenant, "request": {"network": ["api.example.com"]}})
		with data.plans.tenants as {"paying": "pro", "mistyped": "gold"}
}

test_an_unlisted_tenant_is_on_the_free_plan if {
	data.plans.tiers.free.limits in decision("new").limits
	data.plans.tiers.free.quota in decision("new").quotas
	"plan" in fixtures.rules(decision("new").deny)
}

test_a_paying_tenant_gets_its_tier if {
	data.plans.tiers.pro.quota in decision("paying").quotas
	not "plan" in fixtures.rules(decision("paying").deny)
}

test_an_unknown_plan_is_refused if {
	{"rule": "plan", "message": "plan gold is not in plans/data.yaml"} in decision("mistyped").deny
}
