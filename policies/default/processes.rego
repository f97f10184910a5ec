# What a running program may be given, and what turns that run at once may share.
package sluice.admission

# What is typed is not analysed, so a shell on a terminal runs whatever its caller likes.
live_input if data.settings.processes.live_input

deny contains {"rule": "live-input", "message": message} if {
	input.request.stdin_open
	not live_input
	message := "stdin_open and terminal are off: send the input as stdin, or have settings.processes.live_input set"
}

# Nothing in a sandbox keeps one turn's processes from another's network. The rules
# in access.rego grant every caller of a tenant the same, so neither turn gains
# what it could not have asked for.
shared_network if data.settings.processes.shared_network

# A server or a terminal in a session has a ceiling of its own.
ceilings := object.union(data.settings.limits, {"timeout_seconds": data.settings.processes.timeout_seconds}) if {
	lasting
} else := data.settings.limits

timeout_setting := "processes.timeout_seconds" if {
	lasting
} else := "limits.timeout_seconds"

lasting if {
	input.request.session != ""
	some field in ["concurrent", "terminal"]
	input.request[field]
	data.settings.processes.timeout_seconds
}
