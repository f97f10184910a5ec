package sessions_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	tenant = storetest.Tenant
	// keep is how long snapshots and the records of ended sessions stay.
	keep = 2 * time.Minute
	// records begins the subject of each write to a session or a snapshot.
	records = "$KV." + store.SessionBucket
)

// A fixture is a manager on a real store, with a test in the place of the stages.
type fixture struct {
	*storetest.Store
	t       *testing.T
	manager *sessions.Manager
}

func run(t *testing.T, test func(*testing.T, fixture)) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		test(t, fixture{st, t, &sessions.Manager{Store: st.Store, Keep: keep}})
	})
}

func (f fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// issue numbers a turn, and does not store it.
func (f fixture) issue(request *sluicev1.Request) (*pipeline.Execution, error) {
	x := storetest.Execution(request)
	return x, f.manager.Issue(f.t.Context(), x, sessions.ShapeOf(request))
}

// accept numbers a turn and stores it.
func (f fixture) accept(session, id string) *pipeline.Execution {
	f.t.Helper()
	x, err := f.issue(&sluicev1.Request{Session: session, Id: id})
	f.check(err)
	f.Commit(x)
	return x
}

func (f fixture) finish(x *pipeline.Execution) {
	x.Finish("result", sluicev1.Status_STATUS_SUCCEEDED)
	f.Commit(x)
}

func (f fixture) record(session string) *innerv1.SessionRecord {
	f.t.Helper()
	record, _, err := f.Sessions.Get(f.t.Context(), tenant, session)
	f.check(err)
	return record
}

func (f fixture) edit(session string, edit func(*innerv1.SessionRecord)) {
	f.t.Helper()
	_, err := f.Sessions.Update(f.t.Context(), tenant, session, func(record *innerv1.SessionRecord) (*innerv1.SessionRecord, error) {
		edit(record)
		return record, nil
	})
	f.check(err)
}

// open gives a session to a worker for ten minutes, as its first turn would.
func (f fixture) open(session, worker string) {
	f.t.Helper()
	f.finish(f.accept(session, session+"-opens"))
	f.edit(session, func(record *innerv1.SessionRecord) {
		record.Holder, record.Session.State = worker, sluicev1.State_STATE_OPEN
		record.Session.OpenedAt = timestamppb.Now()
		record.Session.ExpiresAt = timestamppb.New(time.Now().Add(10 * time.Minute))
	})
}

// saveImage stores an image of a session, and returns its name.
func (f fixture) saveImage(session string) string {
	f.t.Helper()
	name := sessions.ImageName(f.record(session).Generation)
	_, err := f.Images.Write(f.t.Context(), tenant, name, strings.NewReader("files"))
	f.check(err)
	return name
}

func (f fixture) saveSnapshot(session, name string) {
	f.t.Helper()
	snapshot := &innerv1.SnapshotRecord{
		Image: &innerv1.Image{Files: f.saveImage(session)}, Lineage: f.record(session).Lineage, MemoryMb: 300,
		Snapshot: &sluicev1.Snapshot{Name: name, Template: "data", CreatedAt: timestamppb.Now()},
	}
	_, err := f.Snapshots.Update(f.t.Context(), tenant, name, func(*innerv1.SnapshotRecord) (*innerv1.SnapshotRecord, error) {
		return snapshot, nil
	})
	f.check(err)
}

func (f fixture) wantImages(want int) {
	f.t.Helper()
	names, err := f.Images.Names(f.t.Context())
	if err != nil || len(names[tenant]) != want {
		f.t.Fatalf("want %d images, got %v, %v", want, names, err)
	}
}

func (f fixture) wantState(session, want string) {
	f.t.Helper()
	if got := f.record(session).GetSession().GetState().Name(); got != want {
		f.t.Fatalf("at %s session %s is %s, want %s", time.Now().UTC().Format(time.TimeOnly), session, got, want)
	}
}

func (f fixture) wantNotes(kind string, want ...string) {
	f.t.Helper()
	var got []string
	for _, note := range storetest.Notes(f.t, f.Store.Store, kind) {
		got = append(got, note.Outcome)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("the notes of kind %s are %q, want %q", kind, got, want)
	}
}

func (f fixture) wantRefusal(request *sluicev1.Request, rule string) {
	f.t.Helper()
	_, err := f.issue(request)
	if refused, ok := errors.AsType[*refusal.Error](err); !ok || refused.Rule != rule {
		f.t.Errorf("want the refusal %s, got %v", rule, err)
	}
}

func (f fixture) wantWaits(x *pipeline.Execution, want bool) {
	f.t.Helper()
	waits, err := sessions.Waits(f.t.Context(), f.Journal, f.record(x.Result.Session), x, 0)
	if err != nil || waits != want {
		f.t.Fatalf("turn %d waits: %v, %v; want %v", x.Result.Turn, waits, err, want)
	}
}

func TestReplicasGiveEachTurnItsOwnNumber(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		const turns = 12
		numbers := make(chan uint64)
		for i := range turns {
			replica := &sessions.Manager{Store: f.Store.Store}
			go func() {
				x := storetest.Execution(&sluicev1.Request{Session: "s", Id: fmt.Sprint(i)})
				if err := replica.Issue(t.Context(), x, sessions.Shape{}); err != nil {
					t.Error(err)
				}
				numbers <- x.Result.Turn
			}()
		}
		given := map[uint64]bool{}
		for range turns {
			given[<-numbers] = true
		}
		if len(given) != turns || !given[1] || !given[turns] {
			t.Errorf("the numbers are %v", given)
		}
	})
}

