package standin

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// Packages returns the folder of the providers' own npm packages.
func Packages(tb testing.TB) string {
	tb.Helper()
	testenv.FullOnly(tb, "needs the providers' packages")
	dir := filepath.Join(testenv.Root(tb), ".tools", "providers", "node_modules")
	if _, err := os.Stat(dir); err != nil {
		tb.Fatal("this test needs the providers' packages: run `make tools`")
	}
	return dir
}

// Node returns a command for a CommonJS script that may require [Packages]. It
// has none of the host's variables or home, and can connect to loopback only.
func Node(ctx context.Context, tb testing.TB, script string, env ...string) *exec.Cmd {
	tb.Helper()
	guard := filepath.Join(testenv.Root(tb), "sandboxes", "internal", "standin", "testdata", "loopback.cjs")
	cmd := exec.CommandContext(ctx, testenv.Tool(tb, "node"), "--require", guard, script)
	cmd.Env = append([]string{"NODE_PATH=" + Packages(tb), "HOME=" + tb.TempDir(), "DO_NOT_TRACK=1", "OTEL_SDK_DISABLED=true"}, env...)
	return cmd
}

// Drive runs a script under [Node]. It must end by printing "passed", since a
// promise that is never settled ends Node with no error.
func Drive(tb testing.TB, script string, env ...string) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 5*time.Minute)
	defer cancel()
	const passed = "passed\n"
	if out, err := Node(ctx, tb, script, env...).CombinedOutput(); err != nil || string(out[max(0, len(out)-len(passed)):]) != passed {
		tb.Fatalf("%s: %v\n%s", script, err, out)
	}
}
