package sluice.card_test

import data.fixtures
import data.sluice.placement
import data.sluice.release

decision(category, grant) := result if {
	result := placement with input as fixtures.request({
		"tenant": "payments",
		"classes": [{"category": category}],
		"grant": object.union({"hosts": [], "uninspected_hosts": [], "repositories": []}, grant),
	})
		with data.settings.backends.order as ["local", "gvisor"]
}

test_card_data_needs_a_kernel_of_its_own if {
	decision("card", {}).exclude == {"local"}
	decision("email", {}).exclude == set()
}

test_card_data_with_a_network_is_held if {
	"card-data" in fixtures.rules(decision("card", {"hosts": ["api.example.com"]}).hold)
	not "card-data" in fixtures.rules(decision("card", {}).hold)
}

test_card_data_with_a_tunnel_is_refused if {
	"card-data" in fixtures.rules(decision("card", {"uninspected_hosts": ["db.example.com"]}).deny)
}

test_a_card_is_masked_in_output_and_blocked_elsewhere if {
	printed := release with input as {"class": "card", "category": "card", "destination": "stdout"}
	printed.redact
	not printed.block
	release.block with input as {"class": "card", "category": "card", "destination": "artifact"}
	release.block with input as {"class": "opaque", "category": "opaque", "destination": "request"}
}
