package sluice.agent_test

import data.fixtures
import data.sluice.admission
import data.sluice.egress

agent := {"caller": "bot", "organisation": "https://github.com/acme/", "branch_prefix": "sluice/agent/", "reviewed": ["https://github.com/acme/deploy"]}

decision(caller, changes) := result if {
	repo := object.union({"url": "https://github.com/acme/app", "push": "sluice/agent/fix", "pull_request": true}, changes)
	result := admission with input as fixtures.request({"caller": {"name": caller}, "request": {"repo": repo}}) with data.agent as agent
}

refused(kind, method) if {
	"agent" in fixtures.rules(egress.deny) with input as {"caller": {"name": "bot"}, "kind": kind, "method": method} with data.agent as agent
}

test_a_pull_request_from_its_own_branch_passes if {
	not "agent" in fixtures.rules(decision("bot", {}).deny | decision("bot", {}).hold)
}

test_anything_else_is_refused_to_the_agent_alone if {
	every changes in [{"url": "https://github.com/acme-labs/app"}, {"push": "sluice/other"}, {"pull_request": false}] {
		"agent" in fixtures.rules(decision("bot", changes).deny)
		not "agent" in fixtures.rules(decision("build", changes).deny)
	}
}

test_a_reviewed_repository_is_held_however_it_is_spelt if {
	"agent" in fixtures.rules(decision("bot", {"url": "https://github.com/Acme/Deploy.git"}).hold)
}

test_the_agent_only_reads_the_web if {
	refused("http", "POST")
	refused("tunnel", "CONNECT")
	not refused("http", "GET")
	not refused("git-push", "POST")
}