func TestATurnWaitsForEarlierOnesUnlessTheyAreHeld(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		first, second, third := f.accept("s", "1"), f.accept("s", "2"), f.accept("s", "3")
		f.wantWaits(first, false)
		f.finish(first)
		f.wantWaits(second, false)
		f.wantWaits(third, true)
		second.Advance("placement", pipeline.StepHeld)
		f.Commit(second)
		f.wantWaits(third, false)
	})
}

func TestATurnThatWasNeverStoredKeepsItsPlaceForHalfAMinute(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		_, err := f.issue(&sluicev1.Request{Session: "s", Id: "never-stored"})
		f.check(err)
		next := f.accept("s", "next")
		natstest.Advance(29 * time.Second)
		f.wantWaits(next, true)
		natstest.Advance(time.Second)
		f.wantWaits(next, false)
	})
}

func TestWithdrawFreesOnlyTheNumberOfAnUnstoredTurn(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.manager.Withdraw(t.Context(), f.accept("s", "stored"))
		unstored, err := f.issue(&sluicev1.Request{Session: "s", Id: "unstored"})
		f.check(err)
		f.manager.Withdraw(t.Context(), unstored)
		if next := f.accept("s", "next"); next.Result.Turn != 2 || len(f.record("s").Tickets) != 2 {
			t.Errorf("the next turn is number %d, in %v", next.Result.Turn, f.record("s"))
		}
	})
}

func TestLaterTurnsInheritTheShapeOfTheFirstOrOfItsSnapshot(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.open("origin", "worker")
		f.saveSnapshot("origin", "saved")
		first, err := f.issue(&sluicev1.Request{Session: "fork", Id: "1", Resume: "saved", Cpus: 2})
		f.check(err)
		f.Commit(first)
		second, err := f.issue(&sluicev1.Request{Session: "fork", Id: "2"})
		if r := second.Request; err != nil || r.Template != "data" || r.MemoryMb != 300 || r.Cpus != 2 || r.Resume != "saved" {
			t.Errorf("got %v, %v", r, err)
		}
		if first.Turn.Sessions != 1 {
			t.Errorf("policy is told of %d other sessions", first.Turn.Sessions)
		}
		f.wantRefusal(&sluicev1.Request{Session: "origin", Id: "3", Resume: "saved"}, "resume")
		f.wantRefusal(&sluicev1.Request{Session: "new", Id: "4", Resume: "missing"}, "resume")
		f.wantRefusal(&sluicev1.Request{Session: "origin", Id: "5", Snapshot: "saved"}, "snapshot")
	})
}

