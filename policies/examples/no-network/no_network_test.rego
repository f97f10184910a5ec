package sluice.no_network_test

import data.fixtures
import data.sluice.admission
import data.sluice.egress

test_every_way_out_is_refused if {
	every asked in [{"network": ["api.example.com"]}, {"packages": ["numpy"]}, {"secrets": ["API_KEY"]}, {"repo": {"url": "https://git.example.com/acme/app"}}] {
		"no-network" in fixtures.rules(admission.deny) with input as fixtures.request({"request": asked})
	}
}

test_plain_code_runs if {
	not "no-network" in fixtures.rules(admission.deny) with input as fixtures.request({})
}

test_every_call_is_refused if {
	"no-network" in fixtures.rules(egress.deny) with input as {"kind": "package"}
}
