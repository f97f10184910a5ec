package contract

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const allStages = "admission,analysis,dispatch,dlp"

func TestAnIDRunsOnceInParallelAndAcrossACrash(t *testing.T) {
	t.Parallel()
	w := newWitness(t)
	s, ctx, policy := newSite(t, "local", w.settings()), within(t), w.policy(nil)
	server := s.embed(allStages, "--policy", policy)
	client := s.client()

	results := make([]*sluice.Result, 16)
	var group errgroup.Group
	for i := range results {
		group.Go(func() (err error) {
			results[i], err = client.Run(ctx, w.request("once"))
			return err
		})
	}
	w.await("once")
	w.release("once", "queued")
	check(t, group.Wait())
	first := expect(t, "succeeded")(results[0], nil)
	for _, result := range results {
		if !proto.Equal(result, first) {
			t.Fatalf("one id has two results:\n%v\n%v", first, result)
		}
	}
	server.end(syscall.SIGKILL)

	// What has been accepted is on disk, although no later stage has seen it.
	server = s.embed("admission", "--policy", policy)
	expect(t, "accepted")(s.client().Submit(ctx, w.request("queued")))
	server.end(syscall.SIGKILL)

	s.embed(allStages, "--policy", policy)
	client = s.client()
	if again := expect(t, "succeeded")(client.Run(ctx, w.request("once"))); !proto.Equal(again, first) {
		t.Errorf("the result changed across a restart:\n%v\n%v", first, again)
	}
	if other := expect(t, "invalid")(client.Run(ctx, python("once", "print(1)"))); other.Reasons[0].Rule != "id" {
		t.Errorf("another request with the same id: %v", other.Reasons)
	}
	expect(t, "succeeded")(client.Wait(ctx, "queued"))
	w.wantStarts(map[string]int{"once": 1, "queued": 1})
}

// endings counts the final entries that the journal stores, by id.
func endings(t *testing.T, conn *nats.Conn) func() map[string]int {
	sub, err := conn.SubscribeSync(pipeline.SeenSubject(pipeline.StepDone, "*", "*"))
	check(t, err)
	check(t, conn.Flush())
	return func() map[string]int {
		check(t, conn.Flush())
		counts := map[string]int{}
		for pending, _, _ := sub.Pending(); pending > 0; pending-- {
			msg, err := sub.NextMsg(patience)
			check(t, err)
			counts[msg.Subject[strings.LastIndex(msg.Subject, ".")+1:]]++
		}
		return counts
	}
}

func TestAKilledWorkerInterruptsItsRunsAndRetriesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	w := newWitness(t)
	s, ctx := newSite(t, "local", "  lease: 5s\n"+w.settings()), within(t)
	s.embed("admission,analysis,dlp", "--policy", w.policy(nil))
	worker := s.join("dispatch")
	client := s.client()
	ended := endings(t, s.connect(broker.Admission))

	retried := w.request("retried")
	retried.Retry = true
	for _, request := range []*sluice.Request{w.request("lost"), retried} {
		expect(t, "accepted")(client.Submit(ctx, request))
		w.await(request.Id)
		eventually(t, "the first line", func() bool { return expect(t, "running")(client.Get(ctx, request.Id)).Stdout == "before\n" })
	}
	worker.end(syscall.SIGKILL)
	w.release("lost", "retried")
	successors := []*process{s.join("dispatch"), s.join("dispatch")}

	if lost := expect(t, "interrupted")(client.Wait(ctx, "lost")); lost.Stdout != "before\n" || len(lost.Reasons) != 1 {
		t.Errorf("an interrupted run keeps its output and has one reason: %v", lost)
	}
	if again := expect(t, "interrupted")(client.Run(ctx, w.request("lost"))); !again.Truncated || len(again.Warnings) != 1 {
		t.Errorf("the result does not say that the last of its output may be missing: %v", again)
	}
	output := map[uint32]string{}
	result := expect(t, "succeeded")(client.Follow(ctx, "retried", func(event *sluice.Event) error {
		output[event.Attempt] += string(event.Data)
		return nil
	}))
	if output[1] != "before\n" || output[2] != "before\nafter\n" || result.Stdout != output[2] {
		t.Errorf("output by attempt is %v, and the result has %q", output, result.Stdout)
	}
	for _, successor := range successors {
		successor.end(syscall.SIGTERM)
	}
	w.wantStarts(map[string]int{"lost": 1, "retried": 2})
	if got := ended(); got["lost"] != 1 || got["retried"] != 1 {
		t.Errorf("final results stored: %v", got)
	}
}

