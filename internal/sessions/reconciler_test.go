package sessions_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const lease = 15 * time.Second

// startReconciler runs a reconciler as another process would, and returns that process's link.
func (f fixture) startReconciler() *natstest.Link {
	st := f.Join()
	reconciler := &sessions.Reconciler{
		Manager: &sessions.Manager{Store: st.Store, Keep: keep}, Ledger: st.Ledger(), Lease: lease, Log: storetest.Log(f.t),
	}
	var running sync.WaitGroup
	running.Go(func() { reconciler.Run(f.t.Context()) })
	f.t.Cleanup(running.Wait)
	return st.Link
}

// heartbeat sends a worker's heartbeats until stop is called.
func (f fixture) heartbeat(worker string) (stop func()) {
	ctx, stop := context.WithCancel(f.t.Context())
	go func() {
		for ctx.Err() == nil {
			_ = f.Conn.Publish(sessions.BeatSubject(worker), nil)
			time.Sleep(time.Second)
		}
	}()
	return stop
}

// handOver accepts a turn and passes it to a worker.
func (f fixture) handOver(session, id, worker string) *pipeline.Execution {
	x := f.accept(session, id)
	x.Backends = []string{"gvisor"}
	sessions.Pass(x, "placement", worker)
	f.Commit(x)
	return x
}

func TestASessionIsLostOneLeaseAfterItsWorkersLastHeartbeat(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.startReconciler()
		f.startReconciler() // Two must not end it twice.
		kill := f.heartbeat("dies")
		f.heartbeat("lives")
		f.open("s", "dies")
		f.open("other", "lives")
		running := f.handOver("s", "running", "dies")
		running.Attempt = 1
		running.Advance("started", pipeline.StepRunning)
		f.Commit(running)
		f.handOver("s", "waiting", "dies")

		natstest.Advance(time.Minute)
		kill()
		natstest.Advance(lease - time.Second)
		f.wantState("s", "open")
		natstest.Advance(3 * time.Second)
		f.wantState("s", "lost")
		f.wantState("other", "open")
		f.wantNotes(sessions.NoteSession, "lost")
		for _, id := range []string{"running", "waiting"} {
			result := f.Head(id).Result
			if result.Status != sluicev1.Status_STATUS_INTERRUPTED || result.Reasons[0].Rule != "session-lost" {
				t.Errorf("got %v", result)
			}
		}

		// The record answers later turns until its retention ends.
		natstest.Advance(keep - 5*time.Second)
		f.wantRefusal(&sluicev1.Request{Session: "s", Id: "late"}, "session-lost")
		natstest.Advance(20 * time.Second)
		if record := f.record("s"); record != nil {
			t.Errorf("past its retention: %v", record)
		}
	})
}

func TestALossIsAuditedThoughItsAcknowledgementIsLost(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.open("s", "dead")
		f.startReconciler().DropNextAck(records)
		natstest.Advance(time.Minute)
		f.wantState("s", "lost")
		f.wantNotes(sessions.NoteSession, "lost")
	})
}

func TestSilenceCountsOnlyWhileTheReconcilerCanHear(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.open("s", "worker")
		natstest.Advance(time.Minute)
		link := f.startReconciler()
		natstest.Advance(lease - time.Second)
		f.wantState("s", "open")

		link.Cut()
		natstest.Advance(2 * time.Minute)
		link.Restore()
		natstest.Advance(lease - time.Second)
		f.wantState("s", "open")
		natstest.Advance(lease)
		f.wantState("s", "lost")
	})
}

func TestATurnIsQueuedAgainIfItsSessionWasPausedBeforeTheWorkerDied(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.startReconciler()
		f.open("s", "dead")
		f.handOver("s", "waiting", "dead")
		f.pause("s")
		natstest.Advance(lease + 2*time.Second)
		f.wantState("s", "paused")
		if x := f.Head("waiting"); x.Step != pipeline.DispatchStep("gvisor") || x.Turn.Holder != "" {
			t.Errorf("got %v", x)
		}
	})
}

func TestAWorkerIsRemindedOfATurnUntilItEnds(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.startReconciler()
		f.heartbeat("worker")
		f.open("s", "worker")
		reminders, err := f.Conn.SubscribeSync(sessions.TurnSubject("worker"))
		f.check(err)
		x := f.handOver("s", "missed", "worker")
		for range 2 {
			if msg, err := reminders.NextMsg(11 * time.Second); err != nil || string(msg.Data) != tenant+".missed" {
				t.Fatalf("got %v, %v", msg, err)
			}
		}
		f.finish(x)
		if msg, err := reminders.NextMsg(time.Minute); err == nil {
			t.Errorf("reminded of %s after its end", msg.Data)
		}
	})
}

func TestAPausedSessionExpiresWithItsImage(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.startReconciler()
		f.open("s", "worker")
		f.pause("s")
		natstest.Advance(10*time.Minute - time.Second)
		f.wantState("s", "paused")
		f.wantImages(1)
		natstest.Advance(2 * time.Second)
		f.wantState("s", "expired")
		f.wantNotes(sessions.NoteSession, "expired")
		natstest.Advance(15 * time.Second)
		f.wantImages(0)
	})
}

func TestSnapshotsExpireAndAnUnnamedImageIsGivenTimeToBeSaved(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.startReconciler()
		f.heartbeat("worker")
		f.open("s", "worker")
		f.saveSnapshot("s", "saved")
		f.saveImage("s")
		natstest.Advance(keep)
		f.wantImages(2)
		f.wantNotes(sessions.NoteSnapshot)
		natstest.Advance(30 * time.Second)
		f.wantImages(1)
		f.wantNotes(sessions.NoteSnapshot, "expired")

		natstest.Advance(sessions.SaveTimeout - keep)
		f.wantImages(1)
		natstest.Advance(time.Minute)
		f.wantImages(0)
	})
}

func TestARecordOfRefusedTurnsGoesButNotOneWithATurnUnderWay(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.startReconciler()
		f.finish(f.accept("refused", "1"))
		f.accept("waiting", "2")
		natstest.Advance(59 * time.Second)
		f.wantState("refused", "opening")
		natstest.Advance(16 * time.Second)
		f.wantState("waiting", "opening")
		if record := f.record("refused"); record != nil {
			t.Errorf("still there: %v", record)
		}
	})
}

func TestAReplacedImageStaysWhileABackupRuns(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.startReconciler()
		f.heartbeat("worker")
		f.open("s", "worker")
		for range 2 {
			image := &innerv1.Image{Files: f.saveImage("s")}
			f.edit("s", func(record *innerv1.SessionRecord) { sessions.SetImage(record, image) })
		}
		for range 12 {
			natstest.Advance(store.BackupBeat)
			f.check(f.Conn.Publish(store.BackupSubject, nil))
		}
		f.wantImages(2)
		natstest.Advance(time.Minute)
		f.wantImages(1)
	})
}

func TestWhatIsWrittenOfAnObjectAfterItsRemovalIsFound(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.open("s", "worker")
		f.saveImage("s")
		f.check(f.Images.Put(t.Context(), tenant, "cut", store.ChunkSize, []byte("the rest")))
		if remnants, err := f.Images.Remnants(t.Context()); err != nil || !slices.Equal(remnants[tenant], []string{"cut"}) {
			t.Errorf("got %v, %v", remnants, err)
		}
	})
}
