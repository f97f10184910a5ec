package adminapi

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

func TestEachRoleHasItsDocumentedOperations(t *testing.T) {
	for role, operations := range map[string]string{
		Admin:    strings.Join(slices.Sorted(maps.Keys(Methods)), " "),
		Approver: "approvals approve reject review role",
		Auditor:  "audit-export audit-search executions key-list list policy-get role status usage",
		"tenant": "",
		"":       "",
	} {
		var got []string
		for _, operation := range slices.Sorted(maps.Keys(Methods)) {
			if Authorize(role, operation) == nil {
				got = append(got, operation)
			}
		}
		if strings.Join(got, " ") != operations {
			t.Errorf("role %q may use %v, want %v", role, got, operations)
		}
	}
}

// These are the messages whose JSON is not simply an object of their own fields.
func TestJSONShapes(t *testing.T) {
	const held = `"tenant":"acme","id":"a","caller":"ada","reasons":["why"],"expires":"2026-01-31T09:00:00Z"`
	const revision = `"digest":"sha256:1","time":"2026-01-31T09:00:00Z","actor":"ada","manifest":{"runs":["python"]}`
	for text, message := range map[string]proto.Message{
		`[]`:                                    new(adminv1.HeldList),
		`[{` + held + `}]`:                      new(adminv1.HeldList),
		`{` + held + `,"request":{"code":"x"}}`: new(adminv1.Reviewed),
		`{}`:                                    new(adminv1.Histories),
		`{"live":[{` + revision + `}]}`:         new(adminv1.Histories),
		`{"name":"data",` + revision + `}`:      new(adminv1.NamedRevision),
		`{"tenant":"acme","kind":"call","forward":true,"limit":5}`:                                             new(adminv1.Search),
		`[{"group":["acme"],"executions":2,"cpu_seconds":0.5,"wall_seconds":1,"memory_gb_seconds":0,"usd":0}]`: new(adminv1.Totals),
		// The hash chain covers a record's exact text, so its escapes and order must survive.
		`{"records":[{"seq":1,"b":"\u003c","a":1.0}],"after":1,"more":false}`: new(adminv1.Found),
		`{"reply":[1,2]}`: new(adminv1.Reply),
		`{"error":"no such thing","not_found":true}`: new(adminv1.Reply),
	} {
		if err := wire.JSON.Unmarshal([]byte(text), message); err != nil {
			t.Errorf("%s: %v", text, err)
		} else if again, _ := wire.JSON.Marshal(message); string(again) != text {
			t.Errorf("%s was written back as %s", text, again)
		}
	}
}

func TestAMisspeltInlineFieldGetsAHint(t *testing.T) {
	err := wire.JSON.Unmarshal([]byte(`{"tenent":"acme"}`), new(adminv1.Search))
	if err == nil || !strings.Contains(err.Error(), `did you mean "tenant"`) {
		t.Errorf("got %v", err)
	}
}
