package sluice.placement_test

import data.fixtures
import data.sluice.placement

finding(severity, advisory) := fixtures.request({"findings": [{
	"rule": "r", "severity": severity, "advisory": advisory,
	"path": "main.py", "line": 3, "column": 1, "message": "stop that",
}]})

unanalyzed(kind, entry) := fixtures.request({"unanalyzed": [{"kind": kind, "entry": entry, "path": "p", "language": "c", "message": "m"}]})

test_a_listed_severity_denies_with_its_position if {
	{"rule": "r", "message": "main.py:3:1: stop that"} in placement.deny with input as finding("critical", false)
		with data.settings.analysis.deny_severities as ["critical"]
}

test_an_advisory_finding_never_denies if {
	not "r" in fixtures.rules(placement.deny) with input as finding("critical", true)
}

test_a_listed_severity_holds if {
	"r" in fixtures.rules(placement.hold) with input as finding("high", false) with data.settings.analysis.hold_severities as ["high"]
}

test_the_entry_program_must_be_analysed_and_no_analyzer_may_fail if {
	refused := {[kind, entry] |
		some kind in ["unparsable", "no-analyzer", "analyzer-failed", "repository"]
		some entry in [true, false]
		"not-analyzed" in fixtures.rules(placement.deny) with input as unanalyzed(kind, entry)
			with data.settings.analysis.unanalyzed_languages as []
	}
	refused == {["unparsable", true], ["no-analyzer", true], ["analyzer-failed", true], ["analyzer-failed", false]}
}

test_a_language_with_no_analyzer_can_be_allowed if {
	not "not-analyzed" in fixtures.rules(placement.deny) with input as unanalyzed("no-analyzer", true)
		with data.settings.analysis.unanalyzed_languages as ["c"]
}

test_packages_keep_to_the_list if {
	"package" in fixtures.rules(placement.deny) with input as fixtures.request({"packages": [{"name": "leftpad"}]})
		with data.settings.packages.allow as ["numpy"]
	not "package" in fixtures.rules(placement.deny) with input as fixtures.request({"packages": [{"manager": "pip", "name": "ruamel-yaml"}]})
		with data.settings.packages.allow as ["ruamel.YAML"]
}
