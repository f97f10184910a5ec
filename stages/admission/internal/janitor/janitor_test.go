package janitor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/failover"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	tenant     = storetest.Tenant
	workerWait = time.Minute
	// silence is how long after its last announcement a worker counts as down.
	silence = 4 * store.Heartbeat
	// retention is how long requests and output are kept.
	retention = 10 * time.Minute
)

// A fixture is a janitor on a real store, with a test in the place of the stages.
type fixture struct {
	*storetest.Store
	t *testing.T
	// janitorLink is the link of the janitor's own process.
	janitorLink *natstest.Link
}

func run(t *testing.T, test func(*testing.T, fixture)) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		own := st.Join()
		j := &Janitor{
			Store: own.Store, Ledger: own.Ledger(), WorkerWait: workerWait, Name: "janitor", Log: storetest.Log(t),
			Retention: Retention{Requests: retention, Output: retention, Audit: time.Hour},
		}
		var running sync.WaitGroup
		running.Go(func() { j.Run(t.Context()) })
		t.Cleanup(running.Wait)
		test(t, fixture{st, t, own.Link})
	})
}

// startWorker announces a worker with one back end until kill is called.
func (f fixture) startWorker(backend, trouble string, inFlight ...uint64) (kill func()) {
	worker := store.Worker{ID: backend, Name: backend, Started: time.Now(), InFlight: inFlight, Backends: []store.Backend{
		{Name: backend, Up: true, Trouble: trouble, Price: pricing.Price{Second: 1}},
	}}
	ctx, kill := context.WithCancel(f.t.Context())
	go func() {
		for ctx.Err() == nil {
			_ = f.Workers.Announce(ctx, worker) // It fails only when the test ends.
			time.Sleep(time.Second)
		}
	}()
	natstest.Advance(0)
	return kill
}

// place stores a new execution and moves it to a step. It may run on gvisor or docker for 30 seconds.
func (f fixture) place(id, step string, changes ...func(*pipeline.Execution)) *pipeline.Execution {
	timeout := durationpb.New(30 * time.Second)
	x := storetest.Execution(&sluicev1.Request{Id: id, Timeout: timeout})
	x.Backends, x.Result.Grant = []string{"gvisor", "docker"}, &sluicev1.Grant{Timeout: timeout}
	if step == pipeline.StepRunning || step == pipeline.StepCanceling {
		x.Attempt, x.Result.Backend = 1, "gvisor"
	}
	for _, change := range changes {
		change(x)
	}
	f.Commit(x)
	x.Advance("test", step)
	f.Commit(x)
	return x
}

func (f fixture) print(id, text string) {
	f.t.Helper()
	_, err := f.Events.Append(f.t.Context(), tenant, id, "stdout", &innerv1.EventPosition{Attempt: 1}, []byte(text))
	if err != nil {
		f.t.Fatal(err)
	}
}

// want requires an execution to be at a step, or to have ended with a status.
func (f fixture) want(id, want string) *sluicev1.Result {
	f.t.Helper()
	x := f.Head(id)
	got := x.Step
	if x.Done() {
		got = x.Result.Status.Name()
	}
	if got != want {
		f.t.Fatalf("at %s %s is %s, want %s", time.Now().UTC().Format(time.TimeOnly), id, got, want)
	}
	return x.Result
}

func holdFor(d time.Duration) func(*pipeline.Execution) {
	return func(x *pipeline.Execution) {
		x.Result.Hold = &sluicev1.Hold{ExpiresAt: timestamppb.New(time.Now().Add(d))}
	}
}

func TestAHoldEndsOnceWhenItExpires(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.place("x", pipeline.StepHeld, holdFor(time.Minute))
		natstest.Advance(time.Minute)
		f.want("x", pipeline.StepHeld)
		f.janitorLink.DropNextAck(pipeline.EntrySubject(pipeline.StepDone, tenant, "x"))
		natstest.Advance(time.Second)
		f.want("x", "denied")
		natstest.Advance(time.Minute)
		if reasons := f.want("x", "denied").Reasons; len(reasons) != 1 || reasons[0].Rule != "expired" {
			t.Errorf("got %v", reasons)
		}
	})
}

