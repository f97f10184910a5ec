package egress_test

import (
	"testing"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

func TestACallThatCannotBeAuditedIsNotMade(t *testing.T) {
	for _, grant := range []egress.Grant{inspected("api.example.test"), tunneled("api.example.test")} {
		w := newWorld(t, "{}")
		w.witness(api)
		w.unaudited = func(access.Call) bool { return true }
		r := w.open(grant)
		r.get(api)
		r.refused(egress.RuleAudit, "could not be recorded")
		w.untouched()
	}
}
