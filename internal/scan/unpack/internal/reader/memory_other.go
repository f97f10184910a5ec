//go:build !linux

package reader

import (
	"os"
	"runtime/metrics"
	"time"
)

// limitMemory watches the runtime's own count, since macOS enforces no limit on the address space.
func limitMemory(bytes uint64) error {
	go func() {
		used := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
		for range time.Tick(20 * time.Millisecond) {
			metrics.Read(used)
			if used[0].Value.Uint64() > bytes {
				os.Exit(1)
			}
		}
	}()
	return nil
}
