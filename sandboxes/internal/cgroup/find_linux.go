package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A Parent is where this process may make groups.
type Parent struct {
	V2 bool
	// Dirs holds a folder for each controller. Under version 2 they are all one.
	Dirs map[string]string
}

var controllers = []string{"memory", "pids", "cpu", "cpuacct"}

// workerLeaf is where a worker moves itself under version 2, in which a group
// cannot both hold processes and limit its children.
const workerLeaf = "sluice-worker"

// Find returns the place for new groups, or an error that says how to get one.
func Find() (*Parent, error) { return find() }

var find = sync.OnceValues(func() (*Parent, error) {
	membership, err1 := os.ReadFile("/proc/self/cgroup")
	mounts, err2 := os.ReadFile("/proc/self/mountinfo")
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	own := locate(string(membership), string(mounts))
	if own["memory"].dir != "" {
		return findV1(own)
	}
	return findV2(own[""])
})

// A place is this process's group in one hierarchy.
type place struct{ mount, dir string }

// locate finds the process's groups, by controller. Version 2's has no name.
func locate(membership, mounts string) map[string]place {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for name := range strings.SplitSeq(fields[1], ",") {
				paths[name] = fields[2]
			}
		}
	}
	own := map[string]place{}
	for line := range strings.Lines(mounts) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || source[0] != "cgroup" && source[0] != "cgroup2" {
			continue
		}
		names := []string{""}
		if source[0] == "cgroup" {
			names = strings.Split(source[2], ",")
		}
		for _, name := range names {
			// A container may see only a part of the hierarchy.
			if rel, err := filepath.Rel(mount[3], paths[name]); err == nil && filepath.IsLocal(rel) {
				own[name] = place{mount: mount[4], dir: filepath.Join(mount[4], rel)}
			}
		}
	}
	return own
}

func findV1(own map[string]place) (*Parent, error) {
	p := &Parent{Dirs: map[string]string{}}
	for _, name := range controllers {
		dir := own[name].dir
		if dir == "" || !writable(dir) || !writable(dir+"/tasks") {
			return nil, fmt.Errorf("this user may not make %s cgroups (version 1): run Sluice as root, or on a host with cgroup v2", name)
		}
		p.Dirs[name] = dir
	}
	return p, nil
}

// findV2 prefers the process's own group, so that sandboxes stay within its
// limits. If others share that, it takes the nearest one above that will do.
func findV2(own place) (*Parent, error) {
	dir := own.dir
	if filepath.Base(dir) == workerLeaf {
		dir = filepath.Dir(dir)
	} else if dir != "" && delegated(dir) && slices.Equal(words(dir+"/cgroup.procs"), []string{strconv.Itoa(os.Getpid())}) {
		// If this fails so does the next step, for this folder.
		leaf := filepath.Join(dir, workerLeaf)
		_ = os.Mkdir(leaf, 0o755)
		_ = write(leaf+"/cgroup.procs", "0")
	}
	for ; dir != "" && strings.HasPrefix(dir, own.mount); dir = filepath.Dir(dir) {
		if delegated(dir) && write(dir+"/cgroup.subtree_control", "+memory +pids +cpu") == nil {
			p := &Parent{V2: true, Dirs: map[string]string{}}
			for _, name := range controllers {
				p.Dirs[name] = dir
			}
			return p, nil
		}
	}
	return nil, errors.New("no cgroup with the memory, pids and cpu controllers is delegated to this user: " +
		"set Delegate=yes in the systemd unit, or start Sluice with `systemd-run --user --scope -p Delegate=yes`")
}

func delegated(dir string) bool {
	have := words(dir + "/cgroup.controllers")
	return writable(dir) && writable(dir+"/cgroup.procs") &&
		slices.Contains(have, "memory") && slices.Contains(have, "pids") && slices.Contains(have, "cpu")
}

func writable(path string) bool { return unix.Access(path, unix.W_OK) == nil }

// words returns nothing for a file that this kernel does not have.
func words(file string) []string {
	text, _ := os.ReadFile(file)
	return strings.Fields(string(text))
}

func write(file, value string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
