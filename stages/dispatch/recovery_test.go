package dispatch_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	sluice "github.com/sluice-run/sluice/clients/go"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/stages/dispatch/internal/vault"
)

const tenant = "default"

func (s session) record() *innerv1.SessionRecord {
	s.t.Helper()
	record, _, err := s.d.Store.Sessions.Get(s.t.Context(), tenant, s.name)
	if err != nil {
		s.t.Fatal(err)
	}
	return record
}

// recovered requires that a turn reports a crash, and then that the next runs on files with some content.
func (s session) recovered(result *sluice.Result, from, content string) {
	s.t.Helper()
	wantReason(s.t, result, "recovered "+from)
	if simulation.Rule(result) != sessions.RuleRecovered {
		s.t.Errorf("got %v", result)
	}
	if !s.prints(content, "cat").StateLost || s.prints(content, "cat").StateLost {
		s.t.Error("state_lost is for the one turn after the crash was reported")
	}
}

func wantObjects(t *testing.T, d *simulation.Deployment, least, most int) {
	t.Helper()
	names, err := d.Store.Images.Names(t.Context())
	if n := len(names[tenant]); err != nil || n < least || n > most {
		t.Errorf("%d objects are stored, want %d to %d: %v", n, least, most, err)
	}
}

func TestASessionsFilesOutliveItsWorker(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartServer()
		backend := simulation.NewBackend("gvisor")
		worker := d.StartWorker("dies", backend)
		idle, busy, background := session{t, d, "idle"}, session{t, d, "busy"}, session{t, d, "background"}
		forbidden, fork := session{t, d, "forbidden"}, session{t, d, "fork"}

		first := idle.turn("append 1")
		first.Snapshot = "one"
		d.Run(first, "succeeded")
		idle.prints("", "append 2")
		forbidden.prints("", "append 1")
		background.prints("", "later 30 1")
		busy.prints("", "append 1")
		running, waiting := d.Submit(busy.turn("sleep 30; append 2; sleep 600")), d.Submit(busy.turn("append 3"))
		natstest.Advance(20 * time.Second)
		forbidden.prints("", "append 2", "no_pause", "1")
		natstest.Advance(40 * time.Second)
		forked := fork.turn("append unsaved")
		forked.Resume = "one"
		d.Run(forked, "succeeded")
		idle.prints("", "append unsaved")
		worker.Link.Cut()
		d.StartWorker("lives", simulation.NewBackend("gvisor"))

		idle.recovered(d.Run(idle.turn("append never"), "interrupted"), "from turn 2 (", "1\n2\n")
		background.recovered(d.Run(background.turn("cat"), "interrupted"), "from turn 1 (", "1\n")
		fork.recovered(d.Run(fork.turn("cat"), "interrupted"), "from snapshot one", "1\n")
		wantReason(t, d.Ends(running, "interrupted"), "from turn 1, with part of what followed")
		if !d.Ends(waiting, "succeeded").StateLost {
			t.Error("the turn after the one that was running does not say state_lost")
		}
		busy.prints("1\n2\n3\n", "cat")
		wantReason(t, d.Run(forbidden.turn("cat"), "interrupted"), "is lost with its files")
		idle.audited("opened", "recovered", "resumed")

		// The old worker was only cut off. It must neither keep its sandboxes nor save them over the new ones.
		worker.Link.Restore()
		natstest.Advance(time.Minute)
		wantOpen(t, backend, 0)
		idle.prints("1\n2\n", "cat")
	})
}

func TestASessionOutlivesItsSandbox(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		d.StartAll(backend)
		s.prints("", "append 1", "idle_seconds", "1")
		s.after(2*time.Second, "paused")
		// Resuming keeps the image, though nothing newer has been saved.
		s.recovered(d.Run(s.turn("append 2; crash"), "interrupted"), "from turn 1 (", "1\n")

		natstest.Advance(time.Minute)
		saves := backend.Counts().Saves
		natstest.Advance(3 * time.Minute)
		if now := backend.Counts().Saves; now != saves {
			t.Errorf("a session at rest was looked at %d times", now-saves)
		}
	})
}

func TestAFrozenSessionOutlivesItsWorker(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartServer()
		backend, s := simulation.NewBackend("gvisor"), session{t, d, "s"}
		backend.Description.Pauses = true
		worker := d.StartWorker("dies", backend)
		s.prints("", "append 1; later 600 never", "idle_seconds", "1")
		natstest.Advance(2 * time.Second)
		frozen := backend.Counts()
		natstest.Advance(time.Minute)
		if now := backend.Counts(); now.Paused != 1 || now != frozen {
			t.Errorf("when frozen: %+v; a minute later: %+v", frozen, now)
		}
		worker.Link.Cut()
		d.StartWorker("lives", simulation.NewBackend("gvisor"))
		s.recovered(d.Run(s.turn("cat"), "interrupted"), "from turn 1 (", "1\n")
		worker.Link.Restore()
		natstest.Advance(15 * time.Second)
	})
}

