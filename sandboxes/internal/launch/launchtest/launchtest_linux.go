package launchtest

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

// An Opener returns a back end that keeps its state in dir.
type Opener func(tb testing.TB, dir string, templates sandboxes.Templates) (sandboxes.Backend, error)

// Open returns a back end that is closed with the test.
func (open Opener) Open(tb testing.TB, dir string, templates sandboxes.Templates) sandboxes.Backend {
	tb.Helper()
	backend, err := open(tb, dir, templates)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := backend.Close(); err != nil {
			tb.Errorf("Close: %v", err)
		}
	})
	return backend
}

const scaleVariable = "SLUICE_TEST_TIME_SCALE"

// timeScale stretches the deadlines on an emulated machine.
func timeScale() sandboxtest.Option {
	factor, _ := strconv.ParseFloat(os.Getenv(scaleVariable), 64)
	return sandboxtest.TimeScale(max(factor, 1))
}

// Conformance runs the suite cold and warm.
func (open Opener) Conformance(t *testing.T) {
	backend := open.Open(t, t.TempDir(), nil)
	t.Run("cold", func(t *testing.T) {
		if testing.Short() {
			t.Skip("the warm run has every case")
		}
		sandboxtest.Run(t, backend, timeScale(), Variant("languages", "limits"))
	})
	t.Run("warm", func(t *testing.T) {
		opts := []sandboxtest.Option{sandboxtest.Warm(), timeScale()}
		if os.Getenv(toolsVariable) != "" { // Rootless runs it again.
			opts = append(opts, Variant("limits", "files", "isolation", "egress", "lifecycle"))
		}
		sandboxtest.Run(t, backend, opts...)
	})
}

// Leaks runs the leak test.
func (open Opener) Leaks(t *testing.T, runs int) {
	if testing.Short() {
		runs = 14
	}
	dir := t.TempDir()
	backend := open.Open(t, dir, nil)
	sandboxtest.Leaks(t, backend, runs, (&census{dir: dir}).sandboxes, timeScale())
}

// Crash runs the test of a killed worker.
func (open Opener) Crash(t *testing.T) {
	c := &census{}
	sandboxtest.Crash(t,
		func(dir string) sandboxes.Backend { return open.Open(t, dir, nil) },
		func(dir string) []string {
			c.dir = dir
			folders, _ := filepath.Glob(dir + "/*")
			return append(c.sandboxes(), folders...)
		}, timeScale())
}

// A census finds what the back ends that have used a folder hold on the host.
type census struct {
	dir string
	// ids remembers the back ends, whose folders may be gone by now.
	ids map[string]bool
}

func (c *census) sandboxes() (found []string) {
	if c.ids == nil {
		c.ids = map[string]bool{}
	}
	entries, _ := os.ReadDir(c.dir)
	for _, entry := range entries {
		c.ids[entry.Name()] = true
	}
	places := []string{c.dir + "/*", "/run", "/tmp"}
	if parent, err := cgroup.Find(); err == nil {
		for _, dir := range parent.Dirs {
			places = append(places, dir)
		}
	}
	// A sandbox's name or root shows in one of these for each of its processes,
	// and in everyone's mountinfo if a mount has escaped.
	for _, name := range []string{"cmdline", "cgroup", "mountinfo"} {
		files, _ := filepath.Glob("/proc/[0-9]*/" + name)
		for _, file := range files {
			text, _ := os.ReadFile(file)
			for id := range c.ids {
				if strings.Contains(string(text), id) {
					found = append(found, file)
				}
			}
		}
	}
	for id := range c.ids {
		for _, place := range places {
			matches, _ := filepath.Glob(place + "/*sluice-" + id + "*")
			found = append(found, matches...)
		}
	}
	return found
}

// toolsVariable names the folder of programs for a test that has no checkout,
// such as one that runs as another user or on another machine.
const toolsVariable = "SLUICE_TEST_TOOLS"

// Tool returns the path of sluice-agent or runsc.
func Tool(tb testing.TB, name string) string {
	if dir := os.Getenv(toolsVariable); dir != "" {
		return filepath.Join(dir, name)
	}
	if name == "sluice-agent" {
		return testenv.Agent(tb)
	}
	return testenv.Tool(tb, name)
}

// Rootless runs the warm suite and the crash test again, as a user without
// privileges. Where the tests already run as one, it repeats only the second.
func Rootless(t *testing.T, tools ...string) {
	if testing.Short() {
		t.Skip("slow")
	}
	// The checkout and the test binary may be out of that user's reach.
	dir, err := os.MkdirTemp("", "rootless")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	files := map[string]string{"rootless.test": os.Args[0]}
	for _, name := range tools {
		files[name] = Tool(t, name)
	}
	for name, source := range files {
		program, err := os.ReadFile(source)
		if err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), program, 0o755), os.Chmod(dir, 0o755)); err != nil {
			t.Fatal(err)
		}
	}

	cmd := exec.CommandContext(t.Context(), dir+"/rootless.test", "-test.v", "-test.short",
		"-test.timeout="+flag.Lookup("test.timeout").Value.String(), "-test.run=^TestCrash$")
	cmd.Dir = dir
	cmd.Env = []string{toolsVariable + "=" + dir, "PATH=/usr/bin:/bin"}
	for _, name := range []string{scaleVariable, everyCaseVariable} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	if os.Geteuid() == 0 {
		cmd.Args[len(cmd.Args)-1] = "-test.run=^Test(Checkpoints|Conformance|Crash|Leaks)$"
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestCrash") {
		var news []string
		for line := range strings.Lines(string(out)) {
			if !strings.HasPrefix(line, "=== ") && !strings.Contains(line, "--- PASS") {
				news = append(news, line)
			}
		}
		t.Fatalf("%v\n%s", err, strings.Join(news, ""))
	}
}
