# May this request run, and with what grant? Nothing has been analysed yet.
#
# Every decision is a set, so any file may add to it. One `deny` refuses the
# request, and the lowest of each limit applies.
package sluice.admission

limits contains ceilings

quotas contains quota if some quota in data.settings.quotas

hold_minutes contains data.settings.approval.expires_minutes

accept_soft_limits if input.server.development

accept_soft_limits if data.settings.soft_limits

deny contains {"rule": "ceiling", "message": message} if {
	some ceiling in [
		["timeout", input.request.timeout, "timeout_seconds", timeout_setting],
		["memory_mb", input.request.memory_mb, "memory_mb", "limits.memory_mb"],
		["cpus", input.request.cpus, "cpus", "limits.cpus"],
	]
	[field, asked, limit, setting] := ceiling
	asked > ceilings[limit]
	message := sprintf(
		"%s is %v and the ceiling is %v: ask for less, or have settings.%s raised",
		[field, asked, ceilings[limit], setting],
	)
}

analyzers contains {
	"name": plugin.name,
	"digest": object.get(data.settings.analysis.pinned, plugin.name, ""),
	"advisory": plugin.name in data.settings.analysis.advisory,
	"settings": object.get(data.settings.analysis.plugin_settings, plugin.name, {}),
} if {
	some plugin in input.plugins
	not plugin.name in data.settings.analysis.disabled
}

# A pinned plugin must run even if its name has been removed.
analyzers contains {"name": name, "digest": digest, "advisory": name in data.settings.analysis.advisory} if {
	some name, digest in data.settings.analysis.pinned
}
