package template_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sluice-run/sluice/cmd/sluice/internal/cli/template"
	"github.com/sluice-run/sluice/internal/templates"
)

func TestFromImportToRemoval(t *testing.T) {
	store := t.TempDir()
	t.Chdir(t.TempDir())
	err := errors.Join(
		os.MkdirAll("root/bin", 0o755),
		os.WriteFile(filepath.Join("root", "bin", "lua"), nil, 0o755),
		os.WriteFile("lua.yaml",
			[]byte(`{description: "red\e[31m", languages: [{name: lua, file: main.lua, run: [lua, main.lua]}]}`), 0o644),
		os.WriteFile("My Recipe.yaml", []byte("from: base"), 0o644),
	)
	if err != nil {
		t.Fatal(err)
	}
	run := func(want string, args ...string) []byte {
		t.Helper()
		var out bytes.Buffer
		cmd := template.Command(func(*cobra.Command) (*templates.Store, error) { return templates.Open(store, nil) }, nil)
		cmd.SetArgs(args)
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		err := cmd.ExecuteContext(t.Context())
		if !strings.Contains(out.String(), want) || (err != nil) != strings.HasPrefix(want, "Error") {
			t.Errorf("%v printed %q (%v), want %q", args, &out, err, want)
		}
		return out.Bytes()
	}

	run("sluice template build base", "list")
	run("[]", "list", "--json")
	run("and runs lua", "import", "mine", "root", "--settings", "lua.yaml")
	run("red [31m", "list")
	var list []templates.Manifest
	if err := json.Unmarshal(run("mine", "list", "--json"), &list); err != nil ||
		len(list) != 1 || list[0].Languages[0].File != "main.lua" {
		t.Errorf("listed %+v, %v", list, err)
	}
	run("", "rm", "mine")
	run(`Error: no such template: "mine"`, "rm", "mine")

	run("tcc", "recipe", "c")
	run(`Error: no recipe named "rust"`, "build", "rust")
	run(`Error: "My Recipe" is no template name`, "build", "My Recipe.yaml")
	run("Error: lua.yaml: a recipe needs", "build", "lua.yaml")
	run("Error: --target is for a Dockerfile", "build", "base", "--target", "x")
	run("Error: ./Dockerfile is no recipe", "build", "./Dockerfile")
	run(`Error: unknown command "lsit"`, "lsit")
}
