package policy

import (
	"strings"
	"testing"
	"time"
)

func TestWhichPortsMayBeExposed(t *testing.T) {
	t.Parallel()
	rule := func(lifetime, ports string) string {
		return `previews contains {"lifetime_seconds": ` + lifetime + `, "ports": [` + ports + "]}\n"
	}
	for _, c := range []struct {
		rules       string
		development bool
		port        int32
		denial      string
		lifetime    time.Duration
	}{
		{"", false, 8000, "settings.previews.enabled", 0},
		{"", true, 8000, "", time.Hour},
		{"", true, 3128, "own way out", 0},
		{rule("60", "8000, 9000") + rule("90", "9000, 3000"), true, 9000, "", time.Minute},
		{rule("60", "8000, 9000") + rule("90", "9000, 3000"), true, 8000, "use one of [9000]", 0},
		{rule("60", "8000") + rule("90", "3000"), true, 5000, "may not be exposed", 0},
		{rule("0", ""), true, 8000, "lifetime_seconds", 0},
	} {
		request := sampleRequest()
		request.Session, request.Expose = "s", []int32{c.port}
		got := compiled(t, with("team.rego", admissionFile+c.rules)).Admit(t.Context(),
			acme, request, Deployment{Server: Server{c.development}})
		if !strings.Contains(messages(got.Deny), c.denial) || got.Grant.GetPreviews().GetLifetime().AsDuration() != c.lifetime {
			t.Errorf("%+v: got %v, %v", c, got.Deny, got.Grant.GetPreviews())
		}
	}
}
