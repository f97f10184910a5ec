package sluice.admission_test

import data.fixtures
import data.sluice.admission

test_sessions_are_bounded_by_the_settings if {
	bounds := {"idle_seconds": 5, "per_tenant": 2}
	admission.sessions == {bounds} with input as fixtures.request({"request": {"session": "s"}})
		with data.settings.sessions as bounds
}

test_a_session_past_a_lowered_ceiling_is_denied if {
	turn := fixtures.request({"request": {"session": "s", "memory_mb": 4096}, "session": {"open": true, "turn": 7}})
	fixtures.rules(admission.deny) == {"ceiling"} with input as turn
		with data.settings.limits.memory_mb as 2048
}
