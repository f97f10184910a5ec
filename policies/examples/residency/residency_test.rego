package sluice.residency_test

import data.fixtures
import data.sluice.egress
import data.sluice.placement

residency := {
	"tenants": {"bound": "eu", "mistyped": "europe"},
	"regions": {"eu": {"places": ["eu-west"], "host_suffixes": [".eu.example.com"]}},
}

fleet := [{"name": "gvisor", "region": "eu-west"}, {"name": "local", "region": "mixed"}]

excluded(tenant) := names if {
	names := placement.exclude with input as fixtures.request({"tenant": tenant, "backends": fleet})
		with data.residency as residency
		with data.settings.backends.routes as [{"order": ["gvisor", "local"]}]
}

refused(tenant, host) if {
	"residency" in fixtures.rules(egress.deny) with input as {"tenant": tenant, "host": host} with data.residency as residency
}

test_back_ends_keep_to_the_region if {
	excluded("bound") == {"local"}
	excluded("free") == set()
}

test_calls_keep_to_the_region if {
	refused("bound", "api.us.example.com")
	not refused("bound", "api.eu.example.com")
	not refused("free", "api.us.example.com")
}

test_an_unknown_region_allows_nothing if {
	excluded("mistyped") == {"gvisor", "local"}
	refused("mistyped", "api.eu.example.com")
}
