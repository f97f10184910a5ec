# A tenant that is bound to a region calls only hosts there.
package sluice.egress

deny contains {"rule": "residency", "message": sprintf("%s is outside region %s", [input.host, region])} if {
	region := data.residency.tenants[input.tenant]
	not strings.any_suffix_match(input.host, object.get(data.residency.regions, [region, "host_suffixes"], []))
}
