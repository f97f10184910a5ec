# May programs become root in their sandbox? backends.rego says where.
package sluice.admission

root if data.settings.root.enabled

deny contains {"rule": "root", "message": "root is off: leave `root` out, or have settings.root.enabled set"} if {
	input.request.root
	not root
}
