package remote

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice-run/sluice/sandboxes"
)

// A Set holds a back end's open sandboxes. The zero value is ready for use.
type Set struct {
	mu     sync.Mutex
	open   map[*Sandbox]bool
	closed bool
}

// Add holds a sandbox until it is closed. If the set is closed, Add closes the
// sandbox and fails.
func (set *Set) Add(s *Sandbox) error {
	s.mu.Lock()
	s.onClose = func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		delete(set.open, s)
	}
	s.mu.Unlock()

	set.mu.Lock()
	closed := set.closed
	if !closed {
		if set.open == nil {
			set.open = map[*Sandbox]bool{}
		}
		set.open[s] = true
	}
	set.mu.Unlock()
	if closed {
		return errors.Join(ErrClosed, s.Close())
	}
	return nil
}

// Close destroys every sandbox in the set.
func (set *Set) Close() error {
	set.mu.Lock()
	set.closed = true
	open := maps.Clone(set.open)
	set.mu.Unlock()

	results := make(chan error)
	for s := range open {
		go func() { results <- s.Close() }()
	}
	var err error
	for range open {
		err = errors.Join(err, <-results)
	}
	return err
}

// ErrClosed is what a back end answers once it has been closed.
var ErrClosed = fmt.Errorf("%w: it has been closed", sandboxes.ErrUnavailable)

// CheckSpec refuses what a back end cannot give.
func CheckSpec(info sandboxes.Info, spec sandboxes.Spec) error {
	switch {
	case spec.Root && !info.Root:
		return fmt.Errorf("%w: %s cannot give root: leave `root` out, or use a back end that can, such as gvisor",
			sandboxes.ErrUnsupported, info.Name)
	case !info.SharesFolders && slices.ContainsFunc(spec.Mounts, func(m sandboxes.Mount) bool { return m.Source != "" }):
		return fmt.Errorf("%w: %s cannot mount a folder of the worker", sandboxes.ErrUnsupported, info.Name)
	case spec.Login != "" && !sandboxes.ValidLogin(spec.Login):
		return fmt.Errorf("%w: %.40q cannot be the name of the programs' user", sandboxes.ErrUnsupported, spec.Login)
	}
	return CheckLimits(spec.Limits)
}

// CheckLimits refuses limits that no back end could enforce.
func CheckLimits(l sandboxes.Limits) error {
	for _, limit := range []struct {
		name               string
		value, least, most float64
	}{
		{"memory in MB", float64(l.MemoryMB), 1, 1 << 24},
		{"CPUs", l.CPUs, 0.01, 4096},
		{"processes", float64(l.Processes), 1, 1 << 19},
		{"disk in MB", float64(l.DiskMB), 1, 1 << 24},
	} {
		if ok := limit.least <= limit.value && limit.value <= limit.most; !ok { // NaN too
			return fmt.Errorf("%w: the limit on %s is %v, and must be from %v to %.0f",
				sandboxes.ErrUnsupported, limit.name, limit.value, limit.least, limit.most)
		}
	}
	return nil
}

// FindAgent finds sluice-agent as [FindProgram] does.
func FindAgent(path string) (string, error) {
	if found, ok := FindProgram(path, "sluice-agent"); ok {
		return found, nil
	}
	if path != "" {
		return "", fmt.Errorf("%w: the agent %s is not an executable file", sandboxes.ErrUnavailable, path)
	}
	return "", fmt.Errorf("%w: sluice-agent is neither beside this program nor on PATH: install both with `go install ./cmd/...`",
		sandboxes.ErrUnavailable)
}

// FindProgram returns a program's absolute path: the given one if there is one,
// or else that of the named program beside the running one or on PATH.
func FindProgram(path, name string) (string, bool) {
	candidates := []string{cmp.Or(path, name)}
	if self, err := os.Executable(); err == nil && path == "" {
		candidates = []string{filepath.Join(filepath.Dir(self), name), name}
	}
	for _, candidate := range candidates {
		if found, err := exec.LookPath(candidate); err == nil {
			found, err = filepath.Abs(found)
			return found, err == nil
		}
	}
	return "", false
}
