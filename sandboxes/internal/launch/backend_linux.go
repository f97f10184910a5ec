package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/rootfs"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A Runtime is one way to isolate.
type Runtime interface {
	// Command returns what starts a sandbox, and what its agent should do first.
	Command(Job) (*exec.Cmd, wire.Setup, error)
	// Overhead adds to a sandbox's limits what the runtime itself needs.
	Overhead(sandboxes.Limits) cgroup.Limits
	// BusyWhenIdle reports that a sandbox uses CPU time even while all its programs wait.
	BusyWhenIdle() bool
	// Clean removes what a sandbox left outside its folder, once it is dead.
	Clean(dir string) error
	// Advise adds the fix to an error from starting a sandbox, if it knows one.
	Advise(error) error
	// Warnings lists weaknesses of the set-up.
	Warnings(context.Context) []string
}

// A Job is one sandbox to be started.
type Job struct {
	// Dir is a folder that the runtime may create. Its name is unique on the host.
	Dir string
	// Shared is a folder for what all of this back end's sandboxes use.
	Shared string
	Root   rootfs.Root
	Limits sandboxes.Limits
	// Sudo and Login are the spec's Root and Login.
	Sudo  bool
	Login string
	// Mounts name their sources as this host does.
	Mounts []wire.Mount
	// Soft reports that there is no cgroup.
	Soft bool
	// Image, if set, is the folder of a checkpoint to start from.
	Image string
}

// DiskDir is the folder for the sandbox's files, if the runtime keeps them on the host's disk.
func (j Job) DiskDir() string { return filepath.Join(j.Dir, "disk") }

// A Backend is a [sandboxes.Backend] over a [Runtime].
type Backend struct {
	info      sandboxes.Info
	runtime   Runtime
	templates sandboxes.Templates
	dir       *state.Dir
	cgroups   *cgroup.Parent
	noCgroups error
	serial    atomic.Int64
	open      remote.Set

	hosting sync.Mutex
	// hosts holds the host template, as it is without root and with it.
	hosts map[bool]rootfs.Root

	// life is held for reading by each start, so that Close can wait them out.
	life   sync.RWMutex
	closed bool
}

// New returns a back end. It sets the SoftLimits, SharesFolders and HostMemoryMB of its info itself.
func New(info sandboxes.Info, runtime Runtime, stateDir string, templates sandboxes.Templates) (sandboxes.Backend, error) {
	dir, err := state.Open(stateDir, info.Name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err)
	}
	b := &Backend{info: info, runtime: runtime, templates: templates, dir: dir, hosts: map[bool]rootfs.Root{}}
	b.cgroups, b.noCgroups = cgroup.Find()
	b.info.SoftLimits, b.info.SharesFolders = b.cgroups == nil, true
	b.info.HostMemoryMB = cgroup.MemoryMB(b.cgroups)
	if b.cgroups != nil {
		if err := b.cgroups.Record(dir.Path); err != nil {
			return nil, errors.Join(fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err), dir.Close())
		}
	}
	return b, nil
}

// Info implements [sandboxes.Backend].
func (b *Backend) Info() sandboxes.Info { return b.info }

// Warnings implements [sandboxes.Advisor].
func (b *Backend) Warnings(ctx context.Context) []string {
	warnings := b.runtime.Warnings(ctx)
	if b.noCgroups != nil {
		warnings = append(warnings, "Limits are soft, kept by rlimits and a watchdog, because "+b.noCgroups.Error()+".")
	}
	return warnings
}

// Start implements [sandboxes.Backend].
func (b *Backend) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	return b.start(ctx, spec, nil)
}

