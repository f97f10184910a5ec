package govern

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// simulate is [start] on a fake clock. The site has only its connections.
func simulate(t *testing.T, rules string, test func(*testing.T, site, *simulation.Deployment), changes ...func(*config.Config)) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(holds + rules)
		d.StartAll(simulation.NewBackend("gvisor"))
		test(t, site{&servertest.Server{Client: d.Client, Admin: d.Admin}, t}, d)
	}, changes...)
}

func TestAHoldIsAnnouncedAndExpires(t *testing.T) {
	simulate(t, "", func(t *testing.T, s site, d *simulation.Deployment) {
		announcements, err := s.Admin.SubscribeSync(adminapi.HeldSubject(broker.DefaultTenant))
		if err != nil || s.Admin.Flush() != nil {
			t.Fatal(err)
		}
		request := onHold("brief")
		request.Labels["hold"] = "1"
		s.run(request, held)
		msg, err := announcements.NextMsg(time.Second)
		if err != nil {
			t.Fatal(err)
		}
		var announced struct {
			ID      string   `json:"id"`
			Reasons []string `json:"reasons"`
		}
		if err := json.Unmarshal(msg.Data, &announced); err != nil || announced.ID != "brief" || announced.Reasons[0] != "asked for" {
			t.Fatalf("announced %s", msg.Data)
		}

		natstest.Advance(59 * time.Second)
		d.Is("brief", "held")
		natstest.Advance(2 * time.Second)
		if result := d.Is("brief", "denied"); rule(result) != "expired" {
			t.Fatal(result)
		}
		if _, err := adminapi.New(s.Admin).Approve(t.Context(), &adminv1.Target{Id: "brief"}); err == nil {
			t.Fatal("an expired hold was approved")
		}
	})
}

func TestBudgetsAndRatesSayWhenToRetry(t *testing.T) {
	const byLabel = `quotas contains {"per": "user", input.request.labels.quota: 1}`
	priced := func(c *config.Config) { c.Prices = map[string]pricing.Price{"gvisor": {Execution: 1}} }
	simulate(t, byLabel, func(t *testing.T, s site, _ *simulation.Deployment) {
		request := func(user, quota string) *sluice.Request {
			return &sluice.Request{Language: "bash", Code: "echo", User: user, Labels: map[string]string{"quota": quota}}
		}
		now := time.Now() // The fake clock starts at the first moment of a month.
		tomorrow, nextMonth := now.AddDate(0, 0, 1), now.AddDate(0, 1, 0)
		// The first user's name is a card number, which the audit log may not hold.
		card := "4242" + "424242424242"
		for _, c := range []struct {
			user, quota string
			renewed     time.Time
		}{
			{card, "usd_per_day", tomorrow},
			{"b", "usd_per_month", nextMonth},
			{"c", "cpu_seconds_per_day", tomorrow},
			{"d", "executions_per_day", tomorrow},
			{"e", "rate_per_minute", now.Add(time.Minute)},
		} {
			s.run(request(c.user, c.quota), succeeded)
			result := s.run(request(c.user, c.quota), denied)
			retry := result.FinishedAt.AsTime().Add(result.RetryAfter.AsDuration())
			if rule(result) != "quota-"+c.quota || retry.Before(c.renewed) || retry.After(c.renewed.Add(2*time.Second)) {
				t.Errorf("%s is renewed at %v: %v", c.quota, c.renewed, result)
			}
		}
		natstest.Advance(time.Minute)
		s.run(request("e", "rate_per_minute"), succeeded)

		totals := call(s, adminapi.Client.GetUsage, &adminv1.UsageQuery{Filter: &adminv1.Filter{User: card}}).Totals
		if len(totals) != 1 || totals[0].Executions != 2 || totals[0].Used.Usd != 1 {
			t.Errorf("usage: %+v", totals)
		}
		if strings.Contains(s.verify(), card) {
			t.Error("the card number is in the audit log")
		}
	}, priced)
}

// The janitor applies a retention of short within a quarter of it more.
const (
	short = 20 * time.Second
	slack = short/4 + time.Second
)

func retention(requests, output, log time.Duration) func(*config.Config) {
	return func(c *config.Config) {
		c.Retention.Requests = config.Duration(requests)
		c.Retention.Output = config.Duration(output)
		c.Retention.Audit = config.Duration(log)
	}
}

