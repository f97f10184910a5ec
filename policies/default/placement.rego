# The code has been analysed. May it run, and must a person approve it?
# backends.rego says where.
package sluice.placement

deny contains explain(finding) if {
	some finding in input.findings
	not finding.advisory
	finding.severity in data.settings.analysis.deny_severities
}

hold contains explain(finding) if {
	some finding in input.findings
	not finding.advisory
	finding.severity in data.settings.analysis.hold_severities
}

explain(finding) := {
	"rule": finding.rule,
	"message": sprintf("%s:%d:%d: %s", [finding.path, finding.line, finding.column, finding.message]),
}

deny contains {"rule": "not-analyzed", "message": sprintf("%s: %s", [item.path, item.message])} if {
	some item in input.unanalyzed
	fatal(item)
}

fatal(item) if item.kind == "analyzer-failed"

fatal(item) if {
	item.entry
	item.kind == "unparsable"
}

deny contains {"rule": "not-analyzed", "message": message} if {
	some item in input.unanalyzed
	item.entry
	item.kind == "no-analyzer"
	not item.language in data.settings.analysis.unanalyzed_languages
	message := sprintf(
		"no analyzer reads %s: use another language, or have %q added to settings.analysis.unanalyzed_languages",
		[item.path, item.language],
	)
}

deny contains {"rule": "package", "message": message} if {
	count(data.settings.packages.allow) > 0
	some wanted in input.packages
	not allowed_package(wanted)
	message := sprintf("package %s is not allowed: do without it, or have it added to settings.packages.allow", [wanted.name])
}

allowed_package(wanted) if wanted.name in data.settings.packages.allow

# A pip package's name comes in lower case, with "-" for "_" and ".".
allowed_package(wanted) if {
	wanted.manager == "pip"
	some name in data.settings.packages.allow
	wanted.name == strings.replace_n({"_": "-", ".": "-"}, lower(name))
}