func TestRunsEndWhenTheirBackEndHasNoWorkerLeft(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		kill := f.startWorker("gvisor", "")
		natstest.Advance(time.Minute)
		f.place("running", pipeline.StepRunning)
		f.print("running", "so far")
		f.place("canceling", pipeline.StepCanceling)
		f.place("may-retry", pipeline.StepRunning, func(x *pipeline.Execution) { x.Request.Retry = true })
		kill()
		natstest.Advance(silence - time.Second)
		f.want("running", pipeline.StepRunning)

		natstest.Advance(2 * time.Second)
		f.want("canceling", "canceled")
		if result := f.want("running", "interrupted"); result.Stdout != "so far" || result.CostUsd < silence.Seconds() {
			t.Errorf("it should keep its output and be charged: %v", result)
		}
		// One that may run again waits for a worker, for its timeout and then as long as queued work.
		natstest.Advance(30*time.Second + workerWait - silence - 2*time.Second)
		f.want("may-retry", pipeline.StepRunning)
		natstest.Advance(2 * time.Second)
		f.want("may-retry", "interrupted")
	})
}

func TestAnOutageOfNATSIsNotTakenForTheWorkersDeath(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.startWorker("gvisor", "")
		f.place("running", pipeline.StepRunning)
		f.place("queued", "dispatch-gvisor", func(x *pipeline.Execution) { x.Backends = x.Backends[:1] })
		natstest.Advance(time.Minute)
		f.janitorLink.Cut()
		natstest.Advance(3 * workerWait)
		f.janitorLink.Restore()
		natstest.Advance(time.Minute)
		f.want("running", pipeline.StepRunning)
		f.want("queued", "dispatch-gvisor")
	})
}

func TestWaitingForAWorkerIsCountedFromWhenItLeft(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		kill := f.startWorker("gvisor", "")
		f.place("x", "dispatch-gvisor", func(x *pipeline.Execution) { x.Backends = x.Backends[:1] })
		natstest.Advance(2 * workerWait)
		kill()
		natstest.Advance(silence + workerWait - time.Second)
		f.want("x", "dispatch-gvisor")
		natstest.Advance(3 * time.Second)
		if result := f.want("x", "error"); result.Reasons[0].Rule != failover.NoWorker {
			t.Errorf("got %v", result)
		}
	})
}

func TestQueuedWorkOverflowsFromAFullBackEndUnlessItHasASlot(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.startWorker("docker", "")
		starting := f.place("starting", "dispatch-gvisor")
		f.place("queued", "dispatch-gvisor")
		f.startWorker("gvisor", failover.Full, starting.RequestSeq)
		natstest.Advance(overflowWait - time.Second)
		f.want("queued", "dispatch-gvisor")
		natstest.Advance(2 * time.Second)
		f.want("queued", "dispatch-docker")
		natstest.Advance(2 * workerWait)
		f.want("starting", "dispatch-gvisor")
	})
}

func TestRetentionRemovesWhatHasEndedAndSparesWhatAHoldNeeds(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		// stored says which of the parts that the test made are still there.
		stored := func() (parts []string) {
			_, entry := f.Journal.Head(ctx, tenant, "ended")
			event, _, _ := f.Events.Latest(ctx, tenant, "ended")
			_, upload := f.Objects.Stat(ctx, tenant, "upload")
			if !errors.Is(entry, store.ErrNotFound) {
				parts = append(parts, "result")
			}
			if event != nil {
				parts = append(parts, "output")
			}
			if !errors.Is(upload, store.ErrNotFound) {
				parts = append(parts, "upload")
			}
			return parts
		}
		after := func(d time.Duration, want string) {
			t.Helper()
			natstest.Advance(d)
			if got := strings.Join(stored(), " "); got != want {
				t.Fatalf("at %s the store has %q, want %q", time.Now().UTC().Format(time.TimeOnly), got, want)
			}
		}
		if _, err := f.Objects.Write(ctx, tenant, "upload", strings.NewReader("data")); err != nil {
			t.Fatal(err)
		}
		f.place("ended", pipeline.StepDone)
		f.print("ended", "output")
		natstest.Advance(time.Second)
		held := f.place("held", pipeline.StepHeld, holdFor(2*retention+5*time.Minute))

		after(retention-2*time.Second, "result output upload")
		after(2*time.Minute, "upload")
		after(retention, "upload") // The held execution may name it.
		if _, err := f.Journal.Request(ctx, held); err != nil {
			t.Errorf("the request of a held execution: %v", err)
		}
		after(5*time.Minute, "")

		found, err := f.Ledger().Search(ctx, audit.Search{Filter: audit.Filter{Kind: "retention"}, Limit: 100})
		log := fmt.Sprintf("%s", found.Records)
		for _, what := range []string{"requests", "results", "output", "objects"} {
			if err != nil || !strings.Contains(log, `"outcome":"`+what+`"`) {
				t.Errorf("the removal of %s is not in the audit log, which has %s: %v", what, log, err)
			}
		}
	})
}
