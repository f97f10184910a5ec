package providertest

import (
	"bytes"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

var full = flag.Bool("full", false, "run every case of the conformance suite on each stand-in")

// An Opener returns a back end with these settings, to which it adds its own.
type Opener func(hosted.Config) (sandboxes.Backend, error)

// A Subject is a back end with its stand-in, which nothing else may be using.
type Subject struct {
	Fleet *standin.Fleet
	Open  Opener
	// Cut breaks every stream that is open.
	Cut func()
	// Full runs the whole conformance suite. Otherwise, and without the flag
	// -full, it leaves out the groups that only try the agent.
	Full bool
	// NoList is for a provider that has no list of instances, and so no tags.
	NoList bool
	// NoLifetime is for one whose instances cannot be given a lifetime.
	NoLifetime bool
}

// Run runs the conformance suite, and the cases of the shared layer.
func Run(t *testing.T, s Subject) {
	t.Run("conformance", func(t *testing.T) {
		var opts []sandboxtest.Option
		if !*full && !s.Full {
			opts = append(opts, sandboxtest.Only("streams", "files", "egress", "lifecycle"))
		}
		sandboxtest.Run(t, s.Open.Backend(t, hosted.Config{}), opts...)
	})
	for name, run := range map[string]func(*testing.T, Subject){
		"a grant past its bounds is refused":      refusals,
		"bytes stay exact through broken streams": brokenStreams,
		"an instance that vanishes is lost":       vanishing,
		"a dead worker's instances are swept":     deadWorker,
		"an instance has a lifetime":              lifetime,
	} {
		t.Run(name, func(t *testing.T) {
			Await(t, "earlier instances to be deleted", func() bool { return len(s.Fleet.List()) == 0 })
			run(t, s)
		})
	}
}

// Live runs the conformance suite on the real service, which costs money, if
// the variable holds a key.
func Live(t *testing.T, variable string, open Opener) {
	if os.Getenv(variable) == "" || testing.Short() {
		t.Skipf("set %s, and leave out -short, to run the suite on the live service", variable)
	}
	// One at a time keeps within the smallest plan's rate.
	sandboxtest.Run(t, open.Backend(t, hosted.Config{}), sandboxtest.TimeScale(3))
}

// Backend opens a back end, which is closed with the test.
func (open Opener) Backend(t *testing.T, config hosted.Config) sandboxes.Backend {
	t.Helper()
	if config.Agent = testenv.Agent(t); config.StateDir == "" {
		config.StateDir = t.TempDir()
	}
	backend, err := open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := backend.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return backend
}

// Spec returns one that every hosted back end accepts.
func Spec() sandboxes.Spec {
	return sandboxes.Spec{Limits: sandboxes.Limits{MemoryMB: 256, CPUs: 1, Processes: 64, DiskMB: 64, AllowSoft: true}}
}

// Start starts a sandbox, which is closed with its back end.
func Start(t *testing.T, backend sandboxes.Backend, spec sandboxes.Spec) sandboxes.Sandbox {
	t.Helper()
	box, err := backend.Start(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return box
}

// Prints checks that a shell script succeeds with exactly this output.
func Prints(t *testing.T, box sandboxes.Sandbox, script, want string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	exit, err := box.Run(t.Context(), sandboxes.Command{
		Args: []string{"sh", "-c", script}, Stdout: &stdout, Stderr: &stderr, Timeout: patience,
	})
	if err != nil || exit.Code != 0 || stdout.String() != want {
		t.Fatalf("got %+v, %v\nstdout: %q\n  want: %q\nstderr: %s", exit, err, &stdout, want, &stderr)
	}
}

// patience runs out only if something hangs.
const patience = 2 * time.Minute

// Await waits for a condition.
func Await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, patience, what, holds)
}
