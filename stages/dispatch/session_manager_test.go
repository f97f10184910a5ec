package dispatch_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/pipeline"
)

// byLabel lets a turn's labels set the bounds of its session.
const byLabel = `
sessions contains {bound: to_number(value)} if {
	some bound, value in input.request.labels
	endswith(bound, "_seconds")
}

sessions contains {"pause": false} if input.request.labels.no_pause
`

// A session sends turns under one name.
type session struct {
	t    *testing.T
	d    *simulation.Deployment
	name string
}

// turn returns a request whose labels are pairs of a name and a value.
func (s session) turn(code string, labels ...string) *sluice.Request {
	request := simulation.Turn(s.name, code)
	request.Labels = map[string]string{}
	for pair := range slices.Chunk(labels, 2) {
		request.Labels[pair[0]] = pair[1]
	}
	return request
}

func (s session) prints(want string, code string, labels ...string) *sluice.Result {
	s.t.Helper()
	result := s.d.Run(s.turn(code, labels...), "succeeded")
	if result.Stdout != want {
		s.t.Fatalf("%s printed %q, want %q", code, result.Stdout, want)
	}
	return result
}

// after moves the clock, and requires the session to be in a state.
func (s session) after(wait time.Duration, state string) {
	s.t.Helper()
	natstest.Advance(wait)
	got, err := s.d.Client.Session(s.t.Context(), s.name)
	if err != nil || got.State.Name() != state {
		s.t.Fatalf("at %s: want %s, got %v, %v", time.Now().UTC().Format(time.TimeOnly), state, got, err)
	}
}

func (s session) close() {
	s.t.Helper()
	if _, err := s.d.Client.CloseSession(s.t.Context(), s.name); err != nil {
		s.t.Fatal(err)
	}
	natstest.Advance(5 * time.Second) // The worker may be waiting for a lost acknowledgement.
}

// audited requires the outcomes of the session's audit records. It leaves out those of its cost.
func (s session) audited(want ...string) {
	s.t.Helper()
	var got []string
	for _, note := range s.d.Notes(sessions.NoteSession) {
		if note.Details["session"] == s.name && note.Outcome != "released" {
			got = append(got, note.Outcome)
		}
	}
	if !slices.Equal(got, want) {
		s.t.Errorf("session %s was audited as %q, want %q", s.name, got, want)
	}
}

func wantReason(t *testing.T, result *sluice.Result, words string) {
	t.Helper()
	if len(result.Reasons) == 0 || !strings.Contains(result.Reasons[0].Message, words) {
		t.Errorf("no reason says %q: %v", words, result.Reasons)
	}
}

func wantOpen(t *testing.T, backend *simulation.Backend, want int) {
	t.Helper()
	if got := backend.Counts().Open; got != want {
		t.Errorf("%d sandboxes are open, want %d", got, want)
	}
}

func TestAnIdleSessionIsPausedOrExpires(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartAll(backend)

		s.prints("", "append kept", "idle_seconds", "60")
		s.after(59*time.Second, "open")
		s.prints("", "sleep 90", "idle_seconds", "60") // Time in a turn is not idle.
		s.after(59*time.Second, "open")
		s.after(2*time.Second, "paused")
		wantOpen(t, backend, 0)

		d.Run(&sluice.Request{Session: s.name, Artifacts: []string{"kept"}}, "succeeded") // Only a program uses up state_lost.
		if resumed := s.prints("kept\n", "cat"); !resumed.StateLost || resumed.Turn != 4 {
			t.Errorf("after a pause with no memory: %v", resumed)
		}
		if s.prints("", "exit 0", "idle_seconds", "60", "no_pause", "1").StateLost {
			t.Error("state_lost was said twice")
		}
		s.after(59*time.Second, "open")
		s.after(2*time.Second, "expired")
		wantReason(t, d.Run(s.turn("cat"), "invalid"), "no turn for 1m0s")
		wantOpen(t, backend, 0)
		s.audited("opened", "paused", "resumed", "expired")
	})
}

