package figures

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/sandboxes"
)

// idler is a back end, and its every sandbox. It runs nothing, and prints a
// line after so long.
type idler time.Duration

func (idler) Info() sandboxes.Info {
	return sandboxes.Info{Name: "local", Isolation: "namespaces", Runtime: "none"}
}
func (i idler) Start(context.Context, sandboxes.Spec) (sandboxes.Sandbox, error) { return i, nil }
func (idler) Sweep(context.Context) error                                        { return nil }
func (idler) Close() error                                                       { return nil }
func (idler) WriteFile(context.Context, string, fs.FileMode, io.Reader) error    { return nil }
func (idler) Collect(context.Context, []string, func(sandboxes.File, io.Reader) error) error {
	return nil
}

func (i idler) Run(_ context.Context, cmd sandboxes.Command) (sandboxes.Exit, error) {
	time.Sleep(time.Duration(i))
	_, err := io.WriteString(cmd.Stdout, "done\n")
	return sandboxes.Exit{}, err
}

func idleOptions(b *testing.B, backend idler) server.Options {
	options := servertest.Options(b)
	options.Backends = []sandboxes.Backend{backend}
	options.Log = slog.New(slog.NewTextHandler(b.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	return options
}

func sender(conn *nats.Conn, operation string) func(int) error {
	return func(int) error {
		code, _ := program()
		_, err := send(conn, operation, `{"language":"python","code":%q}`, code)
		return err
	}
}

// stored counts the messages that all streams have taken, each a synced write, and their bytes.
func stored(b *testing.B, js jetstream.JetStream) (messages, bytes uint64) {
	streams := js.ListStreams(b.Context())
	for info := range streams.Info() {
		messages, bytes = messages+info.State.LastSeq, bytes+info.State.Bytes
	}
	must(b, streams.Err())
	return messages, bytes
}

// BenchmarkFigurePipeline runs all four stages over a back end that does nothing.
// The peer makes as many writes of the same size to a stream of the same server.
func BenchmarkFigurePipeline(b *testing.B) {
	const runs, atOnce = 3000, 32
	options := idleOptions(b, 0)
	options.Config.Dispatch.Slots = atOnce
	server, s := servertest.Start(b, options), samples{}
	owner, err := server.Embedded().Connect(broker.Owner)
	must(b, err)
	defer owner.Close()
	js, err := jetstream.New(owner)
	must(b, err)
	_, err = js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "BARE", Subjects: []string{"bare"}})
	must(b, err)
	rate(b, 200, atOnce, sender(server.Conn, "run"))

	for range 3 {
		messages, bytes := stored(b, js)
		s["sluice"] = append(s["sluice"], rate(b, runs, atOnce, sender(server.Conn, "run")))
		time.Sleep(time.Second) // The last page of the audit log is written.
		messagesAfter, bytesAfter := stored(b, js)
		writes := messagesAfter - messages
		s["writes"] = append(s["writes"], float64(writes)/runs)
		s["bytes"] = append(s["bytes"], float64(bytesAfter-bytes)/runs)
		payload := make([]byte, (bytesAfter-bytes)/writes)
		s["bare"] = append(s["bare"], runs/float64(writes)*rate(b, int(writes), atOnce, func(int) error {
			_, err := js.Publish(b.Context(), "bare", payload)
			return err
		}))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(s.quantile("writes", 0.5), "writes/run")
	b.ReportMetric(s.quantile("bytes", 0.5), "stored-B/run")
	b.ReportMetric(s.quantile("sluice", 0.5), "sluice-runs/s")
	b.ReportMetric(s.quantile("bare", 0.5), "bare-runs/s")
	b.ReportMetric(s.quantile("sluice", 0.5)/s.quantile("bare", 0.5), "ratio")
}

// BenchmarkFigureSecondReplica makes dispatch the bottleneck, with four slots and
// runs of 100 ms, and then adds a second worker.
func BenchmarkFigureSecondReplica(b *testing.B) {
	options := idleOptions(b, idler(100*time.Millisecond))
	options.Config.Dispatch.Slots = 4
	server := servertest.Start(b, options)
	rate(b, 16, 16, sender(server.Conn, "run"))
	one := rate(b, 300, 32, sender(server.Conn, "run"))
	servertest.Start(b, server.Join(broker.Dispatch))
	two := rate(b, 600, 32, sender(server.Conn, "run"))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one, "one-runs/s")
	b.ReportMetric(two, "two-runs/s")
	b.ReportMetric(two/one, "ratio")
}

// residentMB returns a process's resident memory, and the part of it that no file backs.
func residentMB(b *testing.B, pid int) (all, anonymous float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(b, err)
	field := func(name string) float64 {
		var kB float64
		_, rest, _ := strings.Cut(string(status), name+":")
		_, err := fmt.Sscan(rest, &kB)
		must(b, err)
		return kB * 1024 / 1e6
	}
	return field("VmRSS"), field("RssAnon")
}

// BenchmarkFigureIdleMemory weighs a server that has no pool, ten seconds after it starts.
func BenchmarkFigureIdleMemory(b *testing.B) {
	server := start(b, "dispatch: {pool: {max: 0}}")
	time.Sleep(10 * time.Second)
	all, anonymous := residentMB(b, server.pid)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(all, "resident-MB")
	b.ReportMetric(anonymous, "anonymous-MB")
}

// growth sends 100,000 executions through a server, then a backlog of 10,000. Its
// dispatch stage is in this process, with a back end that does nothing.
func growth(b *testing.B, configuration string) {
	const runs, backlog, atOnce = 100_000, 10_000, 32
	server := start(b, configuration, "--stages", "admission,analysis,dlp")
	options := idleOptions(b, 0)
	options.Stages = []string{broker.Dispatch}
	options.Listen = ""
	options.Remote = broker.Remote{URL: server.conn.ConnectedUrl(), DataDir: server.data}
	options.Config.Dispatch.Slots = atOnce
	worker := servertest.Start(b, options)
	run := sender(server.conn, "run")
	measure := func(when string) {
		time.Sleep(10 * time.Second)
		all, _ := residentMB(b, server.pid)
		s := samples{}
		for i := range 501 {
			s.time(when, func() { must(b, run(i)) })
		}
		b.ReportMetric(s.quantile(when, 0.5), when+"-ms")
		b.ReportMetric(all, when+"-MB")
	}
	b.ReportMetric(0, "ns/op")
	rate(b, 1000, atOnce, run)
	measure("first")
	b.ReportMetric(rate(b, runs/2, atOnce, run), "first-half-runs/s")
	measure("half")
	b.ReportMetric(rate(b, runs/2, atOnce, run), "second-half-runs/s")
	measure("full")

	worker.Close()
	rate(b, backlog, atOnce, sender(server.conn, "submit"))
	all, _ := residentMB(b, server.pid)
	b.ReportMetric(all, "backlog-MB")
	servertest.Start(b, options)
	must(b, run(0)) // The queue is in order, so this one ends last.
	measure("last")
}

func BenchmarkFigureGrowthKept(b *testing.B) { growth(b, "") }

func BenchmarkFigureGrowthExpired(b *testing.B) {
	growth(b, "retention: {requests: 30s, output: 30s, audit: 30s}")
}