// wantKept requires that a run's request is still there to replay or not, and that it has an output.
func (s site) wantKept(id string, request bool, output string) {
	s.t.Helper()
	bundle, err := policies.Default().Pack()
	if err != nil {
		s.t.Fatal(err)
	}
	replayed := call(s, adminapi.Client.ReplayPolicy, &adminv1.Replay{Bundle: bundle}).Compared
	if result := s.get(id); result.Status != succeeded || result.Stdout != output || (replayed == 1) != request {
		s.t.Fatalf("%d requests can be replayed, and the result is %v", replayed, result)
	}
}

func TestRequestsExpireApartFromOutput(t *testing.T) {
	simulate(t, "", func(_ *testing.T, s site, _ *simulation.Deployment) {
		s.run(shell("old", "echo kept"), succeeded)
		natstest.Advance(short - time.Second)
		s.wantKept("old", true, "kept\n")
		natstest.Advance(time.Second + slack)
		s.wantKept("old", false, "kept\n")
	}, retention(short, time.Hour, time.Hour))
}

func TestOutputExpiresApartFromRequests(t *testing.T) {
	simulate(t, "", func(_ *testing.T, s site, _ *simulation.Deployment) {
		s.run(shell("old", "echo gone"), succeeded)
		natstest.Advance(short - time.Second)
		s.wantKept("old", true, "gone\n")
		natstest.Advance(time.Second + slack)
		s.wantKept("old", true, "")
	}, retention(time.Hour, short, time.Hour))
}

func TestTheLogExpiresAndItsRestVerifies(t *testing.T) {
	simulate(t, "", func(t *testing.T, s site, d *simulation.Deployment) {
		s.run(shell("old", "echo"), succeeded)
		natstest.Advance(short + slack)
		d.Is("old", "not_found")
		if len(s.records(&adminv1.Filter{Id: "old"})) == 0 {
			t.Fatal("the records went with the result")
		}
		call(s, adminapi.Client.Halt, &adminv1.Target{Tenant: "another"}) // The newest page always stays.
		natstest.Advance(short)
		if export := s.verify(); len(s.records(&adminv1.Filter{Id: "old"})) > 0 || strings.Contains(export, `"old"`) {
			t.Fatal(export)
		}
	}, retention(short, short, 2*short))
}

func TestAHoldKeepsItsOwnRequestAndNoOtherTenants(t *testing.T) {
	password := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(password, []byte("pw"), 0o600); err != nil {
		t.Fatal(err)
	}
	twoTenants := func(c *config.Config) {
		c.Tenants = map[string]config.Tenant{}
		for _, name := range []string{"a", "b"} {
			c.Tenants[name] = config.Tenant{Users: []config.Login{{Name: name, PasswordFile: password}}}
		}
	}
	simulate(t, "", func(t *testing.T, s site, d *simulation.Deployment) {
		as := func(name string) site {
			return site{&servertest.Server{Client: d.Login(name, nats.UserInfo(name, "pw"))}, t}
		}
		a, b := as("a"), as("b")
		a.run(onHold("waits"), held)
		b.run(shell("old", "echo"), succeeded)
		natstest.Advance(short + slack)
		if result := b.get("old"); result.Status != sluicev1.Status_STATUS_NOT_FOUND {
			t.Errorf("the other tenant still has %v", result)
		}
		if reviewed := call(s, adminapi.Client.Review, &adminv1.Target{Id: "waits"}); reviewed.Request.GetCode() != "true" {
			t.Fatalf("%s", reviewed.Request)
		}
	}, retention(short, short, time.Hour), twoTenants)
}

func TestWaitingForAWorkerIsCountedFromWhenItLeft(t *testing.T) {
	const wait = 30 * time.Second
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Config.Dispatch.WorkerWait, d.Config.Dispatch.Slots = config.Duration(wait), 1
		d.StartServer()
		worker := d.StartWorker("worker", simulation.NewBackend("gvisor"))
		d.Submit(simulation.Program("sleep 60"))
		natstest.Advance(time.Second)
		queued := d.Submit(simulation.Program("echo"))
		natstest.Advance(wait + time.Second)
		left := time.Now()
		worker.Close()
		if waited := d.Ends(queued, "error").FinishedAt.AsTime().Sub(left); waited < wait || waited > wait+2*time.Second {
			t.Errorf("it ended %s after the worker left", waited)
		}
	})
}
