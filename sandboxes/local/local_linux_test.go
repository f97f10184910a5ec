package local

import (
	"testing"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/launch/launchtest"
)

var backend = launchtest.Opener(func(tb testing.TB, dir string, templates sandboxes.Templates) (sandboxes.Backend, error) {
	return New(Config{StateDir: dir, Templates: templates, Agent: launchtest.Tool(tb, "sluice-agent")})
})

func TestConformance(t *testing.T) { backend.Conformance(t) }
func TestLeaks(t *testing.T)       { backend.Leaks(t, 360) }
func TestCrash(t *testing.T)       { backend.Crash(t) }
func TestRootless(t *testing.T)    { launchtest.Rootless(t, "sluice-agent") }
