package dispatch_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/pipeline"
)

func TestNoLostAcknowledgementRunsCodeTwiceOrChangesItsOutput(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(`quotas contains {"per": "user", "executions_per_day": 1}`)
		backend := simulation.NewBackend("gvisor")
		loseEachAck(t, d.StartAll(backend), 10, func(name string) {
			request, before := simulation.Program("echo one; sleep 1; echo two"), backend.Counts()
			request.User = name
			result := d.Run(request, "succeeded")
			natstest.Advance(20 * time.Second) // A delivery that was not acknowledged comes again.
			if after := backend.Counts(); result.Stdout != "one\ntwo\n" || after.Runs != before.Runs+1 || after.Open != 0 {
				t.Errorf("got %v; before: %+v; after: %+v", result, before, after)
			}
			d.Is(result.Id, "succeeded")
		})
	})
}

func TestARunWhoseWorkerIsCutOffRunsAgainOnlyIfItsRequestAllowsIt(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		first, second := simulation.NewBackend("gvisor"), simulation.NewBackend("gvisor")
		worker := d.StartWorker("first", first)
		retried := simulation.Program("echo started; sleep 120")
		retried.Retry = true
		once, twice := d.Submit(simulation.Program("echo started; sleep 120")), d.Submit(retried)
		natstest.Advance(time.Second)
		d.StartWorker("second", second)
		natstest.Advance(time.Minute) // A worker that answers keeps its runs for many leases.
		d.Is(once, "running")

		worker.Link.Cut()
		if result := d.Ends(once, "interrupted"); result.Stdout != "started\n" {
			t.Errorf("got %v", result)
		}
		worker.Link.Restore()
		natstest.Advance(20 * time.Second)
		wantOpen(t, first, 0)
		if result := d.Ends(twice, "succeeded"); result.Stdout != "started\n" || second.Counts().Runs != 1 {
			t.Errorf("got %v, and the second worker has %+v", result, second.Counts())
		}
	})
}

func TestCodeDoesNotRunWhileItsStartCannotBeRecorded(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(`hold contains "asked for"`)
		backend := simulation.NewBackend("gvisor")
		d.StartAll(backend)
		journal, err := d.Store.JS.Stream(t.Context(), pipeline.JournalStream)
		if err != nil {
			t.Fatal(err)
		}
		limitJournal := func(room int64) {
			info, err := journal.Info(t.Context())
			if err == nil {
				info.Config.MaxMsgs = int64(info.State.Msgs) + room
				info.Config.Discard = jetstream.DiscardNew
				_, err = d.Store.JS.UpdateStream(t.Context(), info.Config)
			}
			if err != nil {
				t.Fatal(err)
			}
		}

		id := d.Run(simulation.Program("echo ran"), "held").Id
		limitJournal(1) // for the approval
		d.Approve(id)
		natstest.Advance(3 * time.Second)
		if counts := backend.Counts(); counts.Starts == 0 || counts.Runs != 0 {
			t.Fatalf("a sandbox should have started, and run nothing: %+v", counts)
		}
		limitJournal(100)
		if result := d.Ends(id, "succeeded"); result.Stdout != "ran\n" || len(result.Attempts) != 1 || backend.Counts().Runs != 1 {
			t.Errorf("got %v, and %+v", result, backend.Counts())
		}
	})
}

func TestARunWaitsForTheDLPStageOnlySoLong(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Start("no-dlp", []string{broker.Admission, broker.Analysis, broker.Dispatch}, simulation.NewBackend("gvisor"))
		wait := time.Duration(d.Config.Dispatch.DLPWait)
		result := d.Run(simulation.Program("echo unscanned; sleep 600"), "error")
		took := time.Duration(result.Timings.TotalMs) * time.Millisecond
		wantReason(t, result, "withheld")
		if result.Stdout != "" || took < wait || took > 2*wait {
			t.Errorf("got %v", result)
		}

		id := d.Submit(simulation.Program("echo scanned"))
		natstest.Advance(wait - 5*time.Second)
		d.Start("dlp", []string{broker.DLP})
		if result := d.Ends(id, "succeeded"); result.Stdout != "scanned\n" {
			t.Errorf("got %v", result)
		}
	})
}

func TestASilentDLPStageIsNotTakenForATimeoutOfTheRun(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		process := d.StartAll(simulation.NewBackend("gvisor"))
		process.Link.DropAcks(func(subject string) bool { return subject == pipeline.ScanSubject })
		wantReason(t, d.Run(simulation.Program("echo text; sleep 600"), "error"), "the DLP stage gave no decision")
	})
}

func TestTheTimeoutCountsFromTheStartOfTheProgram(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Config.Dispatch.Slots = 1
		d.StartAll(simulation.NewBackend("gvisor"))
		d.Submit(simulation.Program("sleep 60"))
		natstest.Advance(time.Second)
		request := simulation.Program("sleep 9; echo in time; sleep 2; echo late")
		request.Timeout = durationpb.New(10 * time.Second)
		if result := d.Run(request, "timeout"); result.Stdout != "in time\n" || result.Timings.RunMs != 10_000 {
			t.Errorf("got %v", result)
		}
	})
}
