package flows_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/policies"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// emit is Python that defines `token` in a way that keeps it out of the request.
var emit = "token = '" + token[:9] + "' '" + token[9:] + "'\n"

// blockOnRequest lets one server stand for a policy that masks secrets and one that blocks them.
const blockOnRequest = `package sluice.release

block if {
	input.request.user == "strict"
	input.category == "secret"
}
`

// policy writes the default bundle with one more file, and with pairs of old and new text in its data.
func policy(t *testing.T, rego string, edits ...string) string {
	t.Helper()
	data := string(policies.Default()["data.yaml"])
	for pair := range slices.Chunk(edits, 2) {
		if !strings.Contains(data, pair[0]) {
			t.Fatalf("data.yaml does not hold %q", pair[0])
		}
		data = strings.Replace(data, pair[0], pair[1], 1)
	}
	return servertest.Policy(t, map[string]string{"data.yaml": data, "test.rego": rego})
}

// configure reads the access settings of a configuration into options.
func configure(t *testing.T, options *server.Options, yaml string) {
	t.Helper()
	settings, err := config.Load(file(t, yaml))
	must(t, err)
	options.Config.Access = settings.Access
}

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func python(code string) *sluice.Request { return &sluice.Request{Language: "python", Code: code} }

func bash(code string) *sluice.Request { return &sluice.Request{Language: "bash", Code: code} }

// An outcome is a final result, with the exact bytes of the stdout events.
type outcome struct {
	*sluice.Result
	t      *testing.T
	events string
}

// run fails the test unless the request ends with the status. It calls live with the output so far.
func run(t *testing.T, s *servertest.Server, request *sluice.Request, status string, live ...func(string)) outcome {
	t.Helper()
	var events strings.Builder
	result, err := s.Client.Stream(t.Context(), request, func(event *sluice.Event) error {
		if event.Stream == "stdout" {
			events.Write(event.Data)
			for _, notice := range live {
				notice(events.String())
			}
		}
		return nil
	})
	must(t, err)
	o := outcome{result, t, events.String()}
	if result.Status.Name() != status {
		t.Fatalf("want %s, got %.3000s", status, o.json())
	}
	return o
}

func (o outcome) json() string {
	text, err := wire.JSON.Marshal(o.Result)
	must(o.t, err)
	return string(text)
}

func (o outcome) wantOutput(want string) {
	o.t.Helper()
	if o.Stdout != want || o.events != want {
		o.t.Errorf("want the output %q, got %q in the result and %q in events; stderr: %s", want, o.Stdout, o.events, o.Stderr)
	}
}

func (o outcome) wantReason(stage, words string) {
	o.t.Helper()
	if !slices.ContainsFunc(o.Reasons, func(r *sluicev1.Reason) bool { return r.Stage == stage && strings.Contains(r.Message, words) }) {
		o.t.Errorf("want a reason from %s with %q, got %v; stderr: %s", stage, words, o.Reasons, o.Stderr)
	}
}

func (o outcome) wantRedaction(class, place string) {
	o.t.Helper()
	if !slices.ContainsFunc(o.Redactions, func(d *sluicev1.Detection) bool { return d.Class == class && d.Place == place }) {
		o.t.Errorf("want a redaction of %s in %s, got %v", class, place, o.Redactions)
	}
}

// A tap keeps every message that the stages send or are sent.
type tap struct {
	conn *nats.Conn
	sub  *nats.Subscription
	mu   sync.Mutex
	seen []byte
}

func listen(t *testing.T, s *servertest.Server) *tap {
	t.Helper()
	conn, err := s.Embedded().Connect(broker.Owner)
	must(t, err)
	t.Cleanup(conn.Close)
	tap := &tap{conn: conn}
	tap.sub, err = conn.Subscribe(">", func(msg *nats.Msg) {
		tap.mu.Lock()
		defer tap.mu.Unlock()
		tap.seen = append(append(tap.seen, msg.Subject...), msg.Data...)
	})
	must(t, err)
	must(t, conn.Flush())
	return tap
}

// messages returns all that has been sent so far.
func (tap *tap) messages(t *testing.T) string {
	t.Helper()
	must(t, tap.conn.Flush())
	delivered := make(chan struct{})
	must(t, tap.conn.Barrier(func() { close(delivered) }))
	<-delivered
	tap.mu.Lock()
	defer tap.mu.Unlock()
	return string(tap.seen)
}

// stored returns all that is in the server's data folder.
func stored(t *testing.T, s *servertest.Server) string {
	t.Helper()
	var all bytes.Buffer
	must(t, filepath.WalkDir(s.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // A folder, or a file that the server has just removed.
		all.Write(content)
		return nil
	}))
	return all.String()
}

// audited returns the audit log, as an auditor exports it.
func audited(t *testing.T, s *servertest.Server) string {
	t.Helper()
	log, err := command(t, "audit", "export", "--server", s.URL(), "--data", s.DataDir).Output()
	must(t, err)
	return string(log)
}

// wantHidden checks that a text has the sign of the run, so that it is the right text, and none of the secrets.
func wantHidden(t *testing.T, what, text, sign string, secrets ...string) {
	t.Helper()
	if !strings.Contains(text, sign) {
		t.Errorf("%q is not in %s", sign, what)
	}
	for _, secret := range secrets {
		if i := strings.Index(strings.ToLower(text), strings.ToLower(secret)); i >= 0 {
			t.Errorf("%q is in %s", secret, what)
		}
	}
}
