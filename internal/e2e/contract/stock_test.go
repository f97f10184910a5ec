package contract

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestOnAStockNATSServer(t *testing.T) {
	t.Parallel()
	stock, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true,
	})
	check(t, err)
	stock.Start()
	t.Cleanup(func() { stock.Shutdown(); stock.WaitForShutdown() })
	if !stock.ReadyForConnections(patience) {
		t.Fatal("NATS did not start")
	}
	w := newWitness(t)
	s := newSite(t, "local", w.settings())
	s.url = stock.ClientURL()
	worker := s.join(allStages, "--policy", w.policy(softLimits))
	worker.logged("has no accounts")
	conn := s.connect("client")
	client := sluice.New(conn, "default")
	if conn.MaxPayload() != 1<<20 {
		t.Fatalf("max_payload is %d", conn.MaxPayload())
	}

	t.Run("a result is cut to fit, and its events are whole", func(t *testing.T) {
		// In JSON each of these bytes takes six.
		r := ask(t, conn, subject("run"),
			`{"id":"wide","language":"python","timeout":"3m","code":"import sys\nfor s in sys.stdout, sys.stderr: s.write('\\1' * 600000)"}`)
		if r.Status != "succeeded" || !r.Truncated || len(r.Stdout) < 32<<10 {
			t.Fatalf("%s, truncated %v, %d bytes, %v", r.Status, r.Truncated, len(r.Stdout), r.Reasons)
		}
		total := 0
		expect(t, "succeeded")(client.Follow(within(t), "wide", func(event *sluice.Event) error {
			total += bytes.Count(event.Data, []byte{1})
			return nil
		}))
		if total != 1_200_000 {
			t.Errorf("the events hold %d bytes", total)
		}
		if r := ask(t, conn, subject("replay"), `{"id":"wide"}`); r.Status != "" {
			t.Errorf("replay as JSON: %+v", r)
		}
	})
	t.Run("large files go as objects", func(t *testing.T) { testObjects(t, client) })
	t.Run("a request near or past max_payload says so", func(t *testing.T) {
		request := &sluice.Request{Command: []string{"true"}, Stdin: strings.Repeat("a", 1<<20-120)}
		if reasons := expect(t, "invalid")(client.Run(within(t), request)).Reasons; !strings.Contains(reasons[0].Message, "max_payload") {
			t.Error(reasons)
		}
		request.Stdin += request.Stdin
		if _, err := client.Run(within(t), request); !errors.Is(err, nats.ErrMaxPayload) {
			t.Error(err)
		}
	})
	t.Run("the largest request that is accepted runs", func(t *testing.T) {
		for size := 1<<20 - 200; ; size -= 50 {
			request := &sluice.Request{Command: []string{"true"}, Stdin: strings.Repeat("a", size)}
			if result, err := client.Run(within(t), request); err != nil || result.Status != sluicev1.Status_STATUS_INVALID {
				expect(t, "succeeded")(result, err)
				return
			}
		}
	})
	t.Run("nothing runs until its claim is written", func(t *testing.T) {
		ctx := within(t)
		js, err := jetstream.New(conn)
		check(t, err)
		journal, err := js.Stream(ctx, pipeline.JournalStream)
		check(t, err)
		whole := journal.CachedInfo().Config
		broken := whole
		broken.Subjects = []string{pipeline.NoteSubject("*")}
		for _, step := range []string{pipeline.StepAdmission, pipeline.StepAnalysis, pipeline.DispatchStep("local"), pipeline.StepDone} {
			broken.Subjects = append(broken.Subjects, pipeline.EntrySubject(step, "*", "*"))
		}
		_, err = js.UpdateStream(ctx, broken)
		check(t, err)
		w.release("unclaimed")
		expect(t, "accepted")(client.Submit(ctx, w.request("unclaimed")))
		worker.logged("writing to the journal")
		w.wantStarts(map[string]int{"unclaimed": 0})

		_, err = js.UpdateStream(ctx, whole)
		check(t, err)
		expect(t, "succeeded")(client.Wait(ctx, "unclaimed"))
		w.wantStarts(map[string]int{"unclaimed": 1})
	})
}

// softLimits lets a server that is not in development mode run on a host that delegates no cgroup.
var softLimits = map[string]string{"soft.rego": "package sluice.admission\n\naccept_soft_limits := true\n"}
