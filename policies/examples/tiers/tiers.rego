# Ceilings and quotas by plan. The plan follows the tenant, which is
# authenticated, and not a label, which the caller chooses.
package sluice.admission

plan := object.get(data.plans.tenants, input.tenant, "free")

tier := data.plans.tiers[plan]

limits contains tier.limits

quotas contains tier.quota

deny contains {"rule": "plan", "message": sprintf("plan %s is not in plans/data.yaml", [plan])} if not tier

deny contains {"rule": "plan", "message": sprintf("the %s plan has no network: leave `network` out, or upgrade", [plan])} if {
	count(input.request.network) > 0
	not tier.network
}
