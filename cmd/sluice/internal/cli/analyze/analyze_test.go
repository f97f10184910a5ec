package analyze

import (
	"strings"
	"testing"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/clitest"
	"github.com/sluice-run/sluice/plugins"
)

func TestMain(m *testing.M) { clitest.Main(m, Command()) }

func TestScripts(t *testing.T) { clitest.Run(t) }

func TestExcerpt(t *testing.T) {
	secret := []plugins.Finding{{Analyzer: "secrets", Line: 1, Column: 3}}
	for _, c := range []struct {
		source   string
		findings []plugins.Finding
		column   int
		want     string
	}{
		{"\té\x1b[2J x", nil, 8, "    1 |  é\ufffd[2J x\n      |        ^\n"},
		{"k=abcdefghij; x", secret, 15, "    1 | k=abcd…\n      |        ^\n"},
		{strings.Repeat("a", 500) + "X", nil, 501, "    1 | …" + strings.Repeat("a", 59) + "X\n      | " + strings.Repeat(" ", 60) + "^\n"},
		{"", nil, 9, ""},
	} {
		if got := excerpt(result{plugins.FileReport{Findings: c.findings}, []byte(c.source)}, 1, c.column); got != c.want {
			t.Errorf("got\n%swant\n%s", got, c.want)
		}
	}
}
