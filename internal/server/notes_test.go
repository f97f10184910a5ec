package server_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/signing"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

const password = "correct horse"

func withLogins(t *testing.T) func(*config.Config) {
	t.Setenv("TEST_PASSWORD", password)
	login := func(name string) config.Login { return config.Login{Name: name, PasswordEnv: "TEST_PASSWORD"} }
	return func(c *config.Config) {
		c.Tenants = map[string]config.Tenant{"acme": {Users: []config.Login{login("dev")}}}
		c.Operators = []config.Operator{{Login: login("audrey"), Role: adminapi.Auditor}}
	}
}

// want requires the notes of a kind to read as given, each as its actor, its outcome and some of its details.
func want(t *testing.T, d *simulation.Deployment, kind string, details []string, want ...string) {
	t.Helper()
	natstest.Advance(time.Second)
	var got []string
	for _, note := range d.Notes(kind) {
		fields := []string{note.Actor, note.Outcome}
		for _, key := range details {
			fields = append(fields, note.Details[key])
		}
		got = append(got, strings.Join(fields, "|"))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("the notes of kind %s are\n%q, want\n%q", kind, got, want)
	}
}

func TestFailedLoginsAreAuditedOnceAndAFloodIsCounted(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		d.StartServer()
		d.Connect(nats.UserInfo("dev", password))
		if err := d.TryLogin("dev", "hunter2"); !errors.Is(err, nats.ErrAuthorization) {
			t.Fatal(err)
		}
		want(t, d, "login", []string{"name"}, "|failed|dev")

		const flood = 2100
		for range flood {
			_ = d.TryLogin("dev", "hunter2")
		}
		natstest.Advance(time.Minute)
		notes := d.Notes("login")
		for _, note := range notes {
			if strings.Contains(note.String(), "hunter2") {
				t.Fatalf("a password is in %v", note)
			}
		}
		if total := eventsIn(notes); total != flood+1 || len(notes) > 2010 {
			t.Errorf("%d notes account for %d failed logins", len(notes), total)
		}
	}, withLogins(t))
}

func TestRefusalsThatWereOnlyCountedAreAuditedAtAStop(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		const flood = 1005
		server, conn := d.StartServer(), d.Connect()
		for range flood {
			if _, err := conn.Request(wire.Subject(broker.DefaultTenant, "submit"), []byte("{"), time.Minute); err != nil {
				t.Fatal(err)
			}
		}
		server.Close()
		if notes := d.Notes("refused"); len(notes) == flood || eventsIn(notes) != flood {
			t.Errorf("%d notes account for %d refusals", len(notes), eventsIn(notes))
		}
	})
}

// eventsIn counts the events that some notes stand for.
func eventsIn(notes []*sluicev1.Note) (total int) {
	for _, note := range notes {
		count := 1
		if note.Outcome == "omitted" {
			_, _ = fmt.Sscan(note.Details["count"], &count)
		}
		total += count
	}
	return total
}

