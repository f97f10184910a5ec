// Package guide walks docs/compliance/policy-guide.md against a running `sluice serve`.
package guide

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheScriptsRunEveryCommandOfTheGuide(t *testing.T) {
	scripts := read(t, "testdata", "guide.txtar") + read(t, "testdata", "signed.txtar")
	commands := regexp.MustCompile(`(?m)^sluice [^>\n]*[^>\s]`).
		FindAllString(read(t, testenv.Root(t), "docs", "compliance", "policy-guide.md"), -1)
	if len(commands) == 0 {
		t.Fatal("the guide has no commands")
	}
	for _, command := range commands {
		if !strings.Contains(scripts, strings.Replace(command, "sluice serve", "\nserve", 1)) {
			t.Errorf("no script runs: %s", command)
		}
	}
}

func TestScripts(t *testing.T) {
	guide := read(t, testenv.Root(t), "docs", "compliance", "policy-guide.md")
	bin := filepath.Dir(testenv.Sluice(t))
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "BIN="+bin, "HOME="+env.WorkDir,
				"XDG_CACHE_HOME="+cache, "SLUICE_DATA="+filepath.Join(env.WorkDir, "data"))
			env.Setenv("PATH", bin+string(filepath.ListSeparator)+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": serve, "await": await, "replace": replace,
			// "block FILE" saves the guide's block whose first line names that file.
			"block": func(ts *testscript.TestScript, _ bool, args []string) {
				_, rest, found := strings.Cut(guide, "\n# "+args[0]+"\n")
				if !found {
					ts.Fatalf("the guide has no block for %s", args[0])
				}
				text, _, _ := strings.Cut(rest, "```")
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o644))
			},
		},
	})
}

// serve starts a server on a free port until the script ends. It logs to serve.log.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	log, err := os.Create(ts.MkAbs("serve.log"))
	ts.Check(err)
	server := exec.Command(filepath.Join(ts.Getenv("BIN"), "sluice"), append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...)
	server.Dir, server.Stderr = ts.MkAbs("."), log
	for _, name := range []string{
		"PATH", "HOME", "XDG_CACHE_HOME", "SLUICE_DATA", "DEV_PASSWORD", "REVIEWER_PASSWORD", "AUDITOR_PASSWORD",
	} {
		server.Env = append(server.Env, name+"="+ts.Getenv(name))
	}
	ts.Check(server.Start())
	ts.Defer(func() {
		_ = server.Process.Signal(os.Interrupt)
		_ = server.Wait() // The script has made its assertions.
		_ = log.Close()
	})
	ready := regexp.MustCompile(`msg=ready .*nats=(\S+)`)
	await(ts, false, []string{ready.String(), "cat", "serve.log"})
	ts.Setenv("SLUICE_SERVER", ready.FindStringSubmatch(ts.ReadFile("serve.log"))[1])
}

// "await PATTERN COMMAND..." runs a command until its output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(200 * time.Millisecond) {
		err := ts.Exec(args[1], args[2:]...)
		if pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %s; the last error was %v", args[0], err)
		}
	}
}

// "replace FILE OLD NEW" edits a file as a person would.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("%s does not hold %q", args[0], args[1])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Replace(text, args[1], args[2], 1)), 0o644))
}
