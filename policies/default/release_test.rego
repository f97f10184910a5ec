package sluice.release_test

import data.sluice.release

settings := {"block": ["private-key"], "redact": ["secret", "ipv6"], "allow": ["ip-address", "jwt"], "except_fingerprints": ["f00d"]}

actions(class, category, fingerprint) := {action |
	decision := release with input as {"class": class, "category": category, "fingerprint": fingerprint}
		with data.settings.release as settings
	some action in ["allow", "redact", "block"]
	decision[action]
}

test_a_category_decides_for_its_classes if {
	actions("github-pat", "secret", "") == {"redact"}
	actions("ipv4", "ip-address", "") == {"allow"}
}

test_a_class_is_excepted_from_its_category if {
	actions("jwt", "secret", "") == {"allow"}
	actions("ipv6", "ip-address", "") == {"redact"}
	"block" in actions("private-key", "secret", "")
}

test_only_a_refusal_needs_confidence if {
	password := {"class": "password", "category": "secret", "destination": "git-push", "confidence": "low"}
	release.allow with input as password
	release.redact with input as object.union(password, {"confidence": "medium"})
	release.redact with input as object.union(password, {"destination": "stdout"})
}

test_only_a_preview_lets_a_login_through if {
	token := {"class": "jwt", "category": "secret", "destination": "preview"}
	release.allow with input as token
	release.redact with input as object.union(token, {"class": "github-pat"})
	release.redact with input as object.union(token, {"destination": "artifact"})
}

test_what_is_in_no_list_is_redacted if actions("badge", "custom", "") == {"redact"}

test_one_value_can_be_excepted if actions("private-key", "secret", "f00d") == {"allow"}

opaque_actions(reason, lists) := {action |
	decision := release with input as {"class": "opaque", "category": "opaque", "fingerprint": "", "reason": reason}
		with data.settings.release as object.union(settings, lists)
	some action in ["allow", "redact", "block"]
	decision[action]
}

test_the_reasons_for_not_inspecting_are_told_apart if {
	opaque_actions("image", {"allow": ["opaque-image"]}) == {"allow"}
	opaque_actions("encrypted", {"allow": ["opaque-image"]}) == {"redact"}
	opaque_actions("corrupt", {"allow": ["opaque"]}) == {"allow"}
	opaque_actions("limit", {"allow": ["opaque"], "redact": ["opaque-limit"]}) == {"redact"}
	"block" in opaque_actions("encrypted", {"block": ["opaque-encrypted"]})
}
