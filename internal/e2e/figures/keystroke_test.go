package figures

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// keystrokes types into Bash on a terminal, and times each key until its echo has come back as an event. It does so in
// a session that is otherwise at rest, and then beside a command that keeps a CPU busy and prints.
func keystrokes(b *testing.B, backend string) {
	const line, lines = ": git commit -m 'Fix the parser' src/main.py", 5
	conn, s := serve(b, "dispatch: {backends: ["+backend+"]}"), samples{}
	client := sluice.New(conn, "default")
	events := make(chan *nats.Msg, 1000)
	_, err := conn.ChanSubscribe(wire.EventSubject("default", "shell"), events)
	must(b, err)
	await := func(want string) {
		for shown := ""; !strings.HasSuffix(shown, want); {
			select {
			case msg := <-events:
				event := new(sluice.Event)
				must(b, wire.JSON.UnmarshalReply(msg.Data, event))
				shown += string(event.Data)
			case <-time.After(time.Minute):
				b.Fatalf("waiting for %q, got %q", want, shown)
			}
		}
	}
	press := func(key, echo string) {
		must(b, client.Input(b.Context(), "shell", []byte(key)))
		await(echo)
	}
	typeLines := func(name string, count int) {
		for range count {
			for _, key := range line {
				time.Sleep(30 * time.Millisecond)
				s.time(name, func() { press(string(key), string(key)) })
			}
			press("\r", "$ ")
		}
	}
	_, err = client.Submit(b.Context(), &sluice.Request{
		Id: "shell", Session: "s", Concurrent: true, Terminal: new(sluicev1.Terminal),
		Command: []string{"bash", "--norc"}, Env: map[string]string{"PS1": "$ "},
	})
	must(b, err)
	await("$ ")
	typeLines("unmeasured", 1)
	typeLines("alone", lines)

	_, err = client.Submit(b.Context(), &sluice.Request{
		Id: "busy", Session: "s", Concurrent: true, Command: []string{"python3", "-uc", "while True: print('sum', sum(range(3_000_000)))"},
	})
	must(b, err)
	must(b, client.Signal(b.Context(), "busy", "SIGCONT")) // This returns once it is running.
	typeLines("beside", lines)

	b.ReportMetric(0, "ns/op")
	for _, name := range []string{"alone", "beside"} {
		b.ReportMetric(s.quantile(name, 0.5), name+"-ms")
		b.ReportMetric(s.quantile(name, 0.99), name+"-p99-ms")
		b.ReportMetric(s.quantile(name, 0.05), "~"+name+"-p5-ms")
	}
	b.ReportMetric(s.quantile("beside", 0.5)/s.quantile("alone", 0.5), "ratio")
}

func BenchmarkFigureKeystroke(b *testing.B) { keystrokes(b, "gvisor") }
