package sluice.root_test

import data.fixtures
import data.sluice.admission
import data.sluice.placement

mixed := [
	{"name": "local", "isolation": "namespaces", "root": false},
	{"name": "daytona", "isolation": "container", "root": true},
	{"name": "gvisor", "isolation": "userspace-kernel", "root": true},
]

routing := {"order": ["daytona", "gvisor", "local"], "no_fallback": [], "routes": []}

asking(backend, backends) := fixtures.request({"backends": backends, "request": {"root": true, "backend": backend}})

test_root_follows_the_setting if {
	admission.root with input as asking("", mixed) with data.settings.root.enabled as true
	denied := admission.deny with input as asking("", mixed) with data.settings.root.enabled as false
	"root" in fixtures.rules(denied)
}

test_root_keeps_off_a_shared_kernel if {
	placement.exclude == {"daytona"} with input as asking("", mixed)
		with data.settings.backends as routing
		with data.settings.root.on_shared_kernel as false
	placement.exclude == set() with input as asking("", mixed)
		with data.settings.backends as routing
		with data.settings.root.on_shared_kernel as true
}

denials(backend, backends) := fixtures.rules(denied) if {
	denied := placement.deny with input as asking(backend, backends) with data.settings.backends as routing
}

test_root_needs_a_back_end_that_has_it if {
	denials("", mixed) == set()
	denials("gvisor", mixed) == set()
	denials("local", mixed) == {"root"}
	denials("", [mixed[0]]) == {"root"}
}
