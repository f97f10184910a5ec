package launchtest

import (
	"os"

	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

// everyCaseVariable is set by `make conformance`.
const everyCaseVariable = "SLUICE_TEST_EVERY_CASE"

// Variant is for another way to start a back end that has had the whole suite: cold, without root, or under another
// runtime. It runs only these groups, which that way can change, unless every case was asked for.
func Variant(groups ...string) sandboxtest.Option {
	if os.Getenv(everyCaseVariable) != "" {
		groups = nil
	}
	return sandboxtest.Only(groups...)
}