func TestRefusedOperatorCallsAndExportsAreAudited(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		auditor, admin := adminapi.New(d.Connect(nats.UserInfo("audrey", password))), adminapi.New(d.Admin)
		if role, err := auditor.GetRole(t.Context(), new(adminv1.Empty)); err != nil || role.Name != adminapi.Auditor {
			t.Errorf("the role is %v: %v", role, err)
		}
		if _, err := auditor.Halt(t.Context(), &adminv1.Target{Tenant: "acme"}); !errors.Is(err, adminapi.ErrForbidden) {
			t.Errorf("an auditor's halt: %v", err)
		}
		_, approving := admin.Approve(t.Context(), &adminv1.Target{Id: "gone"})
		_, pushing := admin.PushPolicy(t.Context(), &adminv1.PolicyPush{Bundle: []byte("no archive")})
		_, reading := auditor.ListExecutions(t.Context(), &adminv1.ExecutionQuery{Limit: -1})
		_, purging := admin.Purge(t.Context(), &adminv1.PurgeRequest{Tenant: "acme", Id: "gone"})
		if approving == nil || pushing == nil || reading == nil || purging == nil {
			t.Fatal(approving, pushing, reading, purging)
		}
		want(t, d, "halt", nil)
		want(t, d, "operator", []string{"operation", "role", "target"},
			"audrey|forbidden|halt|auditor|", "sluice-admin|not_found|approve|admin|gone", "sluice-admin|failed|policy-push|admin|",
			"sluice-admin|not_found|purge|admin|gone")

		for part := new(adminv1.Export); part != nil; {
			exported, err := auditor.ExportAudit(t.Context(), part)
			if err != nil {
				t.Fatal(err)
			}
			part = exported.Next
		}
		want(t, d, "export", nil, "audrey|")
		if _, err := admin.ExportAudit(t.Context(), &adminv1.Export{First: 1, Page: 1, End: 2}); err != nil {
			t.Fatal(err)
		}
		want(t, d, "export", nil, "audrey|", "sluice-admin|")
	}, withLogins(t))
}

func TestStartsAndChangesOfKeysAreAudited(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		dir := t.TempDir()
		start := func(auditKey, sessionKey string) (public string) {
			d.Config.Signing.AuditKeyFile, d.Config.Sessions.KeyFile = filepath.Join(dir, auditKey), filepath.Join(dir, "session")
			key, err := signing.CreateKey(d.Config.Signing.AuditKeyFile)
			if errors.Is(err, os.ErrExist) {
				key, err = signing.ReadKey(d.Config.Signing.AuditKeyFile)
			}
			if err = errors.Join(err, os.WriteFile(d.Config.Sessions.KeyFile, []byte(strings.Repeat(sessionKey, 32)), 0o600)); err != nil {
				t.Fatal(err)
			}
			server := d.StartServer()
			d.StartWorker("worker", simulation.NewBackend("gvisor")).Close()
			server.Close()
			return signing.Public(key)
		}
		first := start("first", "a")
		start("first", "a")
		want(t, d, "start", []string{"stages"},
			"server||admission,analysis,dlp", "worker||dispatch", "server||admission,analysis,dlp", "worker||dispatch")
		want(t, d, "key", []string{"purpose"}, "server|added|audit", "worker|added|session")

		second := start("second", "b")
		d.StartServer()
		found, err := adminapi.New(d.Admin).SearchAudit(t.Context(), &adminv1.Search{Filter: &adminv1.Filter{Kind: "key"}, Limit: 100})
		log := fmt.Sprintf("%s", found.GetRecords())
		if err != nil || len(found.Records) != 6 || strings.Count(log, first) != 2 || strings.Count(log, second) != 1 ||
			strings.Contains(log, "REDACTED") {
			t.Errorf("after %s was replaced by %s, the log has %s: %v", first, second, log, err)
		}
	})
}

func TestABudgetNeedsItsPeriodOfTheAuditLog(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		for rule, refused := range map[string]bool{
			`quotas contains {"per": "tenant", "usd_per_month": 5}`:                true,
			`deny contains "spent" if input.usage.user.month.cpu_seconds > 60`:     true,
			`quotas contains {"per": "tenant", "usd_per_day": 5}`:                  false,
			`quotas contains {"per": "tenant", "executions_per_month": 5} # usage`: false,
		} {
			bundle := policies.Default()
			bundle["budget.rego"] = []byte("package sluice.admission\n\n" + rule + "\n")
			archive, err := bundle.Pack()
			if err == nil {
				_, err = adminapi.New(d.Admin).PushPolicy(t.Context(), &adminv1.PolicyPush{Bundle: archive})
			}
			if (err != nil) != refused || (refused && !strings.Contains(err.Error(), "raise it to 31d")) {
				t.Errorf("%s: %v", rule, err)
			}
		}
	}, func(c *config.Config) { c.Retention.Audit = config.Duration(14 * 24 * time.Hour) })
}
