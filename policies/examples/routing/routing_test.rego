package sluice.routing_test

import data.fixtures
import data.sluice.placement

fleet := [{"name": "e2b", "hosted": true}, {"name": "gvisor", "hosted": false}]

excluded(usd, classes) := names if {
	changes := {"tenant": "anyone", "backends": fleet, "classes": classes, "usage": {"tenant": {"month": {"usd": usd}}}}
	names := placement.exclude with input as fixtures.request(changes) with data.providers.usd_per_month as 10
		with data.settings.backends.routes as [{"order": ["e2b", "gvisor"]}]
}

test_a_provider_is_used_within_the_budget if {
	excluded(9.99, []) == set()
	excluded(10, []) == {"e2b"}
}

test_sensitive_data_stays_home if excluded(0, [{"class": "email", "category": "email"}]) == {"e2b"}
