package plugin

import (
	"testing"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/analyze"
	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/clitest"
)

func TestMain(m *testing.M) { clitest.Main(m, Command(), analyze.Command()) }

func TestScripts(t *testing.T) { clitest.Run(t) }
