// Package testenv finds the real programs that tests need. It imports nothing
// of Sluice, so that any test may use it.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
)

// Root returns the top folder of the checkout.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := root()
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}

// FullOnly leaves a test to `make test-full`, by skipping it under -short. Why
// completes the sentence "This test ...".
func FullOnly(tb testing.TB, why string) {
	tb.Helper()
	if testing.Short() {
		tb.Skipf("this test %s: `make test-full` runs it", why)
	}
}

// fullTools are the programs that only `make test-full` installs.
var fullTools = []string{"chromium", "docker", "dockerd", "mke2fs", "mmdebstrap", "qemu-system-x86_64", "runsc", "vhost-device-vsock"}

// Tool returns the path of a program, from the checkout's .tools/bin or else from
// PATH. A missing program fails the test. Under -short, a test that asks for one
// of [fullTools] is skipped, whether or not that is installed.
func Tool(tb testing.TB, name string) string {
	tb.Helper()
	if slices.Contains(fullTools, name) {
		FullOnly(tb, "needs "+name)
	}
	if path, err := exec.LookPath(filepath.Join(Root(tb), ".tools", "bin", name)); err == nil {
		return path
	}
	path, err := exec.LookPath(name)
	if err != nil {
		tb.Fatalf("this test needs %s: run `make tools`", name)
	}
	return path
}

// Agent returns the path of a static sluice-agent built from this checkout.
func Agent(tb testing.TB) string {
	tb.Helper()
	path, err := agent()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// Sluice returns the path of a sluice built from this checkout, with its agent beside it.
func Sluice(tb testing.TB) string {
	tb.Helper()
	Agent(tb)
	path, err := sluice()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

// startDir is read at start-up, before any test can change folder.
var startDir, _ = os.Getwd()

func root() (string, error) {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.mod above %s", startDir)
}

var (
	agent  = sync.OnceValues(func() (string, error) { return build("sluice-agent") })
	sluice = sync.OnceValues(func() (string, error) { return build("sluice") })
)

// build compiles a command into bin/. The go command leaves a current file alone.
func build(name string) (string, error) {
	dir, err := root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "bin", name)
	if os.Getenv("SLUICE_TEST_BUILT") != "" { // scripts/test has just built both.
		return path, nil
	}
	cmd := exec.Command("go", "build", "-o", path, "./cmd/"+name)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return path, nil
}
