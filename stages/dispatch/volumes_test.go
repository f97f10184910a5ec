package dispatch_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/internal/volumes"
)

// A volume is attached under its own name, and holds one file.
type volume struct {
	t    *testing.T
	d    *simulation.Deployment
	name string
}

func (v volume) on(request *sluice.Request, write bool) *sluice.Request {
	request.Volumes = append(request.Volumes, &sluice.Mount{Name: v.name, Path: v.name, Write: write})
	return request
}

func (v volume) writer(code string) *sluice.Request { return v.on(simulation.Program(code), true) }

// holds requires what a reader sees.
func (v volume) holds(content string, version uint64) {
	v.t.Helper()
	result := v.d.Run(v.on(simulation.Program("volume cat "+v.name), false), "succeeded")
	if result.Stdout != content || result.Volumes[0].Version != version {
		v.t.Fatalf("volume %s holds %q as %v, want %q as version %d", v.name, result.Stdout, result.Volumes, content, version)
	}
}

func (v volume) outcomes() (outcomes []string) {
	for _, note := range v.d.Notes(volumes.NoteKind) {
		if note.Details["volume"] == v.name && note.Outcome != "attached" {
			outcomes = append(outcomes, note.Outcome)
		}
	}
	return outcomes
}

func wantRule(t *testing.T, result *sluice.Result, rule string) {
	t.Helper()
	if simulation.Rule(result) != rule {
		t.Errorf("got %v, want the rule %s", result.Reasons, rule)
	}
}

func wantVolumeObjects(t *testing.T, d *simulation.Deployment, want int) {
	t.Helper()
	if names, err := d.Store.VolumeFiles.Traces(t.Context(), tenant); err != nil || len(names) != want {
		t.Errorf("the stored objects are %v, want %d: %v", names, want, err)
	}
}

func TestAVolumeHasOneWriterAndOnlyWholeVersions(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		v := volume{t, d, "v"}
		d.Run(v.writer("volume append v never; exit 1"), "failed")
		wantRule(t, d.Run(v.on(simulation.Program("echo"), false), "invalid"), volumes.RuleMissing)
		if all, err := d.Client.Volumes(t.Context()); err != nil || len(all) > 0 {
			t.Errorf("a first writer that failed left %v, %v", all, err)
		}
		d.Run(v.writer("volume append v 1"), "succeeded")

		slow := d.Submit(v.writer("volume append v 2; sleep 20; volume append v 3"))
		natstest.Advance(time.Second)
		v.holds("1\n", 1)
		busy := d.Run(v.writer("volume append v never"), "denied")
		wantRule(t, busy, volumes.RuleBusy)
		if wantReason(t, busy, slow); busy.RetryAfter == nil {
			t.Error("it does not say when to try again")
		}
		_, err := d.Client.DeleteVolume(t.Context(), "v")
		wantRefusal(t, err, volumes.RuleBusy)
		natstest.Advance(12 * time.Second)
		d.Run(v.writer("volume append v 4"), "succeeded") // It waits a little.
		v.holds("1\n2\n3\n4\n", 3)

		d.Run(v.writer("volume append v never; crash"), "interrupted")
		canceled := d.Submit(v.writer("volume append v never; sleep 60"))
		natstest.Advance(time.Second)
		if _, err := d.Client.Cancel(t.Context(), canceled); err != nil {
			t.Fatal(err)
		}
		d.Ends(canceled, "canceled")
		d.Run(v.on(simulation.Program("volume append v never"), false), "succeeded")
		if use := d.Run(v.writer("echo"), "succeeded").Volumes[0]; use.Committed || use.StoredBytes+use.FetchedBytes > 0 {
			t.Errorf("a writer that changed nothing, on a worker that has the volume: %v", use)
		}
		v.holds("1\n2\n3\n4\n", 3)
	})
}

func TestAWriterThatLostItsLeaseCannotCommit(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		worker := d.StartWorker("cut-off", simulation.NewBackend("gvisor"))
		alone, kept := volume{t, d, "alone"}, volume{t, d, "kept"}
		d.Run(alone.writer("volume append alone 1"), "succeeded")
		d.Run(kept.on(simulation.Turn("s", "volume append kept 1"), true), "succeeded")
		run := d.Submit(alone.writer("volume append alone never; sleep 90"))
		turn := d.Submit(simulation.Turn("s", "volume append kept never; sleep 90"))
		natstest.Advance(5 * time.Second)
		worker.Link.Cut()
		d.StartWorker("lives", simulation.NewBackend("gvisor"))
		d.Ends(run, "interrupted")
		d.Ends(turn, "interrupted")

		d.Run(alone.writer("volume append alone 2"), "succeeded")
		d.Run(simulation.Turn("s", "volume append kept 2"), "succeeded")
		worker.Link.Restore()
		natstest.Advance(2 * time.Minute)
		for _, v := range []volume{alone, kept} {
			v.holds("1\n2\n", 2)
			if got := v.outcomes(); !slices.Equal(got, []string{"committed", "lease-expired", "committed"}) {
				t.Errorf("the audit of %s: %v", v.name, got)
			}
		}
	})
}