func TestASessionEndsWithItsLifetimeEvenInATurn(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartAll(backend)

		opened := s.prints("", "exit 0", "lifetime_seconds", "60")
		s.after(50*time.Second, "open")
		extended, err := d.Client.Extend(t.Context(), s.name, 2*time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		end := extended.SessionExpiresAt.AsTime()
		if added := end.Sub(opened.SessionExpiresAt.AsTime()); added.Round(time.Second) != 110*time.Second {
			t.Errorf("its end moved by %s", added)
		}
		tooLong := &sluice.Request{Session: s.name, Extend: durationpb.New(1000 * time.Hour)}
		wantReason(t, d.Run(tooLong, "denied"), "max_lifetime_seconds")
		cut := d.Run(s.turn("sleep 600"), "invalid")
		wantReason(t, cut, "end of its lifetime")
		if !cut.FinishedAt.AsTime().Equal(end) {
			t.Errorf("it was to end at %v, and did at %v", end, cut.FinishedAt.AsTime())
		}
		s.after(time.Second, "expired")
		wantReason(t, d.Run(s.turn("cat"), "invalid"), "has expired")
		s.audited("opened", "expired")

		// A later turn's policy can shorten it.
		shortened := session{t, d, "shortened"}
		shortened.prints("", "exit 0")
		wantReason(t, d.Run(shortened.turn("sleep 600", "max_lifetime_seconds", "30"), "invalid"), "end of its lifetime")
		shortened.after(time.Second, "expired")
		wantOpen(t, backend, 0)
	})
}

func TestASessionIsChargedForTheTimeThatItHoldsASandbox(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.Config.Prices = map[string]pricing.Price{"gvisor": {Second: 1}}
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		backend.Description.Pauses = true
		d.StartAll(backend)
		costs := func(what string, got, want float64) {
			t.Helper()
			if got < want || got > want+1 {
				t.Errorf("%s cost $%v, want $%v", what, got, want)
			}
		}

		costs("the first turn", s.prints("", "sleep 5").CostUsd, 5)
		natstest.Advance(20 * time.Second)
		costs("a turn after a wait", s.prints("", "append kept", "idle_seconds", "60").CostUsd, 20)

		// A provider's pause keeps the sandbox, and is free.
		s.after(3*time.Minute, "open")
		if paused := backend.Counts().Paused; paused != 1 {
			t.Errorf("%d sandboxes are paused", paused)
		}
		woken := s.prints("kept\n", "cat")
		costs("a turn after a provider's pause", woken.CostUsd, 60)
		if woken.StateLost || backend.Counts().Paused != 0 {
			t.Errorf("got %v, and %+v", woken, backend.Counts())
		}

		natstest.Advance(30 * time.Second)
		s.close()
		usage := d.Usage()
		costs("the whole session", usage.Used.Usd, 5+20+60+30)
		if usage.Executions != 3 {
			t.Errorf("usage counts %d executions", usage.Executions)
		}
	})
}

func TestASessionMovesBeforeItsProviderTakesTheSandboxBack(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		backend.Description.MaxLifetime = 200 * time.Second
		d.StartAll(backend)
		d.Run(&sluice.Request{Session: s.name, Language: "bash", Code: "append kept"}, "succeeded")
		s.after(179*time.Second, "open")
		s.after(2*time.Second, "paused")
		if result := d.Run(&sluice.Request{Session: s.name, Language: "bash", Code: "cat"}, "succeeded"); result.Stdout != "kept\n" {
			t.Errorf("got %v", result)
		}
	})
}

func TestAWorkerHasLimitedRoomForSessions(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Config.Sessions.PerWorker = 1
		d.SetRules(byLabel)
		d.StartAll(simulation.NewBackend("gvisor"))
		first, second := session{t, d, "first"}, session{t, d, "second"}
		first.prints("", "exit 0", "no_pause", "1")
		if refused := d.Run(second.turn("exit 0"), "denied"); simulation.Rule(refused) != "no-room" || refused.RetryAfter == nil {
			t.Errorf("got %v", refused)
		}
		waiting := d.Submit(second.turn("exit 0"))
		natstest.Advance(2 * time.Second)
		first.close()
		d.Ends(waiting, "succeeded")
	})
}

func TestADrainingWorkerFinishesItsTurnAndHandsTheSessionOn(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		backend := simulation.NewBackend("gvisor")
		s := session{t, d, "s"}
		slow := session{t, d, "slow"}
		worker := d.StartWorker("first", backend)
		running, waiting := d.Submit(s.turn("sleep 30; append 1")), d.Submit(s.turn("append 2"))
		tooLong := d.Submit(slow.turn("append 1; sleep 600"))
		natstest.Advance(10 * time.Second)
		d.StartWorker("second", simulation.NewBackend("gvisor"))
		worker.Close()

		wantOpen(t, backend, 0)
		d.Ends(running, "succeeded")
		d.Ends(waiting, "succeeded")
		s.prints("1\n2\n", "cat")
		if result := d.Ends(tooLong, "interrupted"); simulation.Rule(result) != "shutdown" {
			t.Errorf("a turn that outlasts the drain: %v", result)
		}
		slow.prints("1\n", "cat")
	})
}