func TestASaveThatFailsIsShownAndTriedAgain(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		s := session{t, d, "s"}
		d.StartAll(simulation.NewBackend("gvisor"))
		s.prints("", "append 1")
		natstest.Advance(30 * time.Second)
		s.prints("", "append unsavable; later 100 mended")
		natstest.Advance(time.Minute)
		if got := s.record().Session; got.SavedTurn != 1 || !strings.Contains(got.SaveError, "larger than") {
			t.Errorf("while saves fail: %v", got)
		}
		if warnings := s.prints("", "exit 0").Warnings; len(warnings) != 1 || warnings[0].Rule != "not-saved" {
			t.Errorf("a turn's warnings are %v", warnings)
		}
		natstest.Advance(time.Minute)
		if got := s.record().Session; got.SavedTurn != 3 || got.SaveError != "" || len(s.prints("", "exit 0").Warnings) > 0 {
			t.Errorf("once they work again: %v", got)
		}
	})
}

func TestSavesDoNotPileUpAndGoWithTheirSession(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartAll(simulation.NewBackend("gvisor"))
		manager := &sessions.Manager{Store: d.Store}
		for name, end := range map[string]func(session, *sluice.Result) error{
			"close":  func(s session, _ *sluice.Result) error { s.close(); return nil },
			"expiry": func(session, *sluice.Result) error { natstest.Advance(15 * time.Second); return nil },
			"halt":   func(session, *sluice.Result) error { return manager.Halt(t.Context(), tenant, "operator") },
			"purge": func(_ session, turn *sluice.Result) error {
				x, err := d.Store.Journal.Head(t.Context(), tenant, turn.Id)
				if err == nil {
					_, err = manager.Purge(t.Context(), tenant, map[string]bool{x.Turn.Generation: true}, "operator")
				}
				wantObjects(t, d, 0, 0)
				return err
			},
		} {
			s := session{t, d, name}
			turn := s.prints("", strings.Repeat("append line; sleep 10; ", 8)+"exit 0", "lifetime_seconds", "100")
			wantObjects(t, d, 2, 10)
			natstest.Advance(10 * time.Second)
			if err := end(s, turn); err != nil {
				t.Fatal(err)
			}
			natstest.Advance(31 * time.Second)
			wantObjects(t, d, 0, 0)
			if s.record().GetImage() != nil {
				t.Errorf("after %s: %v", name, s.record())
			}
		}
	})
}

func TestAResumeWhoseAcknowledgementsAreLostKeepsTheSession(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartServer()
		worker, s := d.StartWorker("worker", simulation.NewBackend("gvisor")), session{t, d, "s"}
		s.prints("", "append kept", "idle_seconds", "1")
		s.after(2*time.Second, "paused")

		// The write is stored, and for longer than the store's own retries nothing says so.
		until := time.Now().Add(time.Minute)
		worker.Link.DropAcks(func(subject string) bool {
			return strings.HasPrefix(subject, "$KV.SLUICE_SESSIONS.") && time.Now().Before(until)
		})
		resuming := d.Submit(s.turn("cat"))
		natstest.Advance(30 * time.Second)
		if record := s.record(); record.Holder == "" || record.Image == nil {
			t.Errorf("while it resumes: %v", record)
		}
		if result := d.Ends(resuming, "succeeded"); result.Stdout != "kept\n" {
			t.Errorf("got %v", result)
		}
		s.audited("opened", "paused", "resumed")
	})
}

func TestAnImageOfFormat1OpensAndIsReplaced(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartAll(simulation.NewBackend("gvisor"))
		ctx, s := t.Context(), session{t, d, "s"}
		s.prints("", "exit 0", "idle_seconds", "1")
		s.after(2*time.Second, "paused")
		secret, err := d.Store.FingerprintKey(ctx)
		if err != nil {
			t.Fatal(err)
		}
		var image bytes.Buffer
		_, _ = protodelim.MarshalTo(&image, &innerv1.SessionState{Kind: "old"})
		image.WriteString("archived\n")
		name := sessions.ImageName(s.record().Generation)
		_, err = vault.Vault{Chunks: d.Store.Images, Secret: secret}.Write(ctx, tenant, name, func(w io.Writer) error {
			_, err := image.WriteTo(w)
			return err
		})
		if err == nil {
			_, err = d.Store.Sessions.Update(ctx, tenant, s.name, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
				record.Image, record.Session.SavedTurn, record.Session.SavedAt = &innerv1.Image{Files: name}, 0, nil
				return record, nil
			})
		}
		if err != nil {
			t.Fatal(err)
		}

		s.recovered(d.Run(s.turn("crash"), "interrupted"), "from turn 1, and", "archived\n")
		natstest.Advance(time.Minute)
		s.recovered(d.Run(s.turn("crash"), "interrupted"), "from turn 4 (", "archived\n")
	})
}
