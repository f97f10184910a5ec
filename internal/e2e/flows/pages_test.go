package flows_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func TestThePagesCommandsWork(t *testing.T) {
	t.Parallel()
	variables, root := environment(t), testenv.Root(t)
	testenv.Tool(t, "nats")
	testscript.Run(t, testscript.Params{
		Dir: "testdata/pages", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, variables(env.WorkDir)...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"serve": serve,
			// "follow PAGE" runs a page's shell blocks as one script.
			"follow": func(ts *testscript.TestScript, _ bool, args []string) {
				script := scriptOf(ts.ReadFile(filepath.Join(root, args[0])), ts.Getenv("SLUICE_SERVER"), ts.Getenv("SLUICE_HTTP"))
				ts.Check(ts.Exec("bash", "-exc", script))
			},
		},
	})
}

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")
	// What builds, installs or tests Sluice is what CI has just done.
	setUp     = regexp.MustCompile(`(?m)^(make|go install|pip install|git clone) .*`)
	startsOwn = regexp.MustCompile(`(?m)^sluice serve &.*`)
)

// scriptOf puts a running server in the place of the one that a page starts, since the usual ports may be taken.
func scriptOf(page, nats, http string) string {
	script := "unset SLUICE_SERVER; export NATS_URL=" + nats + "\n"
	for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
		script += block[1]
	}
	script = strings.NewReplacer("bin/sluice", "sluice", "nats://127.0.0.1:4222", nats, "http://127.0.0.1:4280", http).Replace(script)
	return startsOwn.ReplaceAllString(setUp.ReplaceAllString(script, ""), "")
}
