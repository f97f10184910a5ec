package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func everyCommand(visit func(*cobra.Command)) { walk(Root(), visit) }

// invocations returns the arguments of each `sluice` in some lines of shell.
func invocations(t *testing.T, script string) (all [][]string) {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		t.Fatalf("%v in:\n%s", err, script)
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok {
			var words []string
			for _, word := range call.Args {
				words = append(words, strings.Trim(script[word.Pos().Offset():word.End().Offset()], `'"`))
			}
			i := slices.IndexFunc(words, func(word string) bool { return word == "sluice" || word == "bin/sluice" })
			if i == 0 || (i == 1 && words[0] == "sudo") {
				all = append(all, words[i+1:])
			}
		}
		return true
	})
	return all
}

// parse checks a command line as far as can be done without running it.
func parse(args []string) (*cobra.Command, error) {
	cmd, rest, err := Root().Find(args)
	cmd.InitDefaultHelpFlag()
	if err == nil {
		err = cmd.ParseFlags(rest)
	}
	if err == nil {
		err = cmd.ValidateArgs(cmd.Flags().Args())
	}
	if err == nil {
		err = cmd.ValidateFlagGroups()
	}
	return cmd, err
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	everyCommand(func(cmd *cobra.Command) {
		shown := false
		for _, args := range invocations(t, cmd.Example) {
			found, err := parse(args)
			if err != nil {
				t.Errorf("%s: the example %q: %v", cmd.CommandPath(), args, err)
			}
			shown = shown || strings.HasPrefix(found.CommandPath()+" ", cmd.CommandPath()+" ")
		}
		if !shown || cmd.Short == "" {
			t.Errorf("%s needs a Short, and an Example of itself", cmd.CommandPath())
		}
	})
}

func TestEveryCommandThatReportsTakesJSON(t *testing.T) {
	// These make or remove files, speak another protocol, or print a document in its own format.
	silent := []string{
		"completion", "firecracker prepare", "mcp", "plugin build", "plugin new", "policy init", "policy schema",
		"shell", "template recipe", "template rm",
	}
	everyCommand(func(cmd *cobra.Command) {
		if !cmd.HasSubCommands() && cmd.Flag("json") == nil && !slices.Contains(silent, strings.TrimPrefix(cmd.CommandPath(), "sluice ")) {
			t.Errorf("%s has no --json", cmd.CommandPath())
		}
	})
}

func execute(line string) (string, error) {
	var out bytes.Buffer
	root := Root()
	root.SetArgs(strings.Split(line, " "))
	root.SetOut(&out)
	root.SetErr(new(bytes.Buffer))
	err := root.Execute()
	return out.String(), err
}

func TestMistakesSayWhatToType(t *testing.T) {
	for line, want := range map[string]string{
		"rnu":             `did you mean "run"?`,
		"rnu -c 1":        `did you mean "run"?`,
		"policy chekc":    `did you mean "check"?`,
		"plugin zzz":      "use one of: build, ",
		"run --timout 1":  "did you mean --timeout?",
		"run -Z":          "see `sluice run --help`",
		"get":             "`sluice get` takes ID, and was given 0 arguments. For example:\n  sluice get nightly-42",
		"list denied":     "`sluice list` takes no arguments, and was given 1 argument. For example:\n  sluice list --status denied",
		"completion bahs": `did you mean "bash"?`,
	} {
		if _, err := execute(line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("sluice %s: got %v, want %q", line, err, want)
		}
	}
}

func TestCompletion(t *testing.T) {
	const files, none, folders = ":0", ":4", ":16"
	for line, want := range map[string]string{
		"run --backend gv":            "gvisor " + none,
		"run --lang j":                "javascript " + none,
		"plugin new x --lang ":        "go rust " + none,
		"list --status out":           "out_of_memory output_limit " + none,
		"serve --stages admission,dl": "admission,dlp " + none,
		"policy schema pl":            "placement " + none,
		"run --policy ":               folders,
		"policy test ":                folders,
		"policy test a ":              none,
		"run --config ":               files,
		"run ":                        files,
		"analyze a b ":                files,
		"run --timeout ":              none,
	} {
		if out, err := execute("__complete " + line); err != nil || strings.Join(strings.Fields(out), " ") != want {
			t.Errorf("sluice %s<Tab>: got %q, %v; want %q", line, out, err, want)
		}
	}
}

func TestTheCommandsInTheDocsParse(t *testing.T) {
	root := testenv.Root(t)
	general, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	byReader, _ := filepath.Glob(filepath.Join(root, "docs", "*", "*.md"))
	pages := append(general, byReader...)
	checked := 0
	for _, page := range append(pages, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```").FindAllStringSubmatch(string(text), -1) {
			for _, args := range invocations(t, block[1]) {
				if _, err := parse(args); err != nil {
					t.Errorf("%s: sluice %q: %v", filepath.Base(page), args, err)
				}
				checked++
			}
		}
	}
	if checked == 0 {
		t.Error("the docs show no commands")
	}
}