// start starts a sandbox, from a checkpoint if there is one.
func (b *Backend) start(ctx context.Context, spec sandboxes.Spec, checkpoint io.Reader) (sandboxes.Sandbox, error) {
	b.life.RLock()
	defer b.life.RUnlock()
	if b.closed {
		return nil, remote.ErrClosed
	}
	if err := remote.CheckSpec(b.info, spec); err != nil {
		return nil, err
	}
	if b.noCgroups != nil && !spec.Limits.AllowSoft {
		return nil, fmt.Errorf("%w: the grant does not accept soft limits, and %w", sandboxes.ErrUnsupported, b.noCgroups)
	}
	root, err := b.root(ctx, spec.Template, spec.Root)
	if err != nil {
		return nil, err
	}
	job := Job{
		Dir:    filepath.Join(b.dir.Path, fmt.Sprint(prefix(b.dir.Path), b.serial.Add(1))),
		Shared: b.dir.Path, Root: root, Limits: spec.Limits, Soft: b.cgroups == nil, Sudo: spec.Root, Login: spec.Login,
		Mounts: remote.Mounts(spec),
	}
	connect := remote.Connect
	if checkpoint != nil {
		job.Image, connect = imageDir(job), remote.Reconnect
		defer os.RemoveAll(job.Image)
		if err := b.unpack(ctx, job, checkpoint); err != nil {
			return nil, err
		}
	}
	machine, err := b.launch(job)
	if err != nil {
		return nil, b.runtime.Advise(fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err))
	}
	s, err := connect(ctx, machine, spec, root.Template)
	if errors.Is(err, sandboxes.ErrUnavailable) && checkpoint != nil {
		// The runtime's error is left out, since it may name files that a program chose.
		return nil, fmt.Errorf("%w: the checkpoint did not load on this host", sandboxes.ErrUnsupported)
	} else if errors.Is(err, sandboxes.ErrUnavailable) {
		return nil, b.runtime.Advise(err)
	} else if err != nil {
		return nil, err
	}
	if err := b.open.Add(s); err != nil {
		return nil, err
	}
	return s, nil
}

func (b *Backend) root(ctx context.Context, name string, writable bool) (rootfs.Root, error) {
	if name == "" || name == sandboxes.HostTemplate {
		return b.hostRoot(writable)
	}
	if b.templates == nil {
		return rootfs.Root{}, fmt.Errorf("%w: there is no template %q here, only %q",
			sandboxes.ErrUnsupported, name, sandboxes.HostTemplate)
	}
	template, err := b.templates.Resolve(ctx, name)
	return rootfs.Root{Template: template}, err
}

// hostRoot makes the host template at its first use, or the next if that fails.
func (b *Backend) hostRoot(writable bool) (rootfs.Root, error) {
	b.hosting.Lock()
	defer b.hosting.Unlock()
	if root, ok := b.hosts[writable]; ok {
		return root, nil
	}
	dir := filepath.Join(b.dir.Path, "host")
	if writable {
		dir += "-with-root"
	}
	root, err := rootfs.Host(dir, writable)
	if err != nil {
		return root, fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, errors.Join(err, os.RemoveAll(dir)))
	}
	b.hosts[writable] = root
	return root, nil
}

// Sweep implements [sandboxes.Backend]. Sandboxes end themselves when their
// worker dies, so it mostly finds empty cgroups and folders.
func (b *Backend) Sweep(context.Context) error {
	return b.dir.Sweep(func(dead string) error {
		errs := []error{cgroup.SweepRecorded(dead, prefix(dead))}
		entries, _ := os.ReadDir(dead) // another sweep may just have removed it
		for _, entry := range entries {
			if ok, _ := filepath.Match(prefix(dead)+"*", entry.Name()); ok {
				errs = append(errs, b.runtime.Clean(filepath.Join(dead, entry.Name())))
			}
		}
		return errors.Join(errs...)
	})
}

// Close implements [sandboxes.Backend].
func (b *Backend) Close() error {
	b.life.Lock()
	defer b.life.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	if err := errors.Join(b.open.Close(), cgroup.SweepRecorded(b.dir.Path, prefix(b.dir.Path))); err != nil {
		return err // the folder stays, so that a later sweep tries again
	}
	return b.dir.Close()
}

// prefix begins the names of the folders and cgroups of a back end's sandboxes.
func prefix(stateDir string) string { return "sluice-" + filepath.Base(stateDir) + "-" }
