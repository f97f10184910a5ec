package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/firecracker/internal/images"
	"github.com/sluice-run/sluice/sandboxes/internal/agentfile"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	initrdFile = "initrd"
	users      = 1 << 16
	// oldestMinor is the first version 1.x that describes its devices by ACPI, and
	// tells a guest that it has been restored.
	oldestMinor = 8
	// testedMinor is the version 1.x that this package has run against.
	testedMinor = 16
)

type backend struct {
	config           Config
	dir              *state.Dir
	cgroups          *cgroup.Parent
	memoryMB, diskMB int
	// hasOverlay reports that the prepared kernel can make a root writable.
	hasOverlay bool
	open       remote.Set
	serial     atomic.Int64
	roots      singleflight.Group
	snapshots  snapshots

	// life ends with Close. Each start and each background job holds working
	// for reading, so that Close can wait them out.
	life    context.Context
	end     context.CancelFunc
	working sync.RWMutex
	close   func() error
}

func open(config Config) (sandboxes.Backend, error) {
	if config.FirstUser < 1 || config.FirstUser > 1<<31-users {
		return nil, fmt.Errorf("firecracker: the first user must be between 1 and %d", 1<<31-users)
	}
	b := &backend{config: config}
	if err := b.setUp(); err != nil {
		if b.dir != nil {
			err = errors.Join(err, b.dir.Close())
		}
		return nil, unavailable(err)
	}
	b.life, b.end = context.WithCancel(context.Background())
	b.close = sync.OnceValue(b.destroy)
	return b, nil
}

func (b *backend) setUp() (err error) {
	for _, program := range []struct {
		name string
		path *string
	}{{"firecracker", &b.config.Firecracker}, {"jailer", &b.config.Jailer}} {
		path, ok := remote.FindProgram(*program.path, program.name)
		if !ok {
			return fmt.Errorf("cannot find %s: install firecracker and jailer from one Firecracker release",
				cmp.Or(*program.path, program.name))
		}
		// The jailer names a jail after the real file.
		if *program.path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	if os.Geteuid() != 0 {
		return errors.New("the Firecracker jailer needs root")
	}
	modules, err := os.ReadFile(filepath.Join(b.config.Dir, modulesFile))
	if err != nil {
		return fmt.Errorf("%s holds no kernel: run `sluice firecracker prepare`", b.config.Dir)
	}
	b.hasOverlay, b.diskMB = images.HasOverlay(modules), state.DiskMB(b.config.Dir)
	var mount unix.Statfs_t
	if unix.Statfs(b.config.Dir, &mount) == nil && mount.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return fmt.Errorf("%s is mounted with nodev or noexec, so a jail cannot work there: choose another folder", b.config.Dir)
	}
	if b.config.Agent, err = remote.FindAgent(b.config.Agent); err != nil {
		return err
	}
	agent, err := agentfile.Read(b.config.Agent, runtime.GOARCH)
	if err != nil {
		return err
	}
	if b.cgroups, err = cgroup.Find(); err != nil {
		return err
	}
	b.memoryMB = cgroup.MemoryMB(b.cgroups)
	if b.dir, err = state.Open(filepath.Join(b.config.Dir, runDir), "firecracker"); err != nil {
		return err
	}
	initrd := filepath.Join(b.dir.Path, initrdFile)
	return errors.Join(
		b.cgroups.Record(b.dir.Path),
		// The agent goes in now, so that it is always this release's. The link
		// keeps the kernel that the modules belong to.
		os.WriteFile(initrd, images.Initrd(modules, agent), 0o600), os.Chmod(initrd, 0o444),
		os.Link(filepath.Join(b.config.Dir, kernelFile), filepath.Join(b.dir.Path, kernelFile)),
	)
}

func (b *backend) Info() sandboxes.Info {
	return sandboxes.Info{
		Name: "firecracker", Isolation: "microvm", Runtime: "firecracker", HostMemoryMB: b.memoryMB, HostDiskMB: b.diskMB,
		Root: b.hasOverlay,
	}
}

