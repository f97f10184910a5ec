package policy

import (
	"testing"

	"github.com/sluice-run/sluice/policies"
)

func TestAClassIsHarmlessOnlyIfNoInputIsMasked(t *testing.T) {
	for rule, want := range map[string]bool{
		"":                                       true,
		`block if input.category == "secret"`:    true,
		`redact if input.tenant == "globex"`:     true,
		`redact if input.tenant == "acme"`:       false,
		`redact if input.request.user == "ana"`:  false,
		`block if input.fingerprint == "f00d"`:   false,
		`redact if input.confidence == "low"`:    false,
		`redact if time.now_ns() > 4000000000e9`: false,
	} {
		bundle := policies.Default()
		bundle["more.rego"] = []byte("package sluice.release\n" + rule)
		p, err := Compile(t.Context(), bundle)
		if err != nil {
			t.Fatal(err)
		}
		harmless := p.Harmless(t.Context(), "acme", "stdout")
		if harmless("email", "email") != want || harmless("card", "card") {
			t.Errorf("with %q, email: %v, card: %v", rule, harmless("email", "email"), harmless("card", "card"))
		}
	}
}