func TestAWorkerThatIsCutOffKeepsItsSessionsForOneLease(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		worker := d.StartWorker("worker", backend)
		s.prints("", "append kept")

		// It misses the news of a turn, and is reminded.
		worker.Link.Cut()
		missed := d.Submit(s.turn("cat"))
		natstest.Advance(8 * time.Second)
		worker.Link.Restore()
		if result := d.Ends(missed, "succeeded"); result.Stdout != "kept\n" {
			t.Errorf("got %v", result)
		}

		running := d.Submit(s.turn("echo started; sleep 600"))
		natstest.Advance(time.Minute)
		worker.Link.Cut()
		s.after(13*time.Second, "open")
		s.after(5*time.Second, "paused")
		if result := d.Ends(running, "interrupted"); result.Stdout != "started\n" {
			t.Errorf("got %v", result)
		}

		// It missed the news of the loss too, and finds out by itself.
		worker.Link.Restore()
		natstest.Advance(15 * time.Second)
		wantOpen(t, backend, 0)
		s.audited("opened", "recovered")
	})
}

func TestASessionThatCrashesBeforeItsFirstSaveIsNotGivenAnEmptySandbox(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartAll(backend)
		crashes, waiting := d.Submit(s.turn("sleep 1; crash")), d.Submit(s.turn("cat"))
		for _, result := range []*sluice.Result{
			d.Ends(crashes, "interrupted"), d.Ends(waiting, "interrupted"), d.Run(s.turn("cat"), "interrupted"),
		} {
			wantReason(t, result, "its sandbox died")
		}
		if counts := backend.Counts(); counts.Starts != 1 || counts.Runs != 1 {
			t.Errorf("got %+v", counts)
		}
	})
}

func TestASandboxThatNeverStartsIsGivenUp(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		backend := simulation.NewBackend("gvisor")
		backend.OnStart(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		d.StartAll(backend)
		for _, id := range []string{d.Submit(simulation.Program("exit 0")), d.Submit(simulation.Turn("s", "exit 0"))} {
			if result := d.Ends(id, "error"); story(result) != "error gvisor:unavailable" || result.Timings.TotalMs > 601_000 {
				t.Errorf("got %v", result)
			}
		}
	})
}

// acknowledged begins the subject of each write that a process has acknowledged, and of each delivery that it acknowledges.
var acknowledged = []string{
	"sluice.journal.", pipeline.NoteSubject(""), "sluice.event.", "sluice.image.", pipeline.ScanSubject,
	"$KV.SLUICE_SESSIONS.", "$KV.SLUICE_QUOTAS.", "$JS.ACK.",
}

// loseEachAck plays a scene again and again, and loses the process's first acknowledgement,
// then its second, and so on until the scene has no more.
func loseEachAck(t *testing.T, process simulation.Process, least int, scene func(name string)) {
	for n := 1; ; n++ {
		dropped := process.Link.DropNthAck(n, acknowledged...)
		func() {
			defer func() {
				if t.Failed() {
					t.Fatalf("acknowledgement %d was lost, of %s", n, dropped())
				}
			}()
			scene(fmt.Sprint("scene-", n))
		}()
		if dropped() == "" {
			if n <= least {
				t.Fatalf("the scene had only %d acknowledgements", n-1)
			}
			return
		}
	}
}

func TestNoLostAcknowledgementHarmsASession(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend := simulation.NewBackend("gvisor")
		loseEachAck(t, d.StartAll(backend), 40, func(name string) {
			s, before := session{t, d, name}, backend.Counts()
			first := s.turn("append once", "idle_seconds", "10")
			first.Snapshot = name
			d.Run(first, "succeeded")
			s.after(25*time.Second, "paused")
			wantOpen(t, backend, 0)
			if second := s.prints("once\n", "cat"); second.Turn != 2 {
				t.Errorf("the second turn is number %d", second.Turn)
			}
			s.close()
			if _, err := d.Client.Discard(t.Context(), name); err != nil {
				t.Error(err)
			}
			s.audited("opened", "paused", "resumed", "closed")
			if after := backend.Counts(); after.Runs != before.Runs+2 || after.Open != 0 {
				t.Errorf("before: %+v; after: %+v", before, after)
			}
		})
	})
}
