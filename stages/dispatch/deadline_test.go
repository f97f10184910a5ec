package dispatch_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
)

func (s session) stopsIn(after time.Duration, action string, labels ...string) {
	s.t.Helper()
	turn := s.turn("", labels...)
	turn.Deadline, turn.OnDeadline = durationpb.New(after), action
	s.d.Run(turn, "succeeded")
}

func TestADeadlineEndsASession(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend := simulation.NewBackend("gvisor")
		d.StartAll(backend)

		// The latest deadline holds, sooner or later, and it does not wait for a turn.
		s := session{t, d, "busy"}
		s.stopsIn(10*time.Second, "")
		s.stopsIn(time.Hour, "")
		s.after(11*time.Second, "open")
		s.stopsIn(20*time.Second, "")
		running := d.Submit(s.turn("sleep 600"))
		s.after(19*time.Second, "open")
		s.after(2*time.Second, "expired")
		wantReason(t, d.Ends(running, "invalid"), "its deadline passed")
		s.audited("opened", "expired")

		// It holds for a session that has been paused meanwhile, and can free the name.
		s = session{t, d, "idle"}
		s.stopsIn(20*time.Second, "close", "idle_seconds", "5")
		s.after(19*time.Second, "paused")
		natstest.Advance(20 * time.Second)
		existing := s.turn("echo hello")
		existing.Existing = true
		wantReason(t, d.Run(existing, "invalid"), "has no session idle")
		wantOpen(t, backend, 0)
	})
}

func TestADeadlinePausesASessionOnce(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartAll(backend)

		s.prints("", "append kept")
		s.stopsIn(20*time.Second, "pause")
		s.after(19*time.Second, "open")
		s.after(2*time.Second, "paused")
		s.prints("kept\n", "cat")
		s.after(30*time.Second, "open")

		if result, err := d.Client.Pause(t.Context(), "s"); err != nil || result.Status.Name() != "succeeded" {
			t.Fatal(result, err)
		}
		s.after(0, "paused")
		s.prints("", "append unsavable")
		if _, err := d.Client.Pause(t.Context(), "s"); err == nil {
			t.Error("a pause that saved nothing was confirmed")
		}
		s.prints("", "append savable")
		s.after(11*time.Second, "paused")
		wantOpen(t, backend, 0)

		forbidden := s.turn("", "no_pause", "true")
		forbidden.Deadline, forbidden.OnDeadline = durationpb.New(0), "pause"
		wantReason(t, d.Run(forbidden, "denied"), "does not let a session be paused")
	})
}

func TestPolicySeesWhatATurnInherits(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(`
deny contains {"rule": "test", "message": "no"} if input.request.env.A == "denied"

warn contains {"rule": "test", "message": sprintf("%v %v %v", [r.env, r.labels, r.internet])} if r := input.request
`)
		d.StartAll(simulation.NewBackend("gvisor"))
		sees := func(turn *sluice.Request, want string) {
			t.Helper()
			if got := d.Run(turn, "succeeded").Warnings[0].Message; got != want {
				t.Errorf("policy saw %s, want %s", got, want)
			}
		}
		d.Run(&sluice.Request{
			Session: "s", Keep: []string{"env", "labels", "network"}, Env: map[string]string{"A": "1", "B": "1"},
			Labels: map[string]string{"team": "a"}, Internet: true, Annotations: map[string]string{"x": "1", "y": "1"},
		}, "succeeded")
		d.Run(&sluice.Request{Session: "s", Keep: []string{"env"}, Env: map[string]string{"A": "denied"}}, "denied")
		turn := simulation.Turn("s", "echo")
		turn.Env, turn.Annotations, turn.Snapshot = map[string]string{"B": "2"}, map[string]string{"x": ""}, "saved"
		sees(turn, `{"A": "1", "B": "2"} {"team": "a"} true`)

		d.Run(&sluice.Request{Session: "fork", Resume: "saved", Keep: []string{"network"}}, "succeeded")
		sees(simulation.Turn("fork", "echo"), `{"A": "1", "B": "1"} {"team": "a"} false`)
		fork, err := d.Client.Session(t.Context(), "fork")
		if err != nil || len(fork.Annotations) != 1 || fork.Annotations["y"] != "1" {
			t.Errorf("the fork is %v, %v", fork, err)
		}
	})
}
