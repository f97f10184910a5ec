package flows_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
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

func TestSnapshotsExpireAndAWorkerHasLimitedRoom(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.Config.Retention.Snapshots, options.Config.Sessions.PerWorker = config.Duration(4*time.Second), 1
	s := servertest.Start(t, options)
	k := newTalk(t, s)
	k.run(&sluice.Request{Snapshot: "brief"}, "succeeded")
	if refused := newTalk(t, s).run(bash("true"), "denied"); refused.Reasons[0].Rule != "no-room" || refused.RetryAfter == nil {
		t.Errorf("got %s", refused.json())
	}
	soon(t, "the snapshot and its image are gone", func() bool {
		left, err := s.Client.Snapshots(t.Context(), "")
		return err == nil && len(left) == 0 && len(images(t, s)) == 0
	})
	k.close()
	soon(t, "there is room again", func() bool {
		result, err := s.Client.Run(t.Context(), &sluice.Request{Session: newTalk(t, s).name})
		return err == nil && result.Status.Name() == "succeeded"
	})
}

func TestGVisorKeepsMemoryThroughPausesAndForks(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.PolicyDir = policy(t, byLabel)
	options.Config.Dispatch.Backends, options.Config.Dispatch.Runsc = []string{"gvisor", "local"}, testenv.Tool(t, "runsc")
	s := servertest.Start(t, options)
	k := newTalk(t, s)
	first := labelled(python("x = 6\nopen('kept', 'w').close()"), "bound", "idle_seconds", "value", "1")
	first.Snapshot = "six"
	k.run(first, "succeeded")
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
