package sluice.admission_test

import data.fixtures
import data.sluice.admission

test_volumes_are_bounded_by_the_settings if {
	bounds := {"per_tenant": 2, "size_mb": 5}
	writer := fixtures.request({"request": {"volumes": [{"name": "v", "path": "/mnt/v", "write": true}]}})
	admission.volumes == {bounds} with input as writer with data.settings.volumes as bounds
	count(admission.deny) == 0 with input as writer
}
