package providertest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
)

// KeyFile saves a key as Notepad would, for tests that run in parallel and so
// cannot set a variable.
func KeyFile(t *testing.T, key string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(file, []byte("\ufeff"+key+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// Image returns settings whose default template is this image.
func Image(name string) hosted.Config {
	return hosted.Config{Templates: map[string]hosted.Template{hosted.DefaultTemplate: {Image: name}}}
}

// Refused checks that opening the back end, or else starting a sandbox, fails in
// these words, and that no instance is left.
func (s Subject) Refused(t *testing.T, config hosted.Config, want error, words string) {
	t.Helper()
	config.Agent, config.StateDir = testenv.Agent(t), t.TempDir()
	backend, err := s.Open(config)
	if err == nil {
		var box sandboxes.Sandbox
		if box, err = backend.Start(t.Context(), Spec()); err == nil {
			box.Close()
		}
		_ = backend.Close() // with a wrong key its sweep fails too
	}
	if !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %q and %q", err, want, words)
	}
	if left := s.Fleet.List(); len(left) > 0 {
		t.Fatalf("%d instances were left after %v", len(left), err)
	}
}
