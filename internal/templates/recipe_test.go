package templates_test

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func TestShippedRecipesAddToTheBaseHoweverTheyAreSaved(t *testing.T) {
	if got, want := templates.ShippedRecipes(), []string{"base", "browser", "c", "data-science"}; !slices.Equal(got, want) {
		t.Fatalf("shipped %v, want %v", got, want)
	}
	for _, name := range templates.ShippedRecipes() {
		text, err := templates.ShippedRecipe(name)
		must(t, err)
		clean, err := templates.ParseRecipe(text)
		must(t, err)
		if clean.Suite == "" || !slices.Contains(clean.Packages, "python3") || len(clean.Env) == 0 {
			t.Errorf("%s lacks the base: %+v", name, clean)
		}
		saved := append([]byte("\ufeff"), bytes.ReplaceAll(bytes.TrimSpace(text), []byte("\n"), []byte("\r\n"))...)
		if got, err := templates.ParseRecipe(saved); err != nil || !reflect.DeepEqual(got, clean) {
			t.Errorf("%s with a BOM and CRLF: %+v, %v", name, got, err)
		}
	}
}

func TestExamplesParse(t *testing.T) {
	read := func(name string) []byte {
		text, err := os.ReadFile(filepath.Join(testenv.Root(t), "examples", "templates", name))
		must(t, err)
		return text
	}
	if recipe, err := templates.ParseRecipe(read("lua.yaml")); err != nil || len(recipe.Languages) != 1 {
		t.Errorf("%+v, %v", recipe, err)
	}
	if settings, err := templates.ParseSettings(read("ruby-settings.yaml")); err != nil || len(settings.Languages) != 1 {
		t.Errorf("%+v, %v", settings, err)
	}
}

func TestMistakesInARecipeAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "it is empty",
		"packages: [git]":                     "from: base",
		"from: bass":                          "there are base, browser",
		"from: base\npackage: [git]":          "line 2: field package not found",
		"from: base\npackages: git":           "line 2",
		"from: base\npackages: [--help]":      "not the name of a Debian package",
		"from: base\nmirrors: ['--x=a://b']":  "neither a URL",
		"from: base\nenv: {'A=B': c}":         "cannot be an environment variable",
		"from: base\nlanguages: [{name: Go}]": "no language name",
		"from: base\nlanguages: [{name: go, file: ../main.go, run: [go]}]":            "plain file name",
		"from: base\nlanguages: [{name: go, file: main.go}]":                          "run must list",
		"from: base\nlanguages: [{name: go, aliases: [go], file: main.go, run: [g]}]": "used twice",
		strings.Repeat("#", templates.MaxRecipeBytes+1):                               "over 1 MiB",
	} {
		_, err := templates.ParseRecipe([]byte(text))
		wantError(t, err, want)
	}
}

func TestALanguageNeedsItsProgram(t *testing.T) {
	settings, err := templates.ParseSettings([]byte("languages: [{name: lua, file: main.lua, run: [lua, main.lua]}]"))
	must(t, err)
	_, err = open(t, t.TempDir(), nil).ImportArchive(t.Context(), "lua", bytes.NewReader(archive(t, shell)), settings)
	wantError(t, err, `runs "lua", which is not in the template's PATH`)
}
