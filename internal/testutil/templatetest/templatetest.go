// Package templatetest gives tests and benchmarks one real template. It may
// import package templates and testenv.
package templatetest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

// Name is the template that [Store] holds. It runs Python, JavaScript, Bash and C.
const Name = "test"

// Dir returns the folder of [Store].
func Dir(tb testing.TB) string {
	tb.Helper()
	return filepath.Join(testenv.Root(tb), ".tools", "templates")
}

// Store returns a store that holds [Name]. The first caller in a checkout builds
// it, from the shipped recipe for C less the packages that no test uses.
func Store(tb testing.TB) *templates.Store {
	tb.Helper()
	testenv.FullOnly(tb, "builds a root file system")
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
	}
	text, err := templates.ShippedRecipe("c")
	must(err)
	recipe, err := templates.ParseRecipe(text)
	must(err)
	recipe.Packages = slices.DeleteFunc(recipe.Packages, func(name string) bool {
		return slices.Contains([]string{"apt", "npm", "python3-pip", "python3-venv", "jq"}, name)
	})
	recipe.Description = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, recipe)))

	must(os.MkdirAll(Dir(tb), 0o755))
	lock, err := os.Open(Dir(tb))
	must(err)
	defer lock.Close()
	must(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	store, err := templates.Open(Dir(tb), nil)
	must(err)
	tb.Cleanup(func() { store.Close() })
	if m, err := store.Get(tb.Context(), Name); err != nil || m.Description != recipe.Description {
		testenv.Tool(tb, "mmdebstrap")
		var log bytes.Buffer
		if _, err := store.Build(tb.Context(), Name, recipe, &log); err != nil {
			tb.Fatalf("%v\n%s", err, &log)
		}
	}
	_, err = store.Resolve(tb.Context(), Name)
	must(err)
	return store
}
