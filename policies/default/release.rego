# DLP found something on its way out. `block` ends the run, `redact` masks it and
# `allow` only reports it. The strictest that holds applies; if none does, it is blocked.
package sluice.release

# Each reason for which DLP could not look inside a file counts as a class of the category `opaque`.
class := concat("-", [input.class, input.reason]) if {
	input.class == "opaque"
	input.reason != ""
} else := input.class

names := {class, input.category}

excepted if input.fingerprint in data.settings.release.except_fingerprints

block if {
	not excepted
	some name in names
	name in data.settings.release.block
}

harmless if excepted

harmless if {
	not class in data.settings.release.redact
	class in data.settings.release.allow
}

harmless if {
	input.category in data.settings.release.allow
	not input.category in data.settings.release.redact
	not class in data.settings.release.redact
}

# A mask costs little, so any finding is masked. A refusal stops work, so it needs confidence.
harmless if {
	input.confidence == "low"
	input.destination in data.settings.release.allow_low_confidence
}

# An app cannot log its viewer in unless the tokens that it issues reach the browser.
harmless if {
	input.destination == "preview"
	not class in data.settings.release.redact
	class in data.settings.release.allow_in_previews
}

allow if harmless

redact if not harmless
