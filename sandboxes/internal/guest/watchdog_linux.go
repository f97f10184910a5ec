package guest

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A watchdog measures memory from inside the sandbox.
//
// To the host, gVisor is one program, so its cgroup's OOM kill would take the agent too. The watchdog stops
// the program first. A program can overshoot for 40 ms, by at most the cgroup's headroom.
type watchdog struct {
	mode string
	// idle is what the kernel and the agent used before any program.
	idle int64
	// killFile counts the kernel's out-of-memory kills, and kills is the last count.
	killFile string
	kills    int64
}

func (w *watchdog) start(setup wire.Setup) {
	w.mode = setup.Watch
	diskIsOutside = setup.DiskMounted
	var candidates []string
	switch w.mode {
	case wire.WatchKernel:
		w.idle = kernelMemory()
		candidates = []string{"/proc/vmstat"}
	case wire.WatchCgroup:
		candidates = []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"}
	}
	for _, file := range candidates {
		if text := slurp(file); bytes.Contains(text, []byte("oom_kill ")) {
			w.killFile, w.kills = file, field(text, "oom_kill ")
		}
	}
}

// killed reports whether the kernel has killed for memory since the last call.
func (w *watchdog) killed() bool {
	if w.killFile == "" {
		return false
	}
	before := w.kills
	w.kills = max(before, field(slurp(w.killFile), "oom_kill "))
	return w.kills > before
}

// used returns the bytes that programs and their files hold, or zero if a
// cgroup sees to that.
func (w *watchdog) used(limit int64) int64 {
	switch w.mode {
	case wire.WatchKernel:
		return kernelMemory() - w.idle
	case wire.WatchProcesses:
		// The quick sum counts shared pages many times, so it can only acquit.
		if quick := processMemory(false); quick <= limit {
			return quick
		}
		return processMemory(true)
	}
	return 0
}

// kernelMemory is the memory that the kernel could not free if it had to.
func kernelMemory() int64 {
	info := slurp("/proc/meminfo")
	if bytes.Contains(info, []byte("\nSlab:")) {
		return (field(info, "MemTotal:") - field(info, "MemAvailable:")) << 10
	}
	// gVisor counts the template's mapped files as unavailable, though the
	// host shares and reclaims them. Its AnonPages includes the files in tmpfs,
	// and after a checkpoint even those of a tmpfs that it keeps on the host's disk.
	used := field(info, "AnonPages:") << 10
	if shared := field(info, "Shmem:") << 10; shared > 0 && diskIsOutside {
		used -= min(shared, diskUsed())
	}
	return used
}

// diskIsOutside reports that the sandbox's files are not in its memory. It is set before any program runs.
var diskIsOutside bool

func diskUsed() int64 {
	var disk unix.Statfs_t
	if unix.Statfs(wire.WorkDir, &disk) != nil {
		return 0
	}
	return int64(disk.Blocks-disk.Bfree) * int64(disk.Bsize) //nolint:unconvert // narrower on 32-bit systems
}

func processMemory(exact bool) int64 {
	var total int64
	if !diskIsOutside {
		total = diskUsed()
	}
	for _, pid := range programs() {
		if exact {
			// A process can make its map unreadable, but not its status.
			if kB, ok := share(pid); ok {
				total += kB << 10
				continue
			}
		}
		text := slurp(procFile(pid, "status"))
		total += (field(text, "RssAnon:") + field(text, "RssShmem:")) << 10
	}
	return total
}

// share returns what a process holds, in kB, with shared pages divided among their users.
func share(pid int) (kB int64, ok bool) {
	asParent(func() {
		before := mappedFromDisk(pid)
		text := slurp(procFile(pid, "smaps_rollup"))
		shared := field(text, "Pss_Shmem:")
		if shared > before { // A file may be mapped or unmapped between the readings.
			kB = max(shared-max(before, mappedFromDisk(pid)), 0)
		}
		kB, ok = kB+field(text, "Pss_Anon:"), len(text) > 0
	})
	return kB, ok
}

// mappedFromDisk returns a process's share, in kB, of the files that it has mapped
// from the sandbox's disk. They count as that already.
func mappedFromDisk(pid int) (kB int64) {
	var disk unix.Stat_t
	if unix.Stat(wire.WorkDir, &disk) != nil {
		return 0
	}
	device := fmt.Sprintf("%02x:%02x", unix.Major(disk.Dev), unix.Minor(disk.Dev))
	onDisk := false
	for line := range bytes.Lines(slurp(procFile(pid, "smaps"))) {
		switch words := bytes.Fields(line); {
		case len(words) > 4 && !bytes.HasSuffix(words[0], []byte(":")): // A mapping begins.
			onDisk = string(words[3]) == device && bytes.HasSuffix(words[1], []byte("s"))
		case onDisk:
			kB += field(line, "Pss:")
		}
	}
	return kB
}

// A throttle stands in for a CPU cgroup: it pauses the programs for as long as
// they are ahead of their share.
type throttle struct {
	cpus   float64
	last   time.Time
	used   time.Duration
	debt   time.Duration
	paused bool
}

// burst is how far ahead programs may run, and how much idle time they can save.
const burst = 100 * time.Millisecond

// adjust reports whether the programs have been running.
func (t *throttle) adjust() (busy bool) {
	now, used := time.Now(), cpuTime()
	busy = t.paused || used-t.used > now.Sub(t.last)/20
	if !t.last.IsZero() {
		earned := time.Duration(float64(now.Sub(t.last)) * t.cpus)
		t.debt = max(t.debt+max(used-t.used, 0)-earned, 0)
	}
	t.last, t.used = now, used
	if t.debt > burst {
		t.paused = true
		signalAll(unix.SIGSTOP)
	} else if t.paused {
		t.paused = false
		signalAll(unix.SIGCONT)
	}
	return busy
}

// cpuTime adds up the live processes, and the dead ones that have been reaped.
func cpuTime() time.Duration {
	var orphans unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &orphans) // cannot fail with these arguments
	total := time.Duration(orphans.Utime.Nano() + orphans.Stime.Nano())
	for _, pid := range programs() {
		total += processTime(pid)
	}
	return total
}

// processTime is the CPU time of a process, and of the children that it has waited for.
func processTime(pid int) (total time.Duration) {
	if fields := stat(pid); len(fields) >= 15 { // fields 14 to 17 are times
		for _, ticks := range fields[11:15] {
			total += time.Duration(number(ticks)) * 10 * time.Millisecond
		}
	}
	return total
}

// largestProcess returns the process that holds the most memory, or zero.
func largestProcess() (largest int) {
	var most int64
	for _, pid := range programs() {
		if kB := field(slurp(procFile(pid, "status")), "VmRSS:"); kB > most {
			largest, most = pid, kB
		}
	}
	return largest
}

// slurp returns nothing for the file of a process that has just ended.
func slurp(file string) []byte {
	text, _ := os.ReadFile(file)
	return text
}

// field returns the number after the label that starts a line, or zero.
func field(text []byte, label string) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(label)); ok {
			if fields := bytes.Fields(rest); len(fields) > 0 {
				return number(fields[0])
			}
		}
	}
	return 0
}

func number(text []byte) int64 {
	n, _ := strconv.ParseInt(string(text), 10, 64)
	return n
}
