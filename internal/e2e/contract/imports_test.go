package contract

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func TestImportRules(t *testing.T) {
	t.Parallel()
	const module, nats, rego = "github.com/sluice-run/sluice/", "github.com/nats-io", "github.com/open-policy-agent"
	// What each part may not depend on, directly or through another package.
	forbidden := map[string][]string{
		"proto":            {nats, rego, "pipeline", "stages", "sandboxes", "plugins", "policies", "clients"},
		"clients":          {nats + "/nats-server", rego, "pipeline", "stages", "sandboxes", "plugins", "policies"},
		"pipeline":         {nats + "/nats-server", rego, "stages", "sandboxes", "plugins", "policies", "internal/store", "internal/server"},
		"sandboxes":        {nats, rego, "pipeline", "stages", "policies"},
		"cmd/sluice-agent": {nats, rego, "pipeline", "stages", "policies", "plugins"},
		"plugins":          {nats, rego, "pipeline", "stages"},
		"policies":         {nats, "pipeline", "stages", "sandboxes"},
		"stages/admission": {"stages/analysis", "stages/dispatch", "stages/dlp"},
		"stages/analysis":  {"stages/admission", "stages/dispatch", "stages/dlp"},
		"stages/dispatch":  {"stages/admission", "stages/analysis", "stages/dlp"},
		"stages/dlp":       {"stages/admission", "stages/analysis", "stages/dispatch"},
		"cmd/sluice":       {"internal/testutil/testenv", "internal/testutil/testserver"},
	}
	under := func(path, top string) bool { return strings.HasPrefix(path+"/", top+"/") }
	list := exec.Command("go", "list", "-e", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = testenv.Root(t)
	out, err := list.Output()
	check(t, err)
	for part, others := range forbidden {
		seen := false
		for line := range strings.Lines(strings.ReplaceAll(string(out), module, "sluice/")) {
			paths := strings.Fields(line)
			if !under(paths[0], "sluice/"+part) {
				continue
			}
			seen = true
			for _, other := range others {
				if !strings.HasPrefix(other, "github.com/") {
					other = "sluice/" + other
				}
				if i := slices.IndexFunc(paths, func(path string) bool { return under(path, other) }); i >= 0 {
					t.Errorf("%s depends on %s", paths[0], paths[i])
				}
			}
		}
		if !seen {
			t.Errorf("there is no package under %s", part)
		}
	}
}
