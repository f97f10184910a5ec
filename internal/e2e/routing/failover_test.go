// Package routing_test checks, on whole servers, where work goes and what comes
// back out of it: failover, the comparison of back ends, and previews.
package routing_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/local"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, 2*time.Minute, what, holds)
}

// A moody back end is `local` under another name, whose starts fail while it has a fault.
type moody struct {
	sandboxes.Backend
	name   string
	fault  atomic.Pointer[error]
	doomed atomic.Bool
	// slow, while it is locked, holds every start back.
	slow   sync.RWMutex
	starts atomic.Int64
}

func newMoody(t *testing.T, name string) *moody {
	t.Helper()
	backend, err := local.New(local.Config{Agent: testenv.Agent(t)})
	must(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return &moody{Backend: backend, name: name}
}

func (m *moody) Info() sandboxes.Info {
	info := m.Backend.Info()
	info.Name = m.name
	return info
}

func (m *moody) fail(err error) { m.fault.Store(&err) }

func (m *moody) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	m.starts.Add(1)
	m.slow.RLock()
	defer m.slow.RUnlock()
	if fault := m.fault.Load(); fault != nil && *fault != nil {
		return nil, *fault
	}
	box, err := m.Backend.Start(ctx, spec)
	if err == nil && m.doomed.Load() {
		box = dying{box, m}
	}
	return box, err
}

// A dying sandbox takes its back end down with it, as soon as code is sent.
type dying struct {
	sandboxes.Sandbox
	backend *moody
}

func (d dying) Run(context.Context, sandboxes.Command) (sandboxes.Exit, error) {
	d.backend.fail(sandboxes.ErrUnavailable)
	return sandboxes.Exit{}, sandboxes.ErrLost
}

// A fleet is a server with the default policy and three back ends.
type fleet struct {
	*servertest.Server
	t                     *testing.T
	gvisor, docker, local *moody
}

func newFleet(t *testing.T, change func(*server.Options)) fleet {
	t.Parallel()
	f := fleet{t: t, gvisor: newMoody(t, "gvisor"), docker: newMoody(t, "docker"), local: newMoody(t, "local")}
	options := servertest.Options(t)
	options.Backends = []sandboxes.Backend{f.gvisor, f.docker, f.local}
	change(&options)
	f.Server = servertest.Start(t, options)
	t.Cleanup(func() {
		if f.local.starts.Load() > 0 {
			t.Error("work fell back to local")
		}
	})
	return f
}

func (f fleet) submit(code, backend string) string {
	f.t.Helper()
	request := &sluice.Request{Language: "bash", Code: code, Backend: backend, Timeout: durationpb.New(10 * time.Minute)}
	_, err := f.Client.Submit(f.t.Context(), request)
	must(f.t, err)
	return request.Id
}

// story returns an execution's final status and its attempts.
func (f fleet) story(id string) string {
	f.t.Helper()
	result, err := f.Client.Wait(f.t.Context(), id)
	must(f.t, err)
	return story(result)
}

func story(result *sluice.Result) string {
	told := result.Status.Name()
	for _, attempt := range result.Attempts {
		told += " " + attempt.Backend + ":" + attempt.Outcome
	}
	return told
}

func (f fleet) want(id, want string) {
	f.t.Helper()
	if got := f.story(id); got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
}

func (f fleet) awaitTrouble(backend, trouble string) {
	f.t.Helper()
	await(f.t, backend+" is "+trouble, func() bool {
		status, err := adminapi.New(f.Admin).GetStatus(f.t.Context(), &adminv1.Empty{})
		must(f.t, err)
		for _, worker := range status.Workers {
			for _, b := range worker.Backends {
				if b.Name == backend && b.Trouble == trouble {
					return true
				}
			}
		}
		return false
	})
}

func TestABrokenBackEndIsLeftAloneUntilItMends(t *testing.T) {
	f := newFleet(t, func(*server.Options) {})
	f.gvisor.fail(errors.New("the daemon at /run/private is gone"))
	for range 3 {
		f.want(f.submit("true", ""), "succeeded gvisor:unavailable docker:started")
	}
	await(t, "an execution passes it over", func() bool {
		before := f.gvisor.starts.Load()
		return f.story(f.submit("true", "")) == "succeeded gvisor:circuit-open docker:started" && f.gvisor.starts.Load() == before
	})
	result, err := f.Client.Wait(t.Context(), f.submit("true", "gvisor"))
	if must(t, err); story(result) != "error gvisor:unavailable" || strings.Contains(result.String(), "/run/private") {
		t.Errorf("a request that names it: %v", result)
	}
	f.docker.fail(sandboxes.ErrUnavailable)
	if got := f.story(f.submit("true", "")); !strings.HasPrefix(got, "error gvisor:") || !strings.HasSuffix(got, " docker:unavailable") {
		t.Errorf("with both broken: %s", got)
	}
	f.gvisor.fail(nil)
	f.docker.fail(nil)
	await(t, "work returns", func() bool {
		time.Sleep(250 * time.Millisecond)
		return f.story(f.submit("true", "")) == "succeeded gvisor:started"
	})
}

