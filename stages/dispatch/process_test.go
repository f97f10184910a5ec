package dispatch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/policies"
	"github.com/sluice-run/sluice/sandboxes"
)

// start sends a concurrent turn, and returns its id.
func (s session) start(code string, labels ...string) string {
	request := s.turn(code, labels...)
	request.Concurrent, request.Timeout = true, durationpb.New(24*time.Hour)
	return s.d.Submit(request)
}

func (s session) running() (ids []string) {
	s.t.Helper()
	listed, err := s.d.Client.Processes(s.t.Context(), s.name)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, process := range listed {
		ids = append(ids, process.Id)
	}
	return ids
}

func wantRefusal(t *testing.T, err error, rule string) {
	t.Helper()
	if refused, ok := errors.AsType[*sluice.Refusal](err); !ok || refused.Reasons[0].Rule != rule {
		t.Errorf("want a refusal under %s, got %v", rule, err)
	}
}

func TestConcurrentTurnsStartInOrderUpToTheLimit(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		s := session{t, d, "s"}
		d.StartAll(simulation.NewBackend("gvisor"))
		var ids []string
		for range sandboxes.MaxConcurrent {
			ids = append(ids, s.start("sleep 600"))
		}
		wantReason(t, d.Ends(s.start("exit 0"), "denied"), "64 concurrent turns")
		s.prints("beside\n", "echo beside")
		if listed := s.running(); !slices.Equal(listed, ids) {
			t.Errorf("got %q, want %q", listed, ids)
		}
		if record, _, err := d.Store.Sessions.Get(t.Context(), "default", "s"); err != nil || len(record.Tickets) > 2 {
			t.Errorf("turns that are running keep the tickets of those that have ended: %v, %v", record, err)
		}
		if _, err := d.Client.Cancel(t.Context(), ids[0]); err != nil {
			t.Fatal(err)
		}
		d.Ends(ids[0], "canceled")
		d.Ends(s.start("exit 0"), "succeeded")
		s.close()
		wantReason(t, d.Ends(ids[1], "canceled"), "was closed")
	})
}

func TestARunningTurnKeepsItsSessionAwakeAndIsChargedOnce(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.Config.Prices = map[string]pricing.Price{"gvisor": {Second: 1}}
		s := session{t, d, "s"}
		d.StartAll(simulation.NewBackend("gvisor"))
		first, second := s.start("sleep 40", "idle_seconds", "10"), s.start("sleep 30", "idle_seconds", "10")
		cost := s.prints("", "sleep 5", "idle_seconds", "10").CostUsd
		s.after(20*time.Second, "open")
		if cost += d.Ends(second, "succeeded").CostUsd + d.Ends(first, "succeeded").CostUsd; cost < 40 || cost > 41 {
			t.Errorf("40 seconds cost $%v", cost)
		}
		s.after(9*time.Second, "open")
		s.after(2*time.Second, "paused")
	})
}

func TestRunningTurnsAreToldWhyTheyStopped(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartServer()
		worker := d.StartWorker("first", backend)
		server := s.start("append kept; sleep 9000")
		natstest.Advance(5 * time.Second)
		worker.Link.Cut()
		wantReason(t, d.Ends(server, "interrupted"), "its worker stopped answering")

		// Nobody may have seen that result, so the next turn says so too.
		backend = simulation.NewBackend("gvisor")
		worker = d.StartWorker("second", backend)
		wantReason(t, d.Run(s.turn("cat"), "interrupted"), "files were recovered")
		servers := []string{s.start("sleep 9000"), s.start("sleep 9000")}
		s.prints("kept\n", "cat")
		backend.Crash()
		for _, id := range servers {
			wantReason(t, d.Ends(id, "interrupted"), "its sandbox died")
		}
		wantReason(t, d.Run(s.turn("cat"), "interrupted"), "files were recovered")

		brief, server := s.start("sleep 3; append late"), s.start("sleep 9000")
		s.prints("", "exit 0")
		worker.Close()
		d.Ends(brief, "succeeded")
		wantReason(t, d.Ends(server, "interrupted"), "shutting down")
		d.StartWorker("third", backend)
		s.prints("kept\nlate\n", "cat")
	})
}

