package sluice.admission_test

import data.fixtures
import data.sluice.admission

asking(fields) := fixtures.request({"request": fields})

test_a_request_past_a_ceiling_is_told_the_ceiling if {
	some reason in admission.deny with input as asking({"timeout": 61}) with data.settings.limits.timeout_seconds as 60
	contains(reason.message, "the ceiling is 60")
}

test_a_request_at_the_ceiling_passes if {
	not "ceiling" in fixtures.rules(admission.deny) with input as asking({"timeout": 60})
		with data.settings.limits as {"timeout_seconds": 60, "memory_mb": 1024, "cpus": 1}
}

test_only_listed_hosts_are_granted if {
	wanted := ["api.example.com:443", "api.example.com:8443", "a.cdn.example.com", "evilcdn.example.com", "db.example.com"]
	network := {"hosts": ["API.example.com", "*.cdn.example.com"], "uninspected_hosts": ["db.example.com"]}
	decision := admission with input as asking({"network": wanted}) with data.settings.network as network
	decision.hosts == {
		{"host": "api.example.com:443", "inspect": true},
		{"host": "a.cdn.example.com", "inspect": true},
		{"host": "db.example.com", "inspect": false},
	}
	"network" in fixtures.rules(decision.deny)
}

test_only_the_tenants_secrets_are_granted if {
	decision := admission with input as asking({"secrets": ["API_KEY", "OTHER"]})
	decision.secrets == {"API_KEY"}
	"secret" in fixtures.rules(decision.deny)
}

test_one_setting_opens_packages if {
	wanted := asking({"packages": ["numpy"]})
	"packages" in fixtures.rules(admission.deny) with input as wanted with data.settings.packages.enabled as false
	admission.packages with input as wanted with data.settings.packages.enabled as true
}

test_a_repository_needs_a_credential_for_a_whole_path_segment if {
	admission.readable with input as asking({"repo": {"url": "https://git.example.com/acme/app"}})
	"repository" in fixtures.rules(admission.deny) with input as asking({"repo": {"url": "https://git.example.com/acme-labs/app"}})
		with data.settings.git.public as []
}

test_a_public_repository_is_read_only if {
	public := ["https://git.example.com/open"]
	url := "https://git.example.com/open/app"
	admission.readable with input as asking({"repo": {"url": url}}) with data.settings.git.public as public
	not admission.readable with input as asking({"repo": {"url": url, "push": "sluice/x"}}) with data.settings.git.public as public
}

test_submodule_prefixes_come_with_a_repository if {
	granted := admission.repositories with input as asking({"repo": {"url": "https://git.example.com/acme/app"}})
		with data.settings.git.also_readable as ["https://git.example.com/libs"]
	{"url": "https://git.example.com/libs/"} in granted
}

test_only_listed_branches_are_pushed if {
	refused := {branch |
		some branch in ["main", "sluice/fix/typo"]
		"push-branch" in fixtures.rules(admission.deny) with input as asking({"repo": {"url": "https://git.example.com/acme/app", "push": branch}})
			with data.settings.git.push_branches as ["sluice/*"]
	}
	refused == {"main"}
}

test_settings_choose_the_analyzers if {
	analysis := {"disabled": ["python"], "advisory": ["house-rules"], "pinned": {"gone": "sha256:aa"}, "plugin_settings": {}}
	chosen := admission.analyzers with input as asking({}) with data.settings.analysis as analysis
	{[a.name, a.advisory] | some a in chosen} == {["house-rules", true], ["gone", false]}
}

test_soft_limits_are_for_development_unless_set if {
	admission.accept_soft_limits with input as fixtures.request({"server": {"development": true}})
	admission.accept_soft_limits with input as asking({}) with data.settings.soft_limits as true
	not admission.accept_soft_limits with input as asking({}) with data.settings.soft_limits as false
}

test_quotas_come_from_the_settings if {
	quota := {"per": "user", "concurrency": 2}
	quota in admission.quotas with input as asking({}) with data.settings.quotas as [quota]
}
