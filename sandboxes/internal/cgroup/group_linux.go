package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
)

// Limits are a sandbox's, with room added for whatever runs it. Only memory,
// CPUs and processes are used.
type Limits = sandboxes.Limits

// A Group is one sandbox's cgroup.
type Group struct {
	parent *Parent
	name   string
	paced  bool
}

// New makes a group.
func (p *Parent) New(name string, limits Limits) (*Group, error) {
	g := &Group{parent: p, name: name}
	var err error
	for _, dir := range g.dirs() {
		err = errors.Join(err, os.Mkdir(dir, 0o755))
	}
	if err == nil {
		err = g.Set(limits)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("making a cgroup: %w", err), g.Remove())
	}
	return g, nil
}

// Sweep removes the groups whose names begin with prefix, and all that runs in them.
func (p *Parent) Sweep(prefix string) error {
	var errs []error
	for _, dir := range (&Group{parent: p}).dirs() {
		entries, _ := os.ReadDir(dir) // the parent itself may be gone
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
				g := &Group{parent: p, name: entry.Name()}
				_ = g.Pace(1) // even dying takes CPU time, and an idle session has next to none
				errs = append(errs, g.Remove())
			}
		}
	}
	return errors.Join(errs...)
}

// Set changes the limits.
func (g *Group) Set(l Limits) error {
	const period = 100_000 // microseconds
	memory, quota := strconv.FormatInt(int64(l.MemoryMB)<<20, 10), strconv.Itoa(max(int(l.CPUs*period), 1000))
	settings := [][2]string{{"memory.limit_in_bytes", memory}, {"cpu.cfs_quota_us", quota}, {"memory.swappiness", "0"}}
	if g.parent.V2 {
		settings = [][2]string{{"memory.max", memory}, {"cpu.max", quota + " " + strconv.Itoa(period)}, {"memory.swap.max", "0"}}
	}
	for _, setting := range append(settings, [2]string{"pids.max", strconv.Itoa(l.Processes)}) {
		err := write(g.file(setting[0]), setting[1])
		switch {
		case setting[0] == "memory.swap.max" && errors.Is(err, fs.ErrNotExist): // a kernel without swap
		case setting[0] == "cpu.cfs_quota_us" && errors.Is(err, unix.EINVAL): // the parent's limit is lower, and already applies
			if err := write(g.file(setting[0]), "-1"); err != nil {
				return err
			}
		case err != nil:
			return err
		}
	}
	return nil
}

// Pace changes the CPU share of a group whose other limits are settled. It counts
// by the second, so that the share can be as small as a thousandth.
func (g *Group) Pace(cpus float64) error {
	const period = 1_000_000 // microseconds
	quota := strconv.Itoa(max(int(cpus*period), 1000))
	if g.parent.V2 {
		return write(g.file("cpu.max"), quota+" "+strconv.Itoa(period))
	}
	if !g.paced {
		if err := write(g.file("cpu.cfs_period_us"), strconv.Itoa(period)); err != nil {
			return err
		}
		g.paced = true
	}
	err := write(g.file("cpu.cfs_quota_us"), quota)
	if errors.Is(err, unix.EINVAL) { // the parent's limit is lower, and already applies
		return write(g.file("cpu.cfs_quota_us"), "-1")
	}
	return err
}

// Weigh sets the group's weight among its siblings, as a fraction of the usual one.
func (g *Group) Weigh(weight float64) error {
	if g.parent.V2 {
		return write(g.file("cpu.weight"), strconv.Itoa(max(int(100*weight), 1)))
	}
	return write(g.file("cpu.shares"), strconv.Itoa(max(int(1024*weight), 2)))
}

