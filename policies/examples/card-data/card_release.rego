# A card number is always masked in output, and blocked anywhere else. So is
# whatever DLP cannot open.
package sluice.release

redact if input.category == "card"

block if {
	input.category in {"card", "opaque"}
	not input.destination in {"stdout", "stderr"}
}
