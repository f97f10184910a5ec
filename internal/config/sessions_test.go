package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestASessionKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	read := func(content string) (string, error) {
		s := Sessions{KeyFile: filepath.Join(t.TempDir(), "key")}
		if err := os.WriteFile(s.KeyFile, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		key, err := s.Key()
		return string(key), err
	}
	want := strings.Repeat("k", 44)
	for _, saved := range []string{want, want + "\n", "\uFEFF" + want + "\r\n"} {
		if got, err := read(saved); got != want || err != nil {
			t.Errorf("%q reads as %q, %v", saved, got, err)
		}
	}
	if _, err := read("short\n"); err == nil || !strings.Contains(err.Error(), "holds 5 bytes") {
		t.Errorf("a short key: %v", err)
	}
}
