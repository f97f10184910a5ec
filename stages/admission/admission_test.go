package admission_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/admission"
)

type fixture struct {
	*storetest.Store
	t     *testing.T
	stage pipeline.Stage
}

func run(t *testing.T, test func(*testing.T, fixture)) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		stage, err := admission.New(t.Context(), admission.Config{
			Store: st.Store, Policies: policy.NewCache(st.Store), Ledger: st.Ledger(),
		})
		if err != nil {
			t.Fatal(err)
		}
		test(t, fixture{st, t, stage})
	})
}

// accept stores a request, as intake would.
func (f fixture) accept(id string, secrets ...string) {
	f.t.Helper()
	r := &sluicev1.Request{Id: id, Language: "bash", Code: "true", Secrets: secrets}
	if err := request.Normalize(r, func(string) ([]sandboxes.Language, error) { return sandboxes.BuiltinLanguages(), nil }); err != nil {
		f.t.Fatal(err)
	}
	f.Commit(storetest.Execution(r))
}

// decide delivers an execution to the stage, and requires the step that it is sent to. Nothing is committed.
func (f fixture) decide(id, step string) *sluicev1.Result {
	f.t.Helper()
	x := f.Head(id)
	if err := f.stage.Handle(f.t.Context(), x); err != nil || x.Step != step {
		f.t.Fatalf("want %s, got %v, %v", step, x, err)
	}
	return x.Result
}

func TestTheLivePolicyDecidesAndIsRecorded(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.accept("x")
		if err := f.stage.Handle(t.Context(), f.Head("x")); !errors.Is(err, policy.ErrNoPolicy) {
			t.Errorf("with no policy: %v", err)
		}
		lenient := storetest.SetPolicy(t, f.Store.Store, "")
		if result := f.decide("x", pipeline.StepAnalysis); result.PolicyRevision != lenient || result.Grant == nil {
			t.Errorf("got %v", result)
		}
		strict := storetest.SetPolicy(t, f.Store.Store, `deny contains "closed"`)
		if result := f.decide("x", pipeline.StepDone); result.PolicyRevision != strict || result.Reasons[0].Message != "closed" {
			t.Errorf("got %v", result)
		}
	})
}

func TestARedeliveryUsesNoMoreOfARateWhichIsRenewedAfterAMinute(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		storetest.SetPolicy(t, f.Store.Store, `quotas contains {"per": "tenant", "rate_per_minute": 2}`)
		for _, id := range []string{"first", "second", "third"} {
			f.accept(id)
		}
		f.decide("first", pipeline.StepAnalysis)
		f.decide("first", pipeline.StepAnalysis)
		f.Link.DropNextAck("$KV.")
		f.decide("second", pipeline.StepAnalysis)

		denied := f.decide("third", pipeline.StepDone)
		if denied.Reasons[0].Rule != "quota-rate_per_minute" || denied.RetryAfter.AsDuration() > time.Minute {
			t.Fatalf("got %v", denied)
		}
		natstest.Advance(denied.RetryAfter.AsDuration())
		f.decide("third", pipeline.StepAnalysis)
	})
}

func TestARequestForASecretWaitsBrieflyForTheFirstWorker(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		storetest.SetPolicy(t, f.Store.Store, "")
		f.accept("x", "DB_PASSWORD")
		natstest.Advance(19 * time.Second)
		if err := f.stage.Handle(t.Context(), f.Head("x")); !errors.As(err, new(pipeline.Later)) {
			t.Fatalf("got %v", err)
		}
		natstest.Advance(time.Second)
		f.decide("x", pipeline.StepDone)
	})
}
