package sluice.admission_test

import data.fixtures
import data.sluice.admission

test_live_input_can_be_turned_off if {
	typing := fixtures.request({"request": {"stdin_open": true}})
	admission.live_input with input as typing
	fixtures.rules(admission.deny) == {"live-input"} with input as typing
		with data.settings.processes.live_input as false
}

test_only_a_server_or_terminal_in_a_session_may_run_for_a_day if {
	every request in [{"session": "s", "concurrent": true}, {"session": "s", "terminal": true}] {
		count(admission.deny) == 0 with input as fixtures.request({"request": object.union(request, {"timeout": 86400})})
	}
	every request in [{"session": "s"}, {"terminal": true}] {
		fixtures.rules(admission.deny) == {"ceiling"} with input as fixtures.request({"request": object.union(request, {"timeout": 86400})})
	}
}
