// Package clitest runs the scripts in a command's testdata folder against that command alone, which spares its
// tests from linking the whole of Sluice.
package clitest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/exit"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// Main is a TestMain that gives scripts a `sluice` with these commands.
func Main(m *testing.M, commands ...*cobra.Command) {
	testscript.Main(m, map[string]func(){"sluice": func() {
		root := &cobra.Command{Use: "sluice", SilenceErrors: true, SilenceUsage: true}
		root.AddCommand(commands...)
		err := root.Execute()
		if status, ok := errors.AsType[exit.Status](err); ok {
			os.Exit(int(status))
		} else if err != nil {
			fmt.Fprintln(os.Stderr, "sluice:", err)
			os.Exit(2)
		}
	}})
}

// Run runs the scripts. $ROOT is the checkout. They share the user's caches of
// compiled code, and their go command has no network.
func Run(t *testing.T) {
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	goEnv, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	folders := strings.Split(string(goEnv), "\n")
	root := testenv.Root(t)
	testscript.Run(t, testscript.Params{Dir: "testdata", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		env.Vars = append(env.Vars, "ROOT="+root, "HOME="+env.WorkDir, "XDG_CACHE_HOME="+cache,
			"GOCACHE="+folders[0], "GOMODCACHE="+folders[1], "GOPROXY=off", "GOTOOLCHAIN=local",
			"GORACE=atexit_sleep_ms=0")
		env.Setenv("PATH", filepath.Join(folders[2], "bin")+string(filepath.ListSeparator)+env.Getenv("PATH"))
		return nil
	}})
}