func TestAWorkerThatIsStoppingKeepsItsLeases(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		worker, v := d.StartWorker("stops", simulation.NewBackend("gvisor")), volume{t, d, "v"}
		id := d.Submit(v.writer("sleep 25; volume append v 1"))
		natstest.Advance(time.Second)
		worker.Close()
		d.Ends(id, "succeeded")
	}, func(c *config.Config) {
		c.Dispatch.Lease, c.Dispatch.Drain = config.Duration(10*time.Second), config.Duration(time.Minute)
	})
}

func TestASessionCommitsAfterATurnAndAtItsEnd(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartAll(simulation.NewBackend("gvisor"))
		v, s := volume{t, d, "v"}, session{t, d, "s"}
		s.prints("", "append own")
		first, second := d.Submit(v.on(s.turn("volume append v 1"), true)), d.Submit(s.turn("volume append v 2; exit 1"))
		d.Ends(first, "succeeded")
		d.Ends(second, "failed")
		v.holds("1\n", 1)
		wantRule(t, d.Run(v.writer("echo"), "denied"), volumes.RuleBusy)
		wantReason(t, d.Run(v.on(s.turn("echo"), false), "invalid"), "attached twice")

		d.Run(s.turn("volume append v 3; exit 1", "idle_seconds", "1"), "failed")
		s.after(3*time.Second, "paused")
		v.holds("1\n2\n3\n", 2)
		other := d.Submit(v.writer("volume append v 4; sleep 30"))
		natstest.Advance(time.Second)
		wantRule(t, d.Run(s.turn("echo"), "denied"), volumes.RuleBusy)
		d.Ends(other, "succeeded")
		saved := s.turn("cat; volume cat v")
		saved.Snapshot = "one"
		if got := d.Run(saved, "succeeded").Stdout; got != "own\n1\n2\n3\n4\n" {
			t.Errorf("after a pause the session has %q", got)
		}
		fork := simulation.Turn("fork", "cat; volume cat v")
		fork.Resume = "one"
		if got := d.Run(fork, "succeeded"); got.Stdout != "own\n" || len(got.Volumes) > 0 {
			t.Errorf("a fork has %q and %v", got.Stdout, got.Volumes)
		}

		d.Run(s.turn("volume append v 5; exit 1"), "failed")
		if _, err := d.Client.CloseSession(t.Context(), "s"); err != nil { // It answers after the commit.
			t.Fatal(err)
		}
		v.holds("1\n2\n3\n4\n5\n", 4)
		d.Submit(v.on(s.turn("volume append v half; sleep 60"), true))
		natstest.Advance(time.Second)
		s.close()
		v.holds("1\n2\n3\n4\n5\n", 4)
	})
}

func TestPolicyBoundsVolumes(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(`
volumes contains {"per_tenant": 2}
volumes contains {"size_mb": 0} if input.request.labels.small
deny contains {"rule": "frozen", "message": "no"} if {
	some volume in input.request.volumes
	[volume.name, volume.path, volume.write] == ["b", "/workspace/b", true]
	input.request.labels.thaw == "no"
}
deny contains {"rule": "kept", "message": "no"} if {
	some volume in input.request.volumes
	volume.name == "b"
	input.request.code == ""
}`)
		d.StartAll(simulation.NewBackend("gvisor"))
		a, b, c := volume{t, d, "a"}, volume{t, d, "b"}, volume{t, d, "c"}
		d.Run(a.writer("volume append a 1"), "succeeded")
		d.Run(b.on(simulation.Turn("s", "volume append b 1"), true), "succeeded")
		inherited := simulation.Turn("s", "volume append b never")
		inherited.Labels = map[string]string{"thaw": "no"}
		wantRule(t, d.Run(inherited, "denied"), "frozen")
		_, err := d.Client.DeleteVolume(t.Context(), "b")
		wantRefusal(t, err, "kept")

		wantRule(t, d.Run(c.writer("echo"), "denied"), volumes.RuleQuota)
		large := a.writer("volume append a never")
		large.Labels = map[string]string{"small": "yes"}
		wantRule(t, d.Run(large, "denied"), volumes.RuleQuota)
		a.holds("1\n", 1)
		if _, err := d.Client.DeleteVolume(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		if made, err := d.Client.CreateVolume(t.Context(), "c"); err != nil || made.Version != 1 || made.Writer != nil {
			t.Errorf("got %v, %v", made, err)
		}
		_, err = d.Client.CreateVolume(t.Context(), "c")
		wantRefusal(t, err, "exists")
	})
}

