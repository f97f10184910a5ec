# A tenant that is bound to a region runs only there, even after a failover.
package sluice.placement

exclude contains backend.name if {
	region := data.residency.tenants[input.tenant]
	some backend in input.backends
	not backend.region in object.get(data.residency.regions, [region, "places"], [])
}
