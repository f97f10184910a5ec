package sluice.previews_test

import data.fixtures
import data.sluice.admission

granted(enabled, development) if {
	{"ports": [8000], "lifetime_seconds": 77} in admission.previews with input as fixtures.request({"server": {"development": development}})
		with data.settings.previews as {"enabled": enabled, "ports": [8000], "lifetime_seconds": 77}
}

test_previews_are_off_until_set_except_in_development if {
	not granted(false, false)
	granted(true, false)
	granted(false, true)
}