// Start starts a command that is in the group from its first instruction.
func (g *Group) Start(cmd *exec.Cmd) error {
	if !g.parent.V2 {
		done := make(chan error, 1)
		go g.startV1(cmd, done)
		return <-done
	}
	dir, err := os.Open(g.dirs()[0])
	if err != nil {
		return err
	}
	defer dir.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

// startV1 moves one thread into the group, forks from it, and moves it back. So the child is never outside
// the group, and a thread that moves itself does not wait for the kernel's global lock.
func (g *Group) startV1(cmd *exec.Cmd, done chan<- error) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// The whole worker's memory is charged to wherever this thread is.
		other := make(chan error, 1)
		go g.startV1(cmd, other)
		done <- <-other
		runtime.UnlockOSThread()
		return
	}
	var err, stranded error
	for _, dir := range g.dirs() {
		err = errors.Join(err, write(dir+"/tasks", "0"))
	}
	if err == nil {
		err = cmd.Start()
	}
	for _, dir := range g.dirs() {
		stranded = errors.Join(stranded, write(filepath.Dir(dir)+"/tasks", "0"))
	}
	if stranded == nil { // else the thread ends with this goroutine
		runtime.UnlockOSThread()
	}
	done <- err
}

// Usage measures the group. What this kernel does not count is zero.
func (g *Group) Usage() remote.Usage {
	if g.parent.V2 {
		return remote.Usage{
			CPUTime:         time.Duration(g.number("cpu.stat", "usage_usec")) * time.Microsecond,
			PeakMemoryBytes: g.number("memory.peak", ""),
			OOMKills:        int(g.number("memory.events", "oom_kill")),
		}
	}
	return remote.Usage{
		CPUTime:         time.Duration(g.number("cpuacct.usage", "")),
		PeakMemoryBytes: g.number("memory.max_usage_in_bytes", ""),
		OOMKills:        int(g.number("memory.oom_control", "oom_kill")),
	}
}

// number reads the value after a key, or the file's only one. It is on the
// request path, so it avoids what package os would add.
func (g *Group) number(file, key string) int64 {
	fd, err := unix.Open(g.file(file), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var buf [512]byte
	n, _ := unix.Read(fd, buf[:])
	fields := strings.Fields(string(buf[:max(n, 0)]))
	at := slices.Index(fields, key) + 1
	if at >= len(fields) || at == 0 && key != "" {
		return 0
	}
	value, _ := strconv.ParseInt(fields[at], 10, 64)
	return value
}

// Remove kills all that is in the group, and deletes it.
func (g *Group) Remove() error {
	deadline := time.Now().Add(30 * time.Second)
	for _, dir := range g.dirs() {
		for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
			err := unix.Rmdir(dir)
			if err == nil || errors.Is(err, fs.ErrNotExist) {
				break
			}
			if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
				return &fs.PathError{Op: "remove cgroup", Path: dir, Err: err}
			}
			kill(dir)
			time.Sleep(pause)
		}
	}
	return nil
}

func kill(dir string) {
	if write(dir+"/cgroup.kill", "1") == nil {
		return
	}
	// Open a handle to each process, and then check that it is still in the group, so that a reused id is
	// never killed.
	handles := map[string]*os.Process{}
	for _, word := range words(dir + "/cgroup.procs") {
		if pid, _ := strconv.Atoi(word); pid > 0 && pid != os.Getpid() && handles[word] == nil {
			handles[word], _ = os.FindProcess(pid) // never fails on Linux
		}
	}
	members := words(dir + "/cgroup.procs")
	for word, process := range handles {
		if slices.Contains(members, word) {
			_ = process.Kill() // it may have ended by itself
		}
		_ = process.Release()
	}
}

func (g *Group) file(name string) string {
	controller, _, _ := strings.Cut(name, ".")
	return filepath.Join(g.parent.Dirs[controller], g.name, name)
}

// dirs returns each of the group's folders once: controllers can share a hierarchy.
func (g *Group) dirs() []string {
	dirs := slices.Compact(slices.Sorted(maps.Values(g.parent.Dirs)))
	for i, dir := range dirs {
		dirs[i] = filepath.Join(dir, g.name)
	}
	return dirs
}
