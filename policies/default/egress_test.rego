package sluice.egress_test

import data.fixtures
import data.sluice.egress

git := {"force_push": false, "delete_branches": false, "push_tags": false}

# Other files may add reasons of their own.
ours := {"force-push", "delete-branch", "push-tag"}

test_force_delete_and_tags_are_refused_until_set if {
	call := {"ref": {"force": true, "delete": true, "tag": true}}
	fixtures.rules(egress.deny) & ours == ours with input as call with data.settings.git as git
	not "force-push" in fixtures.rules(egress.deny) with input as call with data.settings.git.force_push as true
}

test_a_plain_push_passes if {
	decision := egress with input as {"ref": {"force": false, "delete": false, "tag": false}} with data.settings.git as git
	decision.allow
	count(fixtures.rules(decision.deny) & ours) == 0
}
