package cgroup

import (
	"encoding/json"
	"os"
	"path/filepath"
)

const recordFile = "cgroups.json"

// Record notes in a state folder where its groups are made. Whoever sweeps up
// after it may be running in another.
func (p *Parent) Record(dir string) error {
	record, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordFile), record, 0o600)
}

// SweepRecorded is [Parent.Sweep] for the parent that a state folder names.
func SweepRecorded(dir, prefix string) error {
	var p Parent
	// A worker that left no whole record died before it made a group.
	if record, _ := os.ReadFile(filepath.Join(dir, recordFile)); json.Unmarshal(record, &p) == nil {
		return p.Sweep(prefix)
	}
	return nil
}