func TestRunningTurnsCannotKeepOtherTenantsOut(t *testing.T) {
	withTenants(t, func(t *testing.T, greedy, newcomer *simulation.Deployment) {
		greedy.Config.Sessions.PerWorker = 6
		greedy.StartAll(simulation.NewBackend("gvisor"))
		var servers []string
		for i := range 5 {
			servers = append(servers, session{t, greedy, fmt.Sprint("s", i)}.start("sleep 9000"))
			natstest.Advance(2 * time.Second)
		}
		wantReason(t, greedy.Run(simulation.Turn("own", "exit 0"), "denied"), "no worker has room")
		session{t, newcomer, "first"}.start("sleep 9000")
		natstest.Advance(2 * time.Second)
		greedy.Is(servers[0], "running")

		session{t, newcomer, "second"}.start("sleep 9000")
		wantReason(t, greedy.Ends(servers[0], "interrupted"), "its room was needed")
		greedy.Ends(servers[1], "interrupted") // The reserve is kept free too.
		// A third would leave it with more than the other.
		wantReason(t, newcomer.Run(simulation.Turn("third", "exit 0"), "denied"), "no worker has room")
		greedy.Is(servers[2], "running")

		wantRefusal(t, newcomer.Client.Signal(t.Context(), servers[2], "KILL"), "not-found")
		_, err := newcomer.Client.Processes(t.Context(), "s2")
		wantRefusal(t, err, "not-found")
	})
}

func TestTurnsWithOtherAccessRunAtOnceOnlyIfBothMayShare(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		// This bundle grants no live input, and sharing only by a label.
		bundle := policies.Default()
		delete(bundle, "processes_test.rego")
		bundle["processes.rego"] = []byte(`package sluice.admission
ceilings := data.settings.limits
timeout_setting := "limits.timeout_seconds"
hosts contains {"host": input.request.labels.host}
shared_network if input.request.labels.share
`)
		storetest.SetBundle(t, d.Store, bundle)
		d.StartAll(simulation.NewBackend("gvisor"))
		start := func(s session, labels ...string) string {
			request := s.turn("sleep 600", labels...)
			request.Concurrent = true
			return d.Submit(request)
		}
		private, open := session{t, d, "private"}, session{t, d, "open"}
		server := start(private, "host", "a.example")
		private.prints("", "exit 0", "host", "a.example")
		d.Run(&sluice.Request{Session: private.name}, "succeeded")
		wantReason(t, d.Run(private.turn("exit 0"), "denied"), server)
		wantReason(t, d.Run(private.turn("exit 0", "host", "b.example", "share", "1"), "denied"), "shared_network")

		v := volume{t, d, "v"}
		wantReason(t, d.Run(v.on(private.turn("exit 0", "host", "a.example", "share", "1"), true), "denied"), "without a volume")
		wantReason(t, d.Run(v.on(&sluice.Request{Session: private.name}, true), "denied"), "without a volume")

		start(open, "host", "a.example", "share", "1")
		d.Run(v.on(open.turn("exit 0", "share", "1"), true), "succeeded")
		open.prints("", "exit 0", "host", "b.example", "share", "1")
		wantReason(t, d.Run(open.turn("exit 0", "host", "b.example"), "denied"), "shared_network")

		typing := simulation.Program("read")
		typing.StdinOpen = true
		wantReason(t, d.Run(typing, "denied"), "live_input")
	})
}

