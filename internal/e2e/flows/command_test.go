// Package flows_test uses the whole of Sluice as its users do: the real command,
// real sandboxes, and git hosts and package indexes on loopback.
package flows_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// token has a vendor's format. It is put together here so that no file holds it.
var token = "ghp" + "_" + "k7Qm2Xv9Lp4Rt8Zw3Nb6" + "Hc1Yd5Fg0Js7Ua2E"

const maskedToken = "[REDACTED:github-pat]"

// environment is that of a user whose home is empty but for the caches of compiled code.
func environment(t *testing.T) func(home string) []string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	goEnv, err := exec.Command("go", "env", "GOCACHE", "GOROOT").Output()
	must(t, err)
	folders := strings.Split(string(goEnv), "\n")
	search := []string{filepath.Dir(testenv.Sluice(t)), linkTools(t), filepath.Join(folders[1], "bin")}
	for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
		if folder != filepath.Join(testenv.Root(t), ".tools", "bin") {
			search = append(search, folder)
		}
	}
	path := strings.Join(search, string(filepath.ListSeparator))
	return func(home string) []string {
		return []string{
			"PATH=" + path, "HOME=" + home, "USER=tester", "XDG_CACHE_HOME=" + cache, "TMPDIR=" + os.TempDir(),
			"DOCKER_HOST=unix://" + filepath.Join(home, "no-engine"),
			"GOCACHE=" + folders[0], "GOPROXY=off", "GOTOOLCHAIN=local",
		}
	}
}

// linkTools returns a folder with the installed tools that a user has. Under -short
// that user has no runsc, and code runs on the local back end.
func linkTools(t *testing.T) string {
	t.Helper()
	dir, names := t.TempDir(), []string{"nats", "opa"}
	if !testing.Short() {
		names = append(names, "runsc")
	}
	for _, name := range names {
		must(t, os.Symlink(testenv.Tool(t, name), filepath.Join(dir, name)))
	}
	return dir
}

// command returns the real sluice, to be run in an empty home.
func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Sluice(t), args...)
	cmd.Dir = t.TempDir()
	cmd.Env, cmd.Stderr = environment(t)(cmd.Dir), t.Output()
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestScripts(t *testing.T) {
	t.Parallel()
	variables := environment(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "serve": serve, "replace": replace, "capture": capture,
		},
		Setup: func(env *testscript.Env) error {
			env.Vars = append(append(env.Vars, variables(env.WorkDir)...), "TOKEN="+token)
			return nil
		},
	})
}

// exits STATUS PROGRAM ARG... is exec for a program that must end with that status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit status %s, got %v", args[0], err)
	}
}

// replace FILE OLD NEW edits a file. NEW may have Go's escapes.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("%s does not hold %q", args[0], args[1])
	}
	replacement, err := strconv.Unquote(`"` + strings.ReplaceAll(args[2], `"`, `\"`) + `"`)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, args[1], replacement)), 0o644))
}

// capture NAME FIELD sets a variable from the JSON that was last printed.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	var fields map[string]any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &fields))
	value, ok := fields[args[1]].(string)
	if !ok {
		ts.Fatalf("there is no field %s", args[1])
	}
	ts.Setenv(args[0], value)
}

// serve DATA ARG... starts a server on a free port, and points later commands at it.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	program, _, _ := strings.Cut(ts.Getenv("PATH"), string(filepath.ListSeparator))
	cmd := exec.Command(filepath.Join(program, "sluice"),
		append([]string{"serve", "--json", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data"}, args...)...)
	cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR", "DOCKER_HOST"} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	log, err := cmd.StderrPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	ts.Defer(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var line struct{ Msg, NATS, HTTP string }
		ts.Logf("%s", lines.Text())
		if json.Unmarshal(lines.Bytes(), &line) == nil && line.Msg == "ready" {
			ts.Setenv("SLUICE_SERVER", line.NATS)
			ts.Setenv("SLUICE_HTTP", line.HTTP)
			ts.Setenv("SLUICE_DATA", ts.MkAbs(args[0]))
			go io.Copy(io.Discard, log) //nolint:errcheck // It only keeps the pipe from filling.
			return
		}
	}
	ts.Fatalf("the server did not start")
}

func TestInterruptCancelsTheRun(t *testing.T) {
	t.Parallel()
	cmd := command(t, "run", "-c", "import time; print('up'); time.sleep(600)", "--timeout", "10m")
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "up\n" {
		t.Errorf("the output is not streamed: %q, %v", line, err)
	}
	must(t, cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("want exit status 130, got %v", err)
	}
}
