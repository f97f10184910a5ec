package provider

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// A stubborn driver deletes every instance but "b".
type stubborn struct {
	Driver
	deleted []string
}

var errStuck = errors.New("the instance is stuck")

func (d *stubborn) Delete(_ context.Context, id string) error {
	if id == "b" {
		return errStuck
	}
	d.deleted = append(d.deleted, id)
	return nil
}

func TestAStuckInstanceHoldsUpNoOther(t *testing.T) {
	dir, driver := t.TempDir(), new(stubborn)
	for _, id := range []string{"a", "b", "c", "d"} {
		if err := os.WriteFile(filepath.Join(dir, id), []byte(id), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	b := &backend{Provider: Provider{Driver: driver}, wanted: map[string]bool{"d": true}}
	err := b.deleteRecorded(t.Context(), dir)
	slices.Sort(driver.deleted)
	if !errors.Is(err, errStuck) || !slices.Equal(driver.deleted, []string{"a", "c"}) {
		t.Errorf("deleted %v: %v", driver.deleted, err)
	}
	if left, _ := filepath.Glob(filepath.Join(dir, "*")); !slices.Equal(left, []string{filepath.Join(dir, "b"), filepath.Join(dir, "d")}) {
		t.Errorf("the records left are %v", left)
	}
}
