package reader

import (
	"fmt"
	"os"
	"syscall"
)

// limitMemory lets the address space grow by some bytes. The runtime has already reserved much that it will never use.
func limitMemory(bytes uint64) error {
	// If the host runs short first, the kernel should end this process and not its parent. That is only a hint.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var pages uint64
	if _, err := fmt.Sscan(string(statm), &pages); err != nil {
		return err
	}
	return lower(syscall.RLIMIT_AS, pages*uint64(os.Getpagesize())+bytes)
}
