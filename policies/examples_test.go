package policies_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/policies"
)

func TestEachExamplePassesOverTheDefaultBundle(t *testing.T) {
	folders, err := os.ReadDir("examples")
	if err != nil {
		t.Fatal(err)
	}
	bundles := map[string]policies.Bundle{"default": policies.Default(), "together": policies.Default()}
	for _, folder := range folders {
		if !folder.IsDir() {
			continue
		}
		example, err := policies.Load(filepath.Join("examples", folder.Name()))
		if err != nil {
			t.Fatal(err)
		}
		before := len(bundles["together"])
		bundles[folder.Name()] = policies.Default()
		maps.Copy(bundles[folder.Name()], example)
		maps.Copy(bundles["together"], example)
		if len(bundles["together"]) != before+len(example) {
			t.Errorf("%s would replace another file", folder.Name())
		}
	}
	for name, bundle := range bundles {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if err := policies.Check(bundle, true); err != nil {
				t.Error(err)
			}
			if report, err := policies.Test(t.Context(), bundle); err != nil || len(report.Failures) > 0 || report.Coverage < 95 {
				t.Errorf("got %+v, %v", report, err)
			}
			archive, err := bundle.Pack()
			path := filepath.Join(t.TempDir(), "bundle.tar.gz")
			if err != nil || os.WriteFile(path, archive, 0o644) != nil {
				t.Fatal(err)
			}
			if out, err := exec.Command(testenv.Tool(t, "opa"), "test", "--timeout", "1m", "--bundle", path).CombinedOutput(); err != nil {
				t.Errorf("opa test: %v\n%s", err, out)
			}
		})
	}
}
