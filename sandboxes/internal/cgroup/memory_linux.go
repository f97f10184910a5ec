package cgroup

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// MemoryMB returns the memory that the sandboxes below a parent share: the host's, or the tightest limit on a group
// above them. With no parent they are in this process's own group.
func MemoryMB(parent *Parent) int {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // It cannot fail with this argument.
	// Without these two there is no group to look at.
	membership, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	own := locate(string(membership), string(mounts))
	at, isV1 := own["memory"]
	if !isV1 {
		at = own[""]
	}
	if parent != nil {
		at.dir = parent.Dirs["memory"]
	}
	return int(tightest(at, uint64(host.Totalram)*uint64(host.Unit)) >> 20) //nolint:unconvert // narrower on 32-bit systems
}

// tightest lowers a number of bytes to the limits on a group and on those above it.
func tightest(at place, limit uint64) uint64 {
	lower := func(text string) {
		if bytes, err := strconv.ParseUint(text, 10, 64); err == nil { // Version 2 writes "max" for none.
			limit = min(limit, bytes)
		}
	}
	if at.dir == "" {
		return limit
	}
	// Version 1 also tells of the groups that a container cannot see.
	stat := words(filepath.Join(at.dir, "memory.stat"))
	for i := 1; i < len(stat); i++ {
		if stat[i-1] == "hierarchical_memory_limit" {
			lower(stat[i])
		}
	}
	for dir := at.dir; ; dir = filepath.Dir(dir) {
		for _, file := range []string{"memory.limit_in_bytes", "memory.max", "memory.high"} {
			for _, text := range words(filepath.Join(dir, file)) {
				lower(text)
			}
		}
		if dir == at.mount || dir == filepath.Dir(dir) {
			return limit
		}
	}
}
