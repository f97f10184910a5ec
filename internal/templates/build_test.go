package templates_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/templatetest"
)

func TestBuildRecordsWhatItInstalled(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a root file system")
	}
	m, err := templatetest.Store(t).Get(t.Context(), templatetest.Name)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"bash", "c", "javascript", "python", "typescript"}; !slices.Equal(m.Runs, want) {
		t.Errorf("runs %v, want %v", m.Runs, want)
	}
	if !slices.ContainsFunc(m.Packages, func(p string) bool { return strings.HasPrefix(p, "deb:tcc@") }) {
		t.Errorf("no tcc among %v", m.Packages)
	}
}
