package contract

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/policies"
	"github.com/sluice-run/sluice/proto/wire"
)

var longTimeout = durationpb.New(2 * patience)

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// expect returns a check that a call of the client gave a status.
func expect(t *testing.T, status string) func(*sluice.Result, error) *sluice.Result {
	return func(result *sluice.Result, err error) *sluice.Result {
		t.Helper()
		if err != nil || result.Status.Name() != status {
			t.Fatalf("want %s, got %.2000v, %v", status, result, err)
		}
		return result
	}
}

func python(id, code string) *sluice.Request {
	return &sluice.Request{Id: id, Language: "python", Code: code}
}

// A reply is read with encoding/json, as a client with no Sluice library reads it.
type reply struct {
	ID, Status, Stdout, Backend, Caller, Object string
	Truncated                                   bool
	Reasons                                     []struct{ Stage, Rule, Message string }
	Redactions                                  []struct{ Class string }
	Results                                     []reply
}

func ask(t *testing.T, conn *nats.Conn, subject, body string) (r reply) {
	t.Helper()
	msg, err := conn.RequestWithContext(within(t), subject, []byte(body))
	check(t, err)
	check(t, json.Unmarshal(msg.Data, &r))
	return r
}

func subject(operation string) string { return wire.Subject("default", operation) }

// A witness is a web server that programs call as they start. It counts starts
// without asking Sluice, and holds each program until the test lets it go on.
type witness struct {
	t     *testing.T
	host  string
	mu    sync.Mutex
	calls []string
	gates map[string]chan struct{}
}

func newWitness(t *testing.T) *witness {
	w := &witness{t: t, gates: map[string]chan struct{}{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		id := path.Base(r.URL.Path)
		w.mu.Lock()
		w.calls = append(w.calls, id)
		w.mu.Unlock()
		select {
		case <-w.gate(id):
		case <-r.Context().Done():
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	w.host = server.Listener.Addr().String()
	return w
}

// settings lets the gateway dial the witness.
func (w *witness) settings() string { return fmt.Sprintf("egress: {private_hosts: [%q]}\n", w.host) }

// policy returns a folder with the default policy, the witness as an allowed host, and more files.
func (w *witness) policy(files map[string]string) string {
	all := map[string]string{
		"data.yaml": strings.Replace(string(policies.Default()["data.yaml"]), " hosts: []", fmt.Sprintf(" hosts: [%q]", w.host), 1),
	}
	for name, text := range files {
		all[name] = text
	}
	return servertest.Policy(w.t, all)
}

// request prints "before", calls the witness, and prints "after".
func (w *witness) request(id string) *sluice.Request {
	r := python(id, fmt.Sprintf(`import socket
print("before", flush=True)
proxy = socket.create_connection(("127.0.0.1", 3128))
proxy.sendall(b"GET http://%s/%s HTTP/1.1\r\nHost: %[1]s\r\n\r\n")
assert proxy.makefile("rb").readline().split()[1] == b"200"
print("after")
`, w.host, id))
	r.Network = []string{w.host}
	r.Timeout = longTimeout
	return r
}

func (w *witness) gate(id string) chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.gates[id] == nil {
		w.gates[id] = make(chan struct{})
	}
	return w.gates[id]
}

func (w *witness) release(ids ...string) {
	for _, id := range ids {
		close(w.gate(id))
	}
}

func (w *witness) order() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.calls)
}

func (w *witness) starts(id string) int {
	return len(slices.DeleteFunc(w.order(), func(other string) bool { return other != id }))
}

func (w *witness) await(id string) {
	w.t.Helper()
	eventually(w.t, id+" to start", func() bool { return w.starts(id) > 0 })
}

func (w *witness) wantStarts(want map[string]int) {
	w.t.Helper()
	for id, count := range want {
		if got := w.starts(id); got != count {
			w.t.Errorf("the code of %s started %d times, want %d", id, got, count)
		}
	}
}
