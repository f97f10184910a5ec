package flows_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func addPolicy(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
}

// images lists the saved sandboxes in the server's store.
func images(t *testing.T, s *servertest.Server) []string {
	t.Helper()
	conn, err := s.Embedded().Connect(broker.Owner)
	must(t, err)
	defer conn.Close()
	st, err := store.Open(t.Context(), conn)
	must(t, err)
	defer st.Close()
	names, err := st.Images.Names(t.Context())
	must(t, err)
	return names["default"]
}

func TestGVisorKeepsMemoryThroughPausesAndForks(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.Config.Dispatch.Backends = []string{"gvisor", "local"}
	options.Config.Dispatch.Runsc = testenv.Tool(t, "runsc")
	s := servertest.Start(t, options)
	k := newTalk(t, s)
	first := python("x = 6\nopen('kept', 'w').close()")
	first.Snapshot = "six"
	k.run(first, "succeeded")
	s.Close() // A worker that stops pauses its sessions.
	s = servertest.Start(t, options)
	k.s = s
	k.becomes("paused")
	if os.Geteuid() != 0 { // Only root can save memory.
		if o := k.prints(bash(list), "kept\n"); !o.StateLost {
			t.Errorf("got %s", o.json())
		}
		return
	}
	fork, resumed := newTalk(t, s), python("x += 1\nprint(x)")
	resumed.Resume = "six"
	for _, o := range []outcome{fork.prints(resumed, "7\n"), k.prints(python("print(x)"), "6\n")} {
		if o.StateLost || o.Backend != "gvisor" {
			t.Errorf("got %s", o.json())
		}
	}
	elsewhere := bash(list)
	elsewhere.Resume, elsewhere.Backend = "six", "local"
	if o := newTalk(t, s).prints(elsewhere, "kept\n"); !o.StateLost {
		t.Errorf("on another back end only the files can come along: %s", o.json())
	}
}