func (b *backend) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	b.working.RLock()
	defer b.working.RUnlock()
	if b.life.Err() != nil {
		return nil, remote.ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.life, cancel)()

	if err := remote.CheckSpec(b.Info(), spec); err != nil {
		return nil, err
	}
	template, err := b.config.template(ctx, spec.Template)
	if err != nil {
		return nil, err
	}
	shape, err := shapeFor(rootDisk(b.config.Dir, template), spec.Limits)
	if err != nil {
		return nil, err
	}
	if err := b.awaitRoot(ctx, shape.root, template); err != nil {
		return nil, unavailable(err)
	}
	vm, err := b.resumeOrBoot(ctx, shape)
	if err != nil {
		return nil, unavailable(err)
	}
	// Only now does the CPU limit apply, so that a small grant does not slow the boot.
	if err := vm.group.Set(shape.hostLimits(spec.Limits.CPUs)); err != nil {
		return nil, unavailable(vm.abandon(ctx, err))
	}
	sandbox, err := remote.Connect(ctx, remote.Machine{
		Stream: vm.conn,
		Setup: wire.Setup{
			DiskMounted: true, OverlayOptions: wire.PlainOverlay, Loopback: true, Processes: spec.Limits.Processes, Watch: wire.WatchKernel,
		},
		DiskUse: func() (sandboxes.DiskUse, bool) { return state.DiskUse(filepath.Join(vm.jail, scratchFile)) },
		Stop:    vm.stop,
		Weigh:   vm.group.Weigh,
		Explain: vm.console.String,
		Grace:   b.config.killTimeout,
		Measure: func() remote.Usage {
			usage := vm.group.Usage()
			usage.PeakMemoryBytes = 0 // The host's figure would include the guest's kernel and cache.
			return usage
		},
	}, spec, template)
	if err != nil {
		return nil, err
	}
	if err := b.open.Add(sandbox); err != nil {
		return nil, err
	}
	return sandbox, nil
}

// resumeOrBoot returns a machine whose init has been greeted. If resuming a
// snapshot fails or times out, the snapshot is dropped and the machine boots.
func (b *backend) resumeOrBoot(ctx context.Context, shape shape) (*machine, error) {
	if dir := b.snapshotFor(shape); dir != "" {
		vm, err := b.launch(ctx, shape, dir, microvm.Greet)
		if err == nil || ctx.Err() != nil {
			return vm, err
		}
		b.snapshots.fail(shape, dir, err)
	}
	return b.launch(ctx, shape, "", microvm.Greet)
}

// awaitRoot makes a missing root disk once for all callers. The work goes on if a caller gives up, or a
// large template would never be ready.
func (b *backend) awaitRoot(ctx context.Context, disk string, template sandboxes.Template) error {
	if _, err := os.Stat(disk); err == nil {
		return nil
	}
	select {
	case result := <-b.roots.DoChan(disk, func() (any, error) { return nil, makeRoot(b.life, b.config.Dir, template) }):
		return result.Err
	case <-ctx.Done():
		return fmt.Errorf("the root disk of template %s is still being made: %w", template.Name, ctx.Err())
	}
}

func (b *backend) Warnings(ctx context.Context) (warnings []string) {
	var major, minor int
	version, _ := exec.CommandContext(ctx, b.config.Firecracker, "--version").Output()
	_, _ = fmt.Sscanf(string(version), "Firecracker v%d.%d", &major, &minor)
	if major < 1 || major == 1 && minor < testedMinor {
		warnings = append(warnings,
			fmt.Sprintf("Firecracker %d.%d may lack security fixes, and before 1.%d cannot boot the prepared kernel. Use 1.%d or later.",
				major, minor, oldestMinor, testedMinor))
	}
	if !b.hasOverlay {
		warnings = append(warnings, "The guests' kernel was prepared without the overlay file system, so microVMs cannot have root. "+
			"Prepare it again, with `sluice firecracker prepare --suite bookworm`.")
	}
	if !b.cgroups.V2 && b.config.MaxSnapshots > 0 {
		warnings = append(warnings, "Firecracker starts slowly under cgroup v1. Boot the host with cgroup v2.")
	}
	if err := b.snapshots.lastFailure(); err != nil {
		warnings = append(warnings, "Some microVMs boot afresh, because a snapshot failed: "+err.Error())
	}
	return warnings
}

// Sweep ends the machines that had not been connected when their worker died.
// The others have ended themselves, and left a jail and an empty cgroup.
func (b *backend) Sweep(context.Context) error {
	return b.dir.Sweep(sweepGroups)
}

func sweepGroups(stateDir string) error {
	return cgroup.SweepRecorded(stateDir, machinePrefix(stateDir))
}

// machinePrefix begins the names of a back end's jails and cgroups.
func machinePrefix(stateDir string) string { return "sluice-" + filepath.Base(stateDir) + "-" }

func (b *backend) Close() error { return b.close() }

func (b *backend) destroy() error {
	b.end()
	b.working.Lock()
	defer b.working.Unlock()
	if err := errors.Join(b.open.Close(), sweepGroups(b.dir.Path)); err != nil {
		return err // The folder stays, for a later sweep to find.
	}
	return b.dir.Close()
}

func unavailable(err error) error {
	if errors.Is(err, sandboxes.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", sandboxes.ErrUnavailable, err)
}
