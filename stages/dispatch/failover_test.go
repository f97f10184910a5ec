package dispatch_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/sandboxes"
)

// A fleet is a deployment with the default policy and three back ends.
type fleet struct {
	*simulation.Deployment
	t                     *testing.T
	gvisor, docker, local *simulation.Backend
}

// onFleet runs a test that starts its own processes. No work may fall back to local.
func onFleet(t *testing.T, test func(*testing.T, fleet), changes ...func(*config.Config)) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		f := fleet{d, t, simulation.NewBackend("gvisor"), simulation.NewBackend("docker"), simulation.NewBackend("local")}
		test(t, f)
		if f.local.Counts().Starts > 0 {
			t.Error("work fell back to local")
		}
	}, changes...)
}

func oneSlot(c *config.Config) { c.Dispatch.Slots = 1 }

func (f fleet) start() { f.StartAll(f.gvisor, f.docker, f.local) }

// submit sends a program, for a back end or with "" for any.
func (f fleet) submit(code, backend string) string {
	f.t.Helper()
	request := simulation.Program(code)
	request.Backend = backend
	return f.Submit(request)
}

// story returns a result's status and its attempts.
func story(result *sluice.Result) string {
	told := result.Status.Name()
	for _, attempt := range result.Attempts {
		told += " " + attempt.Backend + ":" + attempt.Outcome
	}
	return told
}

func (f fleet) want(id, want string) *sluice.Result {
	f.t.Helper()
	result := f.Wait(id)
	if got := story(result); got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
	return result
}

func (f fleet) wantStarts(backend *simulation.Backend, want int) {
	f.t.Helper()
	if got := backend.Counts().Starts; got != want {
		f.t.Errorf("%s was asked for %d sandboxes, want %d", backend.Info().Name, got, want)
	}
}

func TestABrokenBackEndIsLeftAloneUntilItMends(t *testing.T) {
	onFleet(t, func(t *testing.T, f fleet) {
		f.start()
		f.gvisor.Fail(errors.New("the daemon at /run/private is gone"))
		for range 3 {
			f.want(f.submit("exit 0", ""), "succeeded gvisor:unavailable docker:started")
		}
		f.want(f.submit("exit 0", ""), "succeeded gvisor:circuit-open docker:started")
		f.wantStarts(f.gvisor, 3)
		if named := f.want(f.submit("exit 0", "gvisor"), "error gvisor:unavailable"); strings.Contains(named.String(), "/run/private") {
			t.Errorf("the caller is shown the cause: %v", named)
		}
		f.docker.Fail(sandboxes.ErrUnavailable)
		f.want(f.submit("exit 0", ""), "error gvisor:circuit-open docker:unavailable")

		f.gvisor.Fail(nil)
		f.docker.Fail(nil)
		natstest.Advance(time.Minute)
		f.want(f.submit("exit 0", ""), "succeeded gvisor:started")
	})
}

func TestABusyProviderIsLeftOrWaitedFor(t *testing.T) {
	onFleet(t, func(_ *testing.T, f fleet) {
		f.start()
		f.gvisor.Fail(sandboxes.ErrFull)
		f.want(f.submit("exit 0", ""), "succeeded gvisor:full docker:started")
		named := f.submit("exit 0", "gvisor")
		natstest.Advance(time.Minute)
		f.gvisor.Fail(nil)
		f.want(named, "succeeded gvisor:started")

		natstest.Advance(time.Second)
		f.gvisor.Fail(&sandboxes.RateLimitError{RetryAfter: time.Hour})
		before := f.gvisor.Counts().Starts
		for range 3 {
			f.want(f.submit("exit 0", ""), "succeeded gvisor:rate-limited docker:started")
			natstest.Advance(10 * time.Second)
		}
		f.wantStarts(f.gvisor, before+1)
	})
}

func TestCodeThatMayHaveStartedMovesOnlyIfItsRequestAllowsRetries(t *testing.T) {
	onFleet(t, func(_ *testing.T, f fleet) {
		f.start()
		f.want(f.submit("crash", ""), "interrupted gvisor:started")

		request := simulation.Program("sleep 10")
		request.Retry = true
		id := f.Submit(request)
		natstest.Advance(time.Second)
		f.gvisor.Fail(sandboxes.ErrUnavailable)
		f.gvisor.Crash()
		f.want(id, "succeeded gvisor:started gvisor:unavailable docker:started")
	})
}

func TestWaitingForRoomEnds(t *testing.T) {
	onFleet(t, func(t *testing.T, f fleet) {
		f.start()
		f.gvisor.Fail(sandboxes.ErrFull)
		result := f.want(f.submit("exit 0", "gvisor"), "error gvisor:full")
		waited := result.FinishedAt.AsTime().Sub(result.AcceptedAt.AsTime())
		if waited.Round(time.Second) != time.Duration(f.Config.Dispatch.WorkerWait) {
			t.Errorf("it waited for %s", waited)
		}
	})
}

func TestWorkOverflowsWhileEverySlotIsTaken(t *testing.T) {
	onFleet(t, func(_ *testing.T, f fleet) {
		f.start()
		f.submit("sleep 60", "gvisor")
		natstest.Advance(time.Second)
		f.want(f.submit("exit 0", ""), "succeeded gvisor:full docker:started")

		f.submit("sleep 20", "docker")
		natstest.Advance(time.Second)
		queued, named := f.submit("exit 0", ""), f.submit("exit 0", "gvisor")
		natstest.Advance(15 * time.Second)
		f.Is(queued, "accepted")
		f.want(queued, "succeeded gvisor:full docker:started")
		f.want(named, "succeeded gvisor:started")
		f.wantStarts(f.gvisor, 2)
	}, oneSlot)
}

func TestWorkWhoseSandboxIsStartingDoesNotOverflow(t *testing.T) {
	onFleet(t, func(_ *testing.T, f fleet) {
		f.start()
		f.gvisor.OnStart(func(context.Context) error {
			time.Sleep(time.Minute)
			return nil
		})
		f.want(f.submit("exit 0", ""), "succeeded gvisor:started")
	}, oneSlot)
}

func TestWorkLeavesABackEndWithNoWorker(t *testing.T) {
	onFleet(t, func(_ *testing.T, f fleet) {
		f.StartAll(f.docker, f.local)
		worker := f.StartWorker("other", f.gvisor)
		natstest.Advance(time.Second)
		f.want(f.submit("exit 0", ""), "succeeded gvisor:started")
		worker.Close()
		f.want(f.submit("exit 0", ""), "succeeded gvisor:no-worker docker:started")
	})
}

func TestABrokenWorkerLeavesWorkToAHealthyOne(t *testing.T) {
	onFleet(t, func(_ *testing.T, f fleet) {
		f.start()
		f.StartWorker("healthy", simulation.NewBackend("gvisor"))
		f.gvisor.Fail(sandboxes.ErrUnavailable)
		for try := 0; f.gvisor.Counts().Starts < 3 && try < 100; try++ {
			f.Wait(f.submit("exit 0", "gvisor"))
		}
		var ids []string
		for range 8 {
			ids = append(ids, f.submit("exit 0", "gvisor"))
		}
		for _, id := range ids {
			f.want(id, "succeeded gvisor:started")
		}
		f.wantStarts(f.gvisor, 3)
	})
}
