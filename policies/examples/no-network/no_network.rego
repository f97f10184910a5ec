# Nothing leaves a sandbox but its output, whatever another file grants.
package sluice.admission

deny contains {"rule": "no-network", "message": sprintf("sandboxes here have no network: leave `%s` out", [field])} if {
	some field, asked in {
		"network": count(input.request.network),
		"packages": count(input.request.packages),
		"secrets": count(input.request.secrets),
		"repo": count(input.request.repo.url),
	}
	asked > 0
}
