package sluice.backends_test

import data.fixtures
import data.sluice.placement

priced(name, execution) := {"name": name, "up": true, "price": {"execution": execution, "second": 0, "cpu_second": 0, "gb_second": 0}}

base := {"tenant": "anyone", "backends": [priced("e2b", 2), object.union(priced("gvisor", 1), {"up": false}), priced("local", 0)]}

# offers returns what the default rules offer for a request, under some routes.
offers(changes, routes) := {offer.name: object.remove(offer, ["name"]) | some offer in offered} if {
	offered := placement.backends with input as fixtures.request(object.union(base, changes))
		with data.settings.backends as {"order": ["gvisor", "local"], "no_fallback": ["local"], "routes": routes}
}

matches(changes, when) if object.keys(offers(changes, [{"when": when, "order": ["e2b"]}])) == {"e2b"}

test_a_stronger_back_end_that_is_down_comes_first_and_local_is_no_fallback if {
	offers({}, []) == {"gvisor": {"rank": 101, "fallback": true}, "local": {"rank": 102, "fallback": false}}
}

test_the_first_route_that_matches_is_the_whole_list if {
	routes := [{"when": {"tenants": ["other"]}, "order": ["local"]}, {"order": ["e2b"]}, {"order": ["gvisor"]}]
	object.keys(offers({}, routes)) == {"e2b"}
}

test_weights_share_the_first_rank if {
	got := offers({}, [{"order": ["local", "e2b", "gvisor"], "weights": {"e2b": 90, "gvisor": 10}}])
	[got.e2b.rank, got.e2b.weight, got.gvisor.rank, got.gvisor.weight, got.local.rank] == [100, 90, 100, 10, 101]
}

test_the_cheapest_comes_first if {
	got := offers({}, [{"order": ["e2b", "gvisor"], "cheapest": true}])
	got.gvisor.rank < got.e2b.rank
}

test_every_condition_must_hold if {
	request := {"request": {"labels": {"plan": "paid", "team": "a"}, "template": "c", "files": [{"bytes": 6, "object": ""}]}}
	met := {
		"tenants": ["anyone"], "callers": ["build"], "languages": ["python"], "templates": ["c"],
		"labels": {"plan": "paid"}, "max_bytes": 10, "harmless": true, "names_backend": false,
	}
	matches(request, met)
	not matches({"request": {"files": [{"bytes": 0, "object": "upload"}]}}, {"max_bytes": 10})
	every condition, value in {
		"tenants": ["other"], "callers": ["other"], "languages": ["bash"], "templates": [""],
		"labels": {"plan": "free"}, "max_bytes": 9, "harmless": false, "names_backend": true, "misspelt": true,
	} {
		not matches(request, object.union(met, {condition: value}))
	}
}

test_a_session_is_not_small_and_names_its_back_end if {
	not matches({"request": {"session": "s"}}, {"max_bytes": 10})
	matches({"request": {"session": "s"}}, {"names_backend": true})
}

test_what_is_not_harmless if {
	matches({"findings": [{"severity": "info"}]}, {"harmless": true})
	every changes in [
		{"findings": [{"severity": "low"}]}, {"capabilities": ["process"]}, {"unanalyzed": [{"kind": "repository"}]},
		{"classes": [{"class": "email"}]}, {"request": {"code": ""}}, {"request": {"session": "s"}},
		{"request": {"network": ["api.example.com"]}}, {"request": {"secrets": ["API_KEY"]}},
	] {
		not matches(changes, {"harmless": true})
	}
}

refused(changes, order) if {
	"backend" in fixtures.rules(placement.deny) with input as fixtures.request(object.union(base, changes))
		with data.settings.backends as {"order": order, "no_fallback": [], "routes": []}
}

test_a_request_may_name_a_listed_back_end_only if {
	refused({"request": {"backend": "e2b"}}, ["gvisor"])
	not refused({"request": {"backend": "gvisor"}}, ["local", "gvisor"])
}
