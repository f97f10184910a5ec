package firecracker

import (
	"bufio"
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/templatetest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/firecracker/internal/images"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/launch/launchtest"
)

// realVariable names a real firecracker, with its jailer beside it. Without it
// the tests use the stand-in. scaleVariable multiplies their deadlines.
const (
	realVariable  = "SLUICE_TEST_FIRECRACKER"
	scaleVariable = "SLUICE_TEST_TIME_SCALE"
)

var limits = sandboxes.Limits{MemoryMB: 256, CPUs: 1, Processes: 64, DiskMB: 16}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func timeScale() float64 {
	scale, _ := strconv.ParseFloat(os.Getenv(scaleVariable), 64)
	if os.Getenv(realVariable) == "" {
		return max(scale, 20)
	}
	return max(scale, 1)
}

// prepared returns settings for a folder that has the kernel and root disk,
// which are made once for the checkout.
func prepared(tb testing.TB, dir string) Config {
	tb.Helper()
	if testing.Short() {
		tb.Skip("boots virtual machines")
	}
	config := Config{
		Dir:       filepath.Join(testenv.Root(tb), ".tools", "firecracker"),
		Templates: templatetest.Store(tb), DefaultTemplate: templatetest.Name,
		Agent: launchtest.Tool(tb, "sluice-agent"), Firecracker: os.Getenv(realVariable),
		killTimeout: time.Duration(timeScale() * float64(10*time.Second)),
		bootTimeout: time.Duration(timeScale() * float64(15*time.Second)),
	}
	var log bytes.Buffer
	var kernel Kernel
	if modules, err := os.ReadFile(filepath.Join(config.Dir, modulesFile)); err == nil && !images.HasOverlay(modules) {
		kernel.Suite = "bookworm"
	}
	if err := Prepare(tb.Context(), config, kernel, []string{templatetest.Name}, &log); err != nil {
		tb.Fatalf("%v\n%s", err, &log)
	}
	if _, err := os.Stat(filepath.Join(dir, kernelFile)); err != nil && exec.Command("cp", "-al", config.Dir+"/.", dir).Run() != nil {
		must(tb, exec.Command("cp", "-a", config.Dir+"/.", dir).Run())
	}
	config.Dir, config.Jailer = dir, filepath.Join(filepath.Dir(config.Firecracker), "jailer")
	if config.Firecracker == "" {
		config.Firecracker = standIn(tb)
		config.Jailer = config.Firecracker
	}
	return config
}

var buildStandIn sync.Once

// standIn returns the stand-in's path. It finds its two programs beside itself.
func standIn(tb testing.TB) string {
	tb.Helper()
	dir := filepath.Join(testenv.Root(tb), ".tools", "standin")
	buildStandIn.Do(func() {
		build := exec.Command("go", "build", "-o", dir+"/", "./internal/standin")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			tb.Fatalf("%v\n%s", err, out)
		}
		for _, name := range []string{"qemu-system-x86_64", "vhost-device-vsock"} {
			if target, _ := os.Readlink(filepath.Join(dir, name)); target != testenv.Tool(tb, name) {
				os.Remove(filepath.Join(dir, name))
				must(tb, os.Symlink(testenv.Tool(tb, name), filepath.Join(dir, name)))
			}
		}
	})
	return filepath.Join(dir, "standin")
}

func mustOpen(tb testing.TB, config Config) *backend {
	tb.Helper()
	b, err := New(config)
	must(tb, err)
	tb.Cleanup(func() { must(tb, b.Close()) })
	return b.(*backend)
}

func mustStart(t *testing.T, b *backend, limits sandboxes.Limits) sandboxes.Sandbox {
	t.Helper()
	sandbox, err := b.Start(t.Context(), sandboxes.Spec{Limits: limits})
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.Close()) })
	return sandbox
}

func output(t *testing.T, sandbox sandboxes.Sandbox, language, code string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	exit, err := sandbox.Run(t.Context(), sandboxes.Command{Language: language, Code: []byte(code), Stdout: &stdout, Stderr: &stderr})
	if err != nil || exit.Code != 0 {
		t.Fatalf("%+v, %v\n%s%s", exit, err, &stdout, &stderr)
	}
	return stdout.String()
}

// awaitSnapshots returns once none is being made.
func awaitSnapshots(t *testing.T, b *backend) {
	t.Helper()
	for making := true; making; time.Sleep(20 * time.Millisecond) {
		b.snapshots.mu.Lock()
		making = b.snapshots.making
		b.snapshots.mu.Unlock()
	}
	must(t, b.snapshots.lastFailure())
}

// A census finds the jails, cgroups, processes and mounts of the back ends that
// have used a folder, even once their own folders are gone.
type census map[string]bool

func (c census) take(dir string) (found []string) {
	backends, _ := filepath.Glob(filepath.Join(dir, runDir, "*"))
	for _, backend := range backends {
		c[machinePrefix(backend)] = true
	}
	places := []string{filepath.Join(dir, runDir, "*", "*")}
	if parent, err := cgroup.Find(); err == nil {
		for _, dir := range parent.Dirs {
			places = append(places, dir)
		}
	}
	groups, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for prefix := range c {
		for _, place := range places {
			matches, _ := filepath.Glob(filepath.Join(place, prefix+"*"))
			found = append(found, matches...)
		}
		for _, file := range append(groups, "/proc/self/mountinfo") {
			if text, _ := os.ReadFile(file); strings.Contains(string(text), prefix) {
				found = append(found, file)
			}
		}
	}
	return found
}

func echoLine(conn net.Conn) {
	defer conn.Close()
	line, _ := bufio.NewReader(conn).ReadBytes('\n')
	_, _ = conn.Write(line)
}