func TestInputKeepsItsOrderAcrossReplicasAndBeforeTheStart(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		backend := simulation.NewBackend("gvisor")
		backend.OnStart(func(context.Context) error {
			time.Sleep(8 * time.Second)
			return nil
		})
		d.StartAll(backend)
		d.Start("replica", []string{"admission"})
		request := simulation.Program("read")
		request.StdinOpen = true
		id, conn, want := d.Submit(request), d.Connect(), ""
		for i := range 50 {
			want += fmt.Sprintln("line", i)
			body := fmt.Appendf(nil, `{"id": %q, "text": "line %d\n", "close": %v}`, id, i, i == 49)
			if err := conn.PublishRequest("sluice.v1.default.input", nats.NewInbox(), body); err != nil {
				t.Fatal(err)
			}
		}
		if result := d.Ends(id, "succeeded"); result.Stdout != want {
			t.Errorf("got %q", result.Stdout)
		}
		if notes := d.Notes("input"); len(notes) != 2 || notes[1].Details["bytes"] != fmt.Sprint(len(want)) {
			t.Errorf("audited as %v", notes)
		}
		if last, _, err := d.Store.Events.Latest(t.Context(), "default", id+":input"); err != nil || last.Seq > 2 {
			t.Errorf("the record was not written in batches: %v, %v", last, err)
		}
	})
}

func TestInputThatIsNotReadIsRefusedAndSignalsPassIt(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		request := simulation.Program("sleep 600")
		request.StdinOpen = true
		id, conn := d.Submit(request), d.Connect()
		send := func(operation, fields string) string {
			reply, err := conn.Request("sluice.v1.default."+operation, fmt.Appendf(nil, `{"id": %q, %s}`, id, fields), time.Minute)
			if err != nil {
				return err.Error()
			}
			return string(reply.Data)
		}
		for _, c := range [][3]string{
			{"input", `"text": "a"`, "{}"}, {"input", `"text": "b"`, "input-full"},
			{"input", `"text": "` + strings.Repeat("a", 256<<10+1) + `"`, "the limit is 262144"},
			{"signal", `"signal": "SIGTREM"`, "SIGTERM"}, {"resize", `"rows": 0, "cols": 1`, "rows is 0"},
		} {
			if got := send(c[0], c[1]); !strings.Contains(got, c[2]) {
				t.Errorf("want %s, got %s", c[2], got)
			}
		}
		blocked := make(chan string, 1)
		go func() { blocked <- send("input", `"text": "c"`) }()
		natstest.Advance(time.Second)
		send("signal", `"signal": "INT"`)
		if got := <-blocked; !strings.Contains(got, `"ended"`) || d.Ends(id, "failed").ExitCode != 130 {
			t.Errorf("got %s", got)
		}
		if notes := d.Notes("signal"); len(notes) != 1 || notes[0].Details["signal"] != "SIGINT" || notes[0].Id != id {
			t.Errorf("audited as %v", notes)
		}
	})
}

func TestOnlyItsCallerCanTypeIntoAProgram(t *testing.T) {
	password := passwordFile(t)
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		d.Client = d.Login("a", nats.UserInfo("ada", "secret"))
		request := simulation.Program("sleep 600")
		request.StdinOpen = true
		wantRefusal(t, d.Login("a", nats.UserInfo("bob", "secret")).Input(t.Context(), d.Submit(request), []byte("x")), "caller")
	}, func(c *config.Config) {
		c.Tenants = map[string]config.Tenant{
			"a": {Users: []config.Login{{Name: "ada", PasswordFile: password}, {Name: "bob", PasswordFile: password}}},
		}
	})
}

func TestAListingWhileDLPIsDownStopsNoTurn(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Start("rest", []string{"admission", "analysis", "dispatch"}, simulation.NewBackend("gvisor"))
		dlp, s := d.Start("dlp", []string{"dlp"}), session{t, d, "s"}
		lists := func(code string) {
			t.Helper()
			if listed, err := d.Client.Processes(t.Context(), s.name); err != nil || len(listed) != 1 || listed[0].Code != code {
				t.Errorf("got %v and %v, want %s", listed, err, code)
			}
		}
		id := s.start("sleep 200")
		natstest.Advance(time.Second)
		dlp.Link.Cut()
		lists("[withheld]")
		natstest.Advance(2 * time.Minute)
		d.Is(id, "running")
		dlp.Link.Restore()
		natstest.Advance(15 * time.Second)
		lists("sleep 200")
		d.Ends(id, "succeeded")
	})
}