func TestWhatNoVolumeNamesIsRemoved(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		v := volume{t, d, "v"}
		const tags = 1
		for range 3 {
			d.Run(v.writer("volume append v line"), "succeeded")
		}
		natstest.Advance(time.Minute)
		wantVolumeObjects(t, d, tags+3) // A reader may still be fetching an old one.
		natstest.Advance(volumes.MoveTimeout + time.Minute)
		wantVolumeObjects(t, d, tags+1)
		v.holds(strings.Repeat("line\n", 3), 3)

		backUp := func() {
			if err := d.Store.Conn.Publish(store.BackupSubject, nil); err != nil {
				t.Fatal(err)
			}
			natstest.Advance(store.BackupBeat)
		}
		backUp()
		if _, err := d.Client.DeleteVolume(t.Context(), "v"); err != nil {
			t.Fatal(err)
		}
		for range 8 {
			backUp()
		}
		wantVolumeObjects(t, d, tags+1)
		natstest.Advance(time.Minute)
		wantVolumeObjects(t, d, 0)
	})
}

func TestASessionIsSavedBeforeItGainsAVolume(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		v, s := volume{t, d, "v"}, session{t, d, "s"}
		s.prints("", "append old")
		s.after(4*time.Second, "open")
		s.prints("", "append new")
		d.Run(v.on(s.turn("crash"), true), "interrupted")
		s.prints("old\nnew\n", "cat")
	})
}

func TestAConcurrentTurnCommitsOnlyTheVolumesThatItBeganWith(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(simulation.NewBackend("gvisor"))
		a, b, s := volume{t, d, "a"}, volume{t, d, "b"}, session{t, d, "s"}
		withNone := s.start("sleep 10")
		d.Run(a.on(s.turn("volume append a 1"), true), "succeeded")
		withOne := s.start("sleep 20; volume append a 2")
		d.Run(b.on(s.turn("volume append b 1"), true), "succeeded")
		d.Run(s.turn("volume append b half; exit 1"), "failed")
		d.Ends(withNone, "succeeded")
		d.Ends(withOne, "succeeded")
		a.holds("1\n2\n", 2)
		b.holds("1\n", 1)
	})
}

func TestAStoppingWorkerCommitsForASessionThatCannotBePaused(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartServer()
		worker, v, s := d.StartWorker("stops", simulation.NewBackend("gvisor")), volume{t, d, "v"}, session{t, d, "s"}
		d.Run(v.on(s.turn("volume append v 1"), true), "succeeded")
		d.Run(s.turn("volume append v 2; exit 1", "no_pause", "1"), "failed")
		worker.Close()
		s.after(time.Second, "lost")
		d.StartWorker("next", simulation.NewBackend("gvisor"))
		v.holds("1\n2\n", 2)
	})
}

func TestAStoppingWorkerCommitsNothingOfATurnThatItCutsOff(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		d.StartServer()
		worker := d.StartWorker("stops", simulation.NewBackend("gvisor"))
		var cut []string
		for name, labels := range map[string][]string{"paused": nil, "lost": {"no_pause", "1"}} {
			v, s := volume{t, d, name}, session{t, d, name}
			d.Run(v.on(s.turn("volume append "+name+" 1"), true), "succeeded")
			cut = append(cut, d.Submit(s.turn("append own; volume append "+name+" half; sleep 600", labels...)))
		}
		natstest.Advance(time.Second)
		worker.Close()
		d.StartWorker("next", simulation.NewBackend("gvisor"))
		volume{t, d, "paused"}.holds("1\n", 1)
		volume{t, d, "lost"}.holds("1\n", 1)
		session{t, d, "paused"}.prints("own\n1\n", "cat; volume cat paused")
		for _, id := range cut {
			if warnings := d.Ends(id, "interrupted").Warnings; len(warnings) != 1 || !strings.Contains(warnings[0].Message, "discarded") {
				t.Errorf("its warnings are %v", warnings)
			}
		}
	})
}
