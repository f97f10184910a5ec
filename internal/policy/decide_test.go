package policy

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var acme = Origin{Tenant: "acme", Caller: Caller{"build"}, Time: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)}

func compiled(t *testing.T, bundle policies.Bundle) *Policy {
	t.Helper()
	policy, err := Compile(t.Context(), bundle)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func sampleRequest() *sluicev1.Request {
	return &sluicev1.Request{Id: "a", Language: "python", Code: "pass", Timeout: durationpb.New(time.Minute), MemoryMb: 1024, Cpus: 1}
}

func twoBackends() Facts {
	return Facts{Analysis: &Analysis{Backends: []store.Backend{{Name: "gvisor", Up: true}, {Name: "local", Up: true}}}}
}

// refusals says, for each gate, whether it refused what the default policy allows.
func refusals(t *testing.T, p *Policy) map[string]bool {
	t.Helper()
	ctx, claims := t.Context(), NewClaims("a", "", nil)
	admission := p.Admit(ctx, acme, sampleRequest(), Deployment{})
	placement := p.Place(ctx, acme, sampleRequest(), new(sluicev1.Grant), twoBackends())
	denials, err := p.Egress(ctx, acme, claims, access.Call{Kind: access.KindHTTP, Host: "api.example.com"})
	action, _ := p.Release(ctx, acme, claims, "stdout", "stdout")(scan.Finding{Class: "email", Category: "email"})
	return map[string]bool{
		"admission": len(admission.Deny) > 0 && admission.Grant == nil, "placement": len(placement.Deny) > 0 && placement.Backends == nil,
		"egress": err != nil || len(denials) > 0, "release": action == scan.Block,
	}
}

func TestAGateThatCannotDecideRefuses(t *testing.T) {
	for _, gate := range []string{"admission", "placement", "egress", "release"} {
		head := "package sluice." + gate + "\n"
		undecided := with(gate+".rego", head+"unrelated := 1")
		delete(undecided, "access.rego")
		if gate == "placement" {
			delete(undecided, "backends.rego")
		}
		for fault, bundle := range map[string]policies.Bundle{
			"a built-in's error": with("team.rego", head+"number := to_number(input.tenant)"),
			"a conflict":         with("team.rego", head+"tier := 1 if input.tenant\ntier := 2 if input.tenant"),
			"no decision":        undecided,
		} {
			t.Run(gate+"/"+fault, func(t *testing.T) {
				t.Parallel()
				for other, refused := range refusals(t, compiled(t, bundle)) {
					if refused != (other == gate) {
						t.Errorf("%s refused: %v", other, refused)
					}
				}
			})
		}
	}
}

func TestAnEndlessRuleMeetsTheDeadline(t *testing.T) {
	t.Parallel()
	p := compiled(t, with("team.rego", admissionFile+`deny contains "never" if {
	all_of := numbers.range(1, 2000)
	some a in all_of; some b in all_of; some c in all_of
	a + b + c < 0
}`))
	got := p.Admit(t.Context(), acme, sampleRequest(), Deployment{})
	if got.Grant != nil || !strings.Contains(messages(got.Deny), "took longer than") {
		t.Fatalf("got %v", got.Deny)
	}
}

func TestTheStricterOfTwoTeamsWins(t *testing.T) {
	p := compiled(t, with(
		"product/admission.rego", admissionFile+`limits contains {"processes": 10, "disk_mb": 100}
hosts contains {"host": "api.example.com", "inspect": false}
hold_minutes contains 60
accept_soft_limits := true`,
		"security/admission.rego", admissionFile+`limits contains {"processes": 20, "disk_mb": 50, "memory_mb": 2048}
hosts contains {"host": "api.example.com"}
hold_minutes contains 5
require_cgroups := true`,
		"product/placement.rego", placementFile+`backends contains {"name": "local", "rank": 1}`,
		"security/placement.rego", placementFile+`exclude contains "local"`,
		"security/egress.rego", "package sluice.egress\n"+`deny contains "no"`,
		"security/release.rego", "package sluice.release\n"+`block if input.class == "email"`,
	))
	got := p.Admit(t.Context(), acme, sampleRequest(), Deployment{})
	if g := got.Grant; g.GetProcesses() != 10 || g.DiskMb != 50 || g.SoftLimits || !g.Hosts[0].Inspect || got.HoldFor != 5*time.Minute {
		t.Errorf("got %+v", got)
	}
	large := sampleRequest()
	large.MemoryMb = 4096
	if got := p.Admit(t.Context(), acme, large, Deployment{}); !strings.Contains(messages(got.Deny), "the ceiling is 2048") {
		t.Errorf("past one team's ceiling: %v", got.Deny)
	}
	if got := p.Place(t.Context(), acme, sampleRequest(), got.Grant, twoBackends()); !slices.Equal(got.Backends, []string{"gvisor"}) {
		t.Errorf("placed on %v", got.Backends)
	}
	if refused := refusals(t, p); !refused["egress"] || !refused["release"] {
		t.Errorf("refused: %v", refused)
	}
}

func TestWhatNoRuleGrantsIsDenied(t *testing.T) {
	bundle := policies.Default()
	delete(bundle, "access.rego")
	request := sampleRequest()
	request.Network = []string{"api.example.com"}
	request.Secrets = []string{"KEY"}
	request.Packages = []string{"numpy"}
	request.Repo = &sluicev1.Repo{Url: "https://git.example.com/acme/app"}
	if got := compiled(t, bundle).Admit(t.Context(), acme, request, Deployment{}); len(got.Deny) != 4 || got.Grant != nil {
		t.Fatalf("got %v", got.Deny)
	}
}

func TestTheClockIsThatOfTheRequest(t *testing.T) {
	p := compiled(t, with("team.rego", admissionFile+`warn contains time.weekday(time.now_ns())`))
	if got := p.Admit(t.Context(), acme, sampleRequest(), Deployment{}); messages(got.Warn) != "Sunday" {
		t.Fatalf("got %v", got.Warn)
	}
}

func TestTextSentAsBase64IsSeenAsText(t *testing.T) {
	p := compiled(t, with("team.rego", admissionFile+"warn contains input.request.stdin\nwarn contains input.request.files[_].text"))
	request := sampleRequest()
	request.StdinBase64 = []byte("a")
	request.Files = []*sluicev1.File{{Path: "f", Content: &sluicev1.File_Base64{Base64: []byte("b")}}}
	if got := p.Admit(t.Context(), acme, request, Deployment{}); messages(got.Warn) != "a; b" {
		t.Fatalf("got %v", got.Warn)
	}
}
