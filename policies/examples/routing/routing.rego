# Whatever the route, a provider gets no sensitive data, and no work from a
# tenant that has spent its budget.
package sluice.placement

exclude contains backend.name if {
	stays_home
	some backend in input.backends
	backend.hosted
}

stays_home if count(input.classes) > 0

stays_home if input.usage.tenant.month.usd >= data.providers.usd_per_month
