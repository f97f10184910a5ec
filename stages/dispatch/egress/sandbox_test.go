package egress_test

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/gvisor"
	"github.com/sluice-run/sluice/sandboxes/local"
)

// eachBackend runs the tests that depend on the kind of sandbox. The rest use local.
func eachBackend(t *testing.T, test func(t *testing.T, backend string)) {
	for _, backend := range []string{"local", "gvisor"} {
		t.Run(backend, func(t *testing.T) {
			if backend != "local" && testing.Short() {
				t.Skip("slow")
			}
			test(t, backend)
		})
	}
}

func (w *world) start(name string, egress func(net.Conn)) sandboxes.Sandbox {
	w.Helper()
	var backend sandboxes.Backend
	var err error
	if name == "gvisor" {
		backend, err = gvisor.New(gvisor.Config{Agent: testenv.Agent(w), Runsc: testenv.Tool(w, "runsc")})
	} else {
		backend, err = local.New(local.Config{Agent: testenv.Agent(w)})
	}
	w.must(err)
	w.Cleanup(func() { backend.Close() })
	box, err := backend.Start(context.Background(), sandboxes.Spec{
		Egress: egress, Root: w.root,
		Limits: sandboxes.Limits{MemoryMB: 1536, CPUs: 2, Processes: 256, DiskMB: 1024, AllowSoft: true},
	})
	w.must(err)
	return box
}

// in gives the run a sandbox, set up as dispatch would.
func (r *run) in(backend string) *run {
	r.Helper()
	r.box = r.start(backend, r.session.Serve)
	for _, file := range r.session.Files() {
		r.must(r.box.WriteFile(context.Background(), file.Path, 0o644, bytes.NewReader(file.Content)))
	}
	return r
}

func (r *run) sandbox() sandboxes.Sandbox {
	if r.box == nil {
		r.in("local")
	}
	return r.box
}

func (r *run) script(script string, wantSuccess bool) string {
	r.Helper()
	var out bytes.Buffer
	exit, err := r.sandbox().Run(context.Background(), sandboxes.Command{
		Args: []string{"bash", "-ec", "exec 2>&1; " + script}, Env: r.session.Env(), Stdout: &out, Timeout: 5 * time.Minute,
	})
	if err != nil || exit.TimedOut || (exit.Code == 0) != wantSuccess {
		r.Fatalf("%s\nended with %+v, %v:\n%.4000s", script, exit, err, &out)
	}
	return out.String()
}

// sh runs a script that must succeed in the sandbox, and returns its output.
func (r *run) sh(script string) string {
	r.Helper()
	return r.script(script, true)
}

// fails runs a script that must fail in the sandbox, and returns its output.
func (r *run) fails(script string) string {
	r.Helper()
	return r.script(script, false)
}