func TestCloseCancelsWaitingTurnsAndFreesTheName(t *testing.T) {
	for name, lose := range map[string]string{"no loss": "", "a lost delete": records, "a lost note": pipeline.NoteSubject("")} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f fixture) {
				f.open("s", "worker")
				told, err := f.Conn.SubscribeSync(sessions.EndSubject("worker"))
				f.check(err)
				running, waiting := f.accept("s", "running"), f.accept("s", "waiting")
				running.Attempt = 1
				running.Advance("started", pipeline.StepRunning)
				f.Commit(running)

				if lose != "" {
					f.Link.DropNextAck(lose)
				}
				closed, err := f.manager.Close(t.Context(), tenant, "s", "ada")
				if err != nil || closed.State != sluicev1.State_STATE_CLOSED {
					t.Fatalf("got %v, %v", closed, err)
				}
				if f.Head("running").Done() || f.Head("waiting").Result.Status != sluicev1.Status_STATUS_CANCELED {
					t.Errorf("the turns are %v and %v", f.Head("running"), f.Head("waiting"))
				}
				if msg, err := told.NextMsg(time.Second); err != nil || string(msg.Data) != waiting.Turn.Generation {
					t.Errorf("the worker was told %v, %v", msg, err)
				}
				f.wantNotes(sessions.NoteSession, "closed")

				if _, err := f.manager.Close(t.Context(), tenant, "s", "ada"); !errors.Is(err, store.ErrNotFound) {
					t.Errorf("closing twice gave %v", err)
				}
				if again := f.accept("s", "again"); again.Result.Turn != 1 || again.Turn.Generation == waiting.Turn.Generation {
					t.Errorf("the new session began with %v", again)
				}
			})
		})
	}
}

func TestATurnGetsOneNumberThoughItsAcknowledgementIsLost(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.Link.DropNextAck(records)
		first, second := f.accept("s", "1"), f.accept("s", "2")
		if first.Result.Turn != 1 || second.Result.Turn != 2 {
			t.Errorf("the turns are numbered %d and %d", first.Result.Turn, second.Result.Turn)
		}
	})
}

func TestHaltEndsOnlySessionsThatHaveASandbox(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.open("live", "worker")
		f.open("paused", "worker")
		f.pause("paused")
		f.Link.DropNextAck(records)
		f.check(f.manager.Halt(t.Context(), tenant, "operator"))
		f.wantState("live", "lost")
		f.wantState("paused", "paused")
		f.wantNotes(sessions.NoteSession, "lost")
		f.wantRefusal(&sluicev1.Request{Session: "live", Id: "late"}, "session-lost")
	})
}

func (f fixture) pause(session string) {
	image := &innerv1.Image{Files: f.saveImage(session)}
	f.edit(session, func(record *innerv1.SessionRecord) {
		record.Holder, record.Session.State, record.Image = "", sluicev1.State_STATE_PAUSED, image
	})
}

func TestPurgeReachesForksAndSparesOtherSessions(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.open("origin", "worker")
		f.saveSnapshot("origin", "saved")
		_, err := f.issue(&sluicev1.Request{Session: "fork", Id: "forks", Resume: "saved"})
		f.check(err)
		f.saveSnapshot("fork", "saved-again")
		f.open("other", "worker")
		f.saveSnapshot("other", "spared")

		f.open("closed", "worker")
		f.saveImage("closed") // No record says any longer where its content came from.
		_, err = f.manager.Close(t.Context(), tenant, "closed", "owner")
		f.check(err)

		_, err = f.manager.Purge(t.Context(), tenant, map[string]bool{f.Head("origin-opens").Turn.Generation: true}, "operator")
		f.check(err)
		f.wantState("origin", "lost")
		f.wantState("fork", "lost")
		f.wantState("other", "open")
		f.wantNotes(sessions.NoteSnapshot, "purged", "purged")
		f.wantImages(1)
	})
}