func TestSIGTERMFinishesTheRunsInHand(t *testing.T) {
	t.Parallel()
	w := newWitness(t)
	s, ctx := newSite(t, "local", "  drain: 3m\n"+w.settings()), within(t)
	server := s.embed(allStages, "--policy", w.policy(nil))
	client := s.client()
	var result *sluice.Result
	var group errgroup.Group
	group.Go(func() (err error) {
		result, err = client.Run(ctx, w.request("draining"))
		return err
	})
	var streamed string
	group.Go(func() error {
		_, err := client.Stream(ctx, w.request("streaming"), func(event *sluice.Event) error {
			streamed += string(event.Data)
			return nil
		})
		return err
	})
	w.await("draining")
	w.await("streaming")
	check(t, server.cmd.Process.Signal(syscall.SIGTERM))
	server.logged("draining")
	testenv.Await(t, time.Minute, "new work is refused", func() bool {
		_, err := client.List(ctx, new(sluicev1.ListRequest))
		return err != nil
	})
	expect(t, "running")(client.Get(ctx, "draining"))
	w.release("draining", "streaming")
	if err := group.Wait(); expect(t, "succeeded")(result, err).Stdout != "before\nafter\n" || streamed != result.Stdout {
		t.Errorf("the output is %q, and the stream's %q", result.Stdout, streamed)
	}
	if code := server.wait(); code != 0 {
		t.Errorf("the server exited with %d", code)
	}
}

// oneSlot starts a server whose worker runs one execution at a time, for two tenants.
func oneSlot(t *testing.T, w *witness) (acme, globex *sluice.Client) {
	s := newSite(t, "local", "  slots: 1\n"+w.settings()+
		"tenants:\n  acme: {users: [{name: ada, password_env: PASSWORD}]}\n  globex: {users: [{name: gus, password_env: PASSWORD}]}\n")
	s.env = []string{"PASSWORD=" + password}
	s.embed(allStages, "--policy", w.policy(softLimits))
	return sluice.New(logIn(t, s.url, "ada").Conn, "acme"), sluice.New(logIn(t, s.url, "gus").Conn, "globex")
}

// enqueue returns once a request waits for dispatch.
func enqueue(t *testing.T, client *sluice.Client, request *sluice.Request) {
	t.Helper()
	ctx := within(t)
	expect(t, "accepted")(client.Submit(ctx, request))
	eventually(t, request.Id+" to be analysed", func() bool {
		return len(expect(t, "accepted")(client.Get(ctx, request.Id)).Analyzers) > 0
	})
}

func TestCancelWhenQueuedAndWhenRunning(t *testing.T) {
	t.Parallel()
	w, ctx := newWitness(t), within(t)
	client, _ := oneSlot(t, w)
	expect(t, "accepted")(client.Submit(ctx, w.request("running")))
	w.await("running")
	enqueue(t, client, w.request("queued"))
	w.release("queued", "last")

	expect(t, "canceled")(client.Cancel(ctx, "queued"))
	_, err := client.Cancel(ctx, "running")
	check(t, err)
	if result := expect(t, "canceled")(client.Wait(ctx, "running")); strings.Contains(result.Stdout, "after") {
		t.Errorf("the program went on: %q", result.Stdout)
	}
	// The queue is in order, so the canceled request has had its turn by the end of this one.
	expect(t, "succeeded")(client.Run(ctx, w.request("last")))
	expect(t, "succeeded")(client.Cancel(ctx, "last"))
	expect(t, "not_found")(client.Cancel(ctx, "unknown"))
	expect(t, "canceled")(client.Run(ctx, w.request("queued")))
	w.wantStarts(map[string]int{"running": 1, "queued": 0})
}

func TestOneTenantsBacklogDoesNotStarveAnother(t *testing.T) {
	t.Parallel()
	w, ctx := newWitness(t), within(t)
	acme, globex := oneSlot(t, w)
	expect(t, "accepted")(acme.Submit(ctx, w.request("first")))
	w.await("first")
	const backlog = 10
	for i := range backlog {
		id := fmt.Sprint("backlog-", i)
		enqueue(t, acme, w.request(id))
		w.release(id)
	}
	enqueue(t, globex, w.request("latecomer"))
	w.release("latecomer", "first")
	expect(t, "succeeded")(globex.Wait(ctx, "latecomer"))
	if order := w.order(); slices.Index(order, "latecomer") > backlog/2 {
		t.Errorf("the other tenant waited for the backlog: %v", order)
	}
	page, err := globex.List(ctx, new(sluicev1.ListRequest))
	if err != nil || len(page.Results) != 1 {
		t.Errorf("globex lists %v, %v", page, err)
	}
}
