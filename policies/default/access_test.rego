package sluice.access_test

import data.fixtures
import data.sluice.admission

reach(internet) := [hosts, repositories] if {
	decision := admission with input as fixtures.request({"request": {"internet": internet}})
		with data.settings.network as {"hosts": ["*.example.com"], "uninspected_hosts": ["db.example.net:5432"]}
		with data.settings.git.public as ["https://git.example.com/open"]
	hosts := decision.hosts
	repositories := decision.repositories
}

test_the_internet_is_the_listed_hosts_and_the_public_repositories if {
	reach(false) == [set(), set()]
	reach(true) == [
		{{"host": "*.example.com", "inspect": true}, {"host": "db.example.net:5432", "inspect": false}},
		{{"url": "https://git.example.com/open/"}},
	]
}
