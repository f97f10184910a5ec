package store

import (
	"encoding/json"
	"testing"
	"time"
)

// If a stronger back end were forgotten while it is down, policy would settle for a weaker one.
func TestADownWorkerIsForgottenOnlyForItsSuccessor(t *testing.T) {
	for backend, want := range map[string]int{"gvisor": 1, "local": 2} {
		down, _ := json.Marshal(Worker{Name: "host", Started: time.Now().Add(-time.Hour), Backends: []Backend{{Name: "gvisor"}}})
		up, _ := json.Marshal(Worker{Name: "host", Started: time.Now(), Backends: []Backend{{Name: backend}}})
		workers := Workers{
			mirror: &mirror{values: map[string]mirrored{"down": {down, time.Now().Add(-time.Minute)}, "up": {up, time.Now()}}},
		}
		if got := workers.All(); len(got) != want {
			t.Errorf("after a worker with %s starts: %v", backend, got)
		}
	}
}
