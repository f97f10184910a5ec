package flows_test

import (
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// TestDataAnalysisExample runs the commands of the example's README.
func TestDataAnalysisExample(t *testing.T) {
	t.Parallel()
	example := filepath.Join(testenv.Root(t), "examples", "data-analysis")
	readme, err := os.ReadFile(filepath.Join(example, "README.md"))
	must(t, err)
	commands := regexp.MustCompile(`(?m)^sluice .*`).FindAllString(string(readme), -1)
	if len(commands) != 4 {
		t.Fatalf("the README has these commands: %q", commands)
	}
	for i := range commands { // Importing pandas under gVisor is slow on a busy machine.
		commands[i] = strings.Replace(commands[i], "sluice run ", "sluice run --timeout 5m ", 1)
	}
	script := file(t, strings.Join([]string{
		"serve data",
		"exec " + commands[0], `stdout '^36 rows, 1 without a count$'`, `stdout '^2 2025-01-01 +University +\d+'`,
		"exec " + commands[1], `stdout '^station +Harbour +Old Town +University$'`,
		"exec " + commands[2], "! stderr Warning", "chart charts/display-3-1.png",
		`exec sluice run --session rides --json -c 'monthly.tail(2)'`, `stdout '"text/html":"(<|\\u003c)div'`,
		`stdout 'total_rows\\":2'`, "! stdout image/png",
		// Each show ends a figure, and one that is the last expression is not shown twice.
		`exec sluice run --session rides --out more -c 'plt.plot([1]); plt.show(); plt.plot([2]); plt.gcf()'`,
		"exists more/display-5-1.png more/display-5-2.png", "! exists more/display-5-3.png",
		"exec " + commands[3],
	}, "\n"))
	variables := environment(t)
	testscript.Run(t, testscript.Params{
		Files: []string{script}, RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"serve": serve, "chart": chart},
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, variables(env.WorkDir)...)
			return os.CopyFS(env.WorkDir, os.DirFS(example))
		},
	})
}

// chart FILE checks that a picture has lines in matplotlib's first three colours.
func chart(ts *testscript.TestScript, _ bool, args []string) {
	picture, err := png.Decode(strings.NewReader(ts.ReadFile(args[0])))
	ts.Check(err)
	pixels := map[uint32]int{}
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			r, g, b, _ := picture.At(x, y).RGBA()
			pixels[r>>8<<16|g>>8<<8|b>>8]++
		}
	}
	for _, colour := range []uint32{0x1f77b4, 0xff7f0e, 0x2ca02c} {
		if pixels[colour] < 500 {
			ts.Fatalf("only %d pixels are #%06x", pixels[colour], colour)
		}
	}
}
