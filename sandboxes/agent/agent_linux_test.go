package agent

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// A plain "go install" has cgo on, and must still give an agent that runs in any root.
func TestStaticWithCgoOn(t *testing.T) {
	cmd := exec.Command("go", "list", "-deps", "-f", "{{if .CgoFiles}}{{.ImportPath}}{{end}}", "./cmd/sluice-agent")
	cmd.Dir, cmd.Env = testenv.Root(t), append(os.Environ(), "CGO_ENABLED=1")
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("the agent would link C through these packages (%v):\n%s", err, out)
	}
}

func TestRefusesToRunOutsideASandbox(t *testing.T) {
	out, err := exec.Command(testenv.Agent(t)).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "first process of a sandbox") {
		t.Errorf("got %v: %s", err, out)
	}
}
