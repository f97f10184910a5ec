package templates

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/sandboxes"
)

// Settings are the parts of a template that are not files.
type Settings struct {
	Description string               `yaml:"description"`
	Env         map[string]string    `yaml:"env"`
	Languages   []sandboxes.Language `yaml:"languages"`
}

// A Recipe says how to build a template from Debian's packages.
type Recipe struct {
	Settings `yaml:",inline"`
	// From names a shipped recipe that this one adds to.
	From string `yaml:"from"`
	// Suite is a Debian release, such as "trixie".
	Suite string `yaml:"suite"`
	// Mirrors are URLs or apt source lines. Empty means mmdebstrap's default.
	Mirrors  []string `yaml:"mirrors"`
	Packages []string `yaml:"packages"`
	// Run holds shell commands for the new root, once the packages are in it.
	Run []string `yaml:"run"`
}

// MaxRecipeBytes bounds a recipe or a file of settings.
const MaxRecipeBytes = 1 << 20

//go:embed recipes/*.yaml
var shipped embed.FS

var (
	packagePattern = pattern(`^[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?(=[A-Za-z0-9+.:~-]+|/[a-z-]+)?$`)
	suitePattern   = pattern(`^[a-z][a-z-]*$`)
	envPattern     = pattern(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// ShippedRecipes names the recipes that are part of the program.
func ShippedRecipes() []string {
	entries, _ := shipped.ReadDir("recipes")
	var names []string
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
	}
	return names
}

// ShippedRecipe returns the text of one of [ShippedRecipes].
func ShippedRecipe(name string) ([]byte, error) {
	text, err := shipped.ReadFile("recipes/" + name + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("no recipe named %q is shipped; there are %s", name, strings.Join(ShippedRecipes(), ", "))
	}
	return text, nil
}

// ParseRecipe reads a recipe and folds in the one that it adds to.
func ParseRecipe(text []byte) (Recipe, error) {
	var r Recipe
	if err := decodeYAML(text, &r, "description, from, suite, mirrors, packages, run, env and languages"); err != nil {
		return Recipe{}, err
	}
	if r.From != "" {
		text, err := ShippedRecipe(r.From)
		if err != nil {
			return Recipe{}, fmt.Errorf("from: %w", err)
		}
		parent, err := ParseRecipe(text)
		if err != nil {
			return Recipe{}, err
		}
		r.inherit(parent)
	}
	return r, r.check()
}

// ParseSettings reads the settings of an imported template.
func ParseSettings(text []byte) (Settings, error) {
	var s Settings
	if err := decodeYAML(text, &s, "description, env and languages"); err != nil {
		return Settings{}, err
	}
	return s, s.check()
}

func decodeYAML(text []byte, into any, keys string) error {
	if len(text) > MaxRecipeBytes {
		return fmt.Errorf("over %d MiB long", MaxRecipeBytes>>20)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err := decoder.Decode(into)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("it is empty; the keys are %s", keys)
	}
	if mistakes, ok := errors.AsType[*yaml.TypeError](err); ok {
		mistake, _, _ := strings.Cut(mistakes.Errors[0], " in type ")
		return fmt.Errorf("%s; the keys are %s, and a language has name, aliases, file and run (a list)", mistake, keys)
	}
	return err
}

func (r *Recipe) inherit(parent Recipe) {
	r.From = ""
	r.Suite = cmp.Or(r.Suite, parent.Suite)
	if len(r.Mirrors) == 0 {
		r.Mirrors = parent.Mirrors
	}
	r.Packages = slices.Concat(parent.Packages, r.Packages)
	r.Run = slices.Concat(parent.Run, r.Run)
	env := map[string]string{}
	maps.Copy(env, parent.Env)
	maps.Copy(env, r.Env)
	r.Env = env
	r.Languages = withLanguages(r.Languages, parent.Languages)
}

// withLanguages adds the inherited languages whose names are not taken.
func withLanguages(own, inherited []sandboxes.Language) []sandboxes.Language {
	for _, l := range inherited {
		if !slices.ContainsFunc(own, func(mine sandboxes.Language) bool { return mine.Name == l.Name }) {
			own = append(own, l)
		}
	}
	return own
}

func (r Recipe) check() error {
	if !suitePattern().MatchString(r.Suite) {
		return errors.New(`a recipe needs "from: base", or a Debian release such as "suite: trixie"`)
	}
	for _, name := range r.Packages {
		if !packagePattern().MatchString(name) {
			return fmt.Errorf("packages: %q is not the name of a Debian package", name)
		}
	}
	for _, mirror := range r.Mirrors {
		if !strings.Contains(mirror, "://") || strings.HasPrefix(mirror, "-") {
			return fmt.Errorf("mirrors: %q is neither a URL nor an apt source line", mirror)
		}
	}
	return r.Settings.check()
}

func (s Settings) check() error {
	for name, value := range s.Env {
		if !envPattern().MatchString(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("env: %q cannot be an environment variable", name)
		}
	}
	return checkLanguages(s.Languages)
}
