// Package architecture has only tests. They keep the tree as ARCHITECTURE.md describes it.
package architecture

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

const (
	module     = "github.com/sluice-run/sluice/"
	nats       = "github.com/nats-io"
	natsServer = "github.com/nats-io/nats-server"
	rego       = "github.com/open-policy-agent"
)

// libraries are small packages that know nothing of the server. Every folder may import them.
var libraries = []string{"internal/cputime", "internal/debian", "internal/fair", "internal/suggest", "internal/textfile"}

// A rule covers the packages under a folder, with all that they depend on. Test files are not covered.
type rule struct {
	folder string
	// only, if set, lists all the other folders of Sluice that it may depend on.
	only []string
	// never lists folders and modules that it may not depend on.
	never []string
}

var rules = []rule{
	{folder: "proto", only: libraries, never: []string{nats, rego}},
	{folder: "sandboxes", only: libraries, never: []string{nats, rego}},
	{folder: "plugins", only: libraries, never: []string{nats, rego}},
	{folder: "plugins/sdk", only: []string{}},
	{folder: "policies", only: libraries, never: []string{nats}},
	{folder: "clients", only: slices.Concat(libraries, []string{"proto"}), never: []string{natsServer, rego}},
	{folder: "pipeline", only: []string{"proto", "internal/fair", "internal/refusal"}, never: []string{natsServer, rego}},
	{folder: "cmd/sluice-agent", only: []string{"sandboxes"}, never: []string{nats, rego}},

	{folder: "internal/cputime", only: []string{}},
	{folder: "internal/debian", only: []string{}},
	{folder: "internal/fair", only: []string{}},
	{folder: "internal/suggest", only: []string{}},
	{folder: "internal/textfile", only: []string{}},
	{folder: "internal/scan", never: []string{nats, rego, "stages"}},
	{folder: "internal/config", never: []string{rego, "plugins/internal"}},
	{folder: "internal/client", never: []string{"internal/server", "internal/store", "pipeline", "stages", natsServer, rego}},

	{folder: "stages", never: []string{"internal/server", "internal/config", natsServer}},
	{folder: "stages/admission", never: []string{"stages/analysis", "stages/dispatch", "stages/dlp"}},
	{folder: "stages/analysis", never: []string{"stages/admission", "stages/dispatch", "stages/dlp"}},
	{folder: "stages/dispatch", never: []string{"stages/admission", "stages/analysis", "stages/dlp"}},
	{folder: "stages/dispatch/egress", never: []string{nats, rego}},
	{folder: "stages/dlp", never: []string{"stages/admission", "stages/analysis", "stages/dispatch"}},
}

func under(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", folder+"/") })
}

// dependencies returns what each package depends on. Sluice's own packages are named by their folders.
func dependencies(t *testing.T) (all map[string][]string) {
	list := exec.Command("go", "list", "-e", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = testenv.Root(t)
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	all = map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(out), module, "./")) {
		paths := strings.Fields(line)
		all[strings.TrimPrefix(paths[0], "./")] = paths[1:]
	}
	return all
}

// isTestHelper reports whether a package exists only for tests. The last check below keeps those out of the programs.
func isTestHelper(path string) bool {
	return under(path, "internal/testutil") || strings.HasSuffix(path, "test") || strings.HasSuffix(path, "/standin")
}

func TestImportRules(t *testing.T) {
	all := dependencies(t)
	for _, r := range rules {
		covered := 0
		for name, deps := range all {
			if !under(name, r.folder) || isTestHelper(name) {
				continue
			}
			covered++
			for _, dep := range deps {
				dep, ours := strings.CutPrefix(dep, "./")
				unlisted := ours && r.only != nil && !under(dep, r.folder) && !under(dep, r.only...)
				if unlisted || under(dep, r.never...) {
					t.Errorf("%s depends on %s", name, dep)
				}
			}
		}
		if covered == 0 {
			t.Errorf("there is no package under %s", r.folder)
		}
	}
	for _, dep := range slices.Concat(all["cmd/sluice"], all["cmd/sluice-agent"]) {
		if dep, ours := strings.CutPrefix(dep, "./"); ours && isTestHelper(dep) {
			t.Errorf("a program depends on the test helper %s", dep)
		}
	}
}