func TestABusyProviderIsLeftOrWaitedFor(t *testing.T) {
	f := newFleet(t, func(*server.Options) {})
	f.gvisor.fail(sandboxes.ErrFull)
	f.want(f.submit("true", ""), "succeeded gvisor:full docker:started")
	patient := f.submit("true", "gvisor")
	await(t, "it has been refused again", func() bool { return f.gvisor.starts.Load() >= 2 })
	f.gvisor.fail(nil)
	f.want(patient, "succeeded gvisor:started")

	f.awaitTrouble("gvisor", "")
	f.gvisor.fail(&sandboxes.RateLimitError{RetryAfter: time.Hour})
	before := f.gvisor.starts.Load()
	for range 3 {
		f.want(f.submit("true", ""), "succeeded gvisor:rate-limited docker:started")
	}
	if asked := f.gvisor.starts.Load() - before; asked != 1 {
		t.Errorf("a provider that asked for a pause was asked %d times", asked)
	}
}

func TestCodeThatMayHaveStartedMovesOnlyIfItsRequestAllowsRetries(t *testing.T) {
	f := newFleet(t, func(*server.Options) {})
	f.gvisor.doomed.Store(true)
	f.want(f.submit("true", ""), "interrupted gvisor:started")
	f.gvisor.fail(nil)
	request := &sluice.Request{Language: "bash", Code: "true", Retry: true}
	_, err := f.Client.Submit(t.Context(), request)
	must(t, err)
	f.want(request.Id, "succeeded gvisor:started gvisor:unavailable docker:started")
}

func TestWaitingForRoomEnds(t *testing.T) {
	f := newFleet(t, func(o *server.Options) { o.Config.Dispatch.WorkerWait = config.Duration(time.Second) })
	f.gvisor.fail(sandboxes.ErrFull)
	f.want(f.submit("true", "gvisor"), "error gvisor:full")
}

func TestWorkOverflowsWhileEverySlotIsTaken(t *testing.T) {
	f := newFleet(t, func(o *server.Options) { o.Config.Dispatch.Slots = 1 })
	occupy := func(backend string) (release func()) {
		id := f.submit("sleep 500", backend)
		await(t, backend+" runs it", func() bool {
			result, err := f.Client.Get(t.Context(), id)
			return err == nil && result.Status == sluicev1.Status_STATUS_RUNNING
		})
		f.awaitTrouble(backend, "full")
		return func() {
			_, err := f.Client.Cancel(t.Context(), id)
			must(t, err)
		}
	}
	freeGVisor := occupy("gvisor")
	f.want(f.submit("true", ""), "succeeded gvisor:full docker:started")

	freeDocker := occupy("docker")
	queued, named := f.submit("true", ""), f.submit("true", "gvisor")
	await(t, "both are queued", func() bool {
		status, err := adminapi.New(f.Admin).GetStatus(t.Context(), &adminv1.Empty{})
		must(t, err)
		return slices.ContainsFunc(status.Queues, func(q *adminv1.Queue) bool { return q.Step == "dispatch-gvisor" && q.Executions == 2 })
	})
	freeDocker()
	f.want(queued, "succeeded gvisor:full docker:started")
	freeGVisor()
	f.want(named, "succeeded gvisor:started")
	if starts := f.gvisor.starts.Load(); starts != 2 {
		t.Errorf("gvisor started %d sandboxes for two executions", starts)
	}
}

func TestWorkWhoseSandboxIsStartingDoesNotOverflow(t *testing.T) {
	f := newFleet(t, func(o *server.Options) { o.Config.Dispatch.Slots = 1 })
	f.gvisor.slow.Lock()
	id := f.submit("true", "")
	f.awaitTrouble("gvisor", "full")
	time.Sleep(5 * time.Second) // Queued work would have moved by now.
	f.gvisor.slow.Unlock()
	f.want(id, "succeeded gvisor:started")
}

func TestWorkLeavesABackEndWithNoWorker(t *testing.T) {
	f := newFleet(t, func(o *server.Options) { o.Backends = o.Backends[1:] })
	options := f.Join(broker.Dispatch)
	options.Backends, options.Config.Dispatch.Name = []sandboxes.Backend{f.gvisor}, "other"
	worker := servertest.Start(t, options)
	await(t, "work goes to the new worker", func() bool { return f.story(f.submit("true", "")) == "succeeded gvisor:started" })
	worker.Close()
	f.want(f.submit("true", ""), "succeeded gvisor:no-worker docker:started")
}

func TestABrokenWorkerLeavesWorkToAHealthyOne(t *testing.T) {
	f := newFleet(t, func(*server.Options) {})
	f.gvisor.fail(sandboxes.ErrUnavailable)
	options, healthy := f.Join(broker.Dispatch), newMoody(t, "gvisor")
	options.Backends, options.Config.Dispatch.Name = []sandboxes.Backend{healthy}, "other"
	servertest.Start(t, options)
	await(t, "the broken one has failed three times", func() bool {
		f.story(f.submit("true", "gvisor"))
		return f.gvisor.starts.Load() >= 3
	})
	before := f.gvisor.starts.Load()
	var failed atomic.Int64
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			if result, err := f.Client.Run(t.Context(), &sluice.Request{Language: "bash", Code: "true", Backend: "gvisor"}); err != nil || story(result) != "succeeded gvisor:started" {
				failed.Add(1)
			}
		})
	}
	all.Wait()
	// On a slow machine the circuit may let a probe through.
	if probes := f.gvisor.starts.Load() - before; failed.Load() != probes || probes > 2 {
		t.Errorf("%d of 8 failed, and the broken worker tried %d", failed.Load(), probes)
	}
}
