package analysis_test

import (
	"errors"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/analysis"
)

type fixture struct {
	*storetest.Store
	t     *testing.T
	stage pipeline.Stage
}

// run stores the execution "x" as admission would have passed it on.
func run(t *testing.T, test func(*testing.T, fixture)) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		host, err := plugins.NewHost(t.Context(), plugins.Config{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(host.Close)

		timeout := durationpb.New(time.Minute)
		x := storetest.Execution(&sluicev1.Request{Id: "x", Language: "bash", Code: "true", Timeout: timeout})
		st.Commit(x)
		x.Result.PolicyRevision = storetest.SetPolicy(t, st.Store, "")
		x.Result.Grant, x.Facts = &sluicev1.Grant{Timeout: timeout}, []byte("{}")
		x.Advance("admission", pipeline.StepAnalysis)
		st.Commit(x)
		test(t, fixture{st, t, analysis.New(analysis.Config{Store: st.Store, Policies: policy.NewCache(st.Store), Host: host})})
	})
}

func (f fixture) announce(backend string) {
	f.t.Helper()
	worker := store.Worker{ID: backend, Name: backend, Backends: []store.Backend{{Name: backend, Up: true}}}
	if err := f.Workers.Announce(f.t.Context(), worker); err != nil {
		f.t.Fatal(err)
	}
}

// decide delivers an execution to the stage, and requires the step that it is sent to. Nothing is committed.
func (f fixture) decide(x *pipeline.Execution, step string) *sluicev1.Result {
	f.t.Helper()
	if err := f.stage.Handle(f.t.Context(), x); err != nil || x.Step != step {
		f.t.Fatalf("want %s, got %v, %v", step, x, err)
	}
	return x.Result
}

func TestPlacementWaitsBrieflyForTheFirstWorker(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		natstest.Advance(19 * time.Second)
		if err := f.stage.Handle(t.Context(), f.Head("x")); !errors.As(err, new(pipeline.Later)) {
			t.Fatalf("got %v", err)
		}
		natstest.Advance(time.Second)
		f.decide(f.Head("x"), pipeline.StepDone)
	})
}

func TestASilentBackEndIsPassedOverButNeverForLocal(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		f.announce("gvisor")
		f.announce("docker")
		f.decide(f.Head("x"), "dispatch-gvisor")
		natstest.Advance(4 * store.Heartbeat)
		f.announce("local")
		f.decide(f.Head("x"), "dispatch-gvisor")
		f.announce("docker")
		f.decide(f.Head("x"), "dispatch-docker")
	})
}

func TestAHoldRunsFromThePlacementAndATurnGoesToItsWorker(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		natstest.Advance(time.Minute)
		f.announce("gvisor")
		x := f.Head("x")
		x.Turn = &sluicev1.Turn{Holder: "worker"}
		f.decide(x, pipeline.StepTurn)

		x = f.Head("x")
		x.HoldReasons, x.HoldFor = []*sluicev1.Reason{{Message: "asked for"}}, durationpb.New(time.Hour)
		if hold := f.decide(x, pipeline.StepHeld).Hold; time.Until(hold.ExpiresAt.AsTime()) != time.Hour {
			t.Errorf("got %v", hold)
		}
	})
}

func TestAnErasedRequestEndsWithAReason(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.announce("gvisor")
		first := pipeline.EntrySubject(pipeline.StepAdmission, storetest.Tenant, "x")
		if err := f.Stream(pipeline.JournalStream).Erase(t.Context(), first, 0); err != nil {
			t.Fatal(err)
		}
		if result := f.decide(f.Head("x"), pipeline.StepDone); result.Reasons[0].Rule != "erased" {
			t.Errorf("got %v", result)
		}
	})
}
