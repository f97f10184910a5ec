package gvisor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/launch"
	"github.com/sluice-run/sluice/sandboxes/internal/overhead"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

func open(cfg Config) (sandboxes.Backend, error) {
	path, ok := remote.FindProgram(cfg.Runsc, "runsc")
	if !ok {
		return nil, fmt.Errorf("%w: cannot find %s: %s", sandboxes.ErrUnavailable, cmp.Or(cfg.Runsc, "runsc"), install)
	}
	agent, err := remote.FindAgent(cfg.Agent)
	if err != nil {
		return nil, err
	}
	info := sandboxes.Info{Name: "gvisor", Isolation: "userspace-kernel", Runtime: "runsc", Root: true, HostDiskMB: state.DiskMB(cfg.StateDir)}
	r := &runsc{path: path, agent: agent, onDisk: info.HostDiskMB > 0}
	if os.Geteuid() != 0 { // runsc restores memory only as root
		return launch.New(info, r, cfg.StateDir, cfg.Templates)
	}
	return launch.New(info, freezer{r}, cfg.StateDir, cfg.Templates)
}

// runsc is the [launch.Runtime].
type runsc struct {
	path, agent string
	// onDisk is false if the state folder is in memory, where the watchdog would not see a sandbox's files.
	onDisk bool

	mu       sync.Mutex
	agentDir string
	// agentSum is the digest of the copy in agentDir.
	agentSum [sha256.Size]byte
}

func (r *runsc) Command(job launch.Job) (*exec.Cmd, wire.Setup, error) {
	setup := wire.Setup{
		DiskMounted: r.onDisk, DiskMB: job.Limits.DiskMB, Binds: job.Root.Binds,
		Processes: job.Limits.Processes, Watch: wire.WatchKernel, Throttle: job.Soft,
	}
	for i, mount := range job.Mounts {
		if mount.Source != "" {
			mount.Source = sandboxes.WorkDir + stagedVolume(i)
		}
		setup.Mounts = append(setup.Mounts, mount)
	}
	agentDir, err := r.stageAgent(job.Shared)
	if err != nil {
		return nil, setup, err
	}
	spec := bundle(job, agentDir)
	if r.onDisk {
		addDisk(&spec, job)
	}
	config, err := json.Marshal(spec)
	if err = errors.Join(err, os.MkdirAll(job.DiskDir(), 0o700), os.WriteFile(job.Dir+"/config.json", config, 0o600)); err != nil {
		return nil, setup, err
	}
	verb := []string{"run"}
	if job.Image != "" {
		verb = []string{"restore", "--image-path=" + job.Image}
	}
	// Cancelling is left to the caller, which closes the agent's stream.
	return r.command(context.Background(), job, append(verb, "--bundle="+job.Dir)...), setup, nil
}

// command returns a runsc command for the job's container.
func (r *runsc) command(ctx context.Context, job launch.Job, verb ...string) *exec.Cmd {
	args := []string{
		"--root=" + job.Dir, "--platform=systrap", "--network=none", "--overlay2=none", "--ignore-cgroups",
		"--directfs=false",               // gVisor's kernel then has no access of its own to the host's files
		"--file-access-mounts=exclusive", // templates do not change, so their files can be cached
	}
	if os.Geteuid() != 0 {
		args = append(args, "--rootless")
	}
	cmd := exec.CommandContext(ctx, r.path, slices.Concat(args, verb, []string{filepath.Base(job.Dir)})...)
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{}
	return cmd
}

// stageAgent copies the agent into a folder of its own. A folder can be mounted
// on one that every template has, where a file would need a new mount point.
func (r *runsc) stageAgent(shared string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.agentDir != "" {
		return r.agentDir, nil
	}
	program, err := os.ReadFile(r.agent)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(shared, "agent")
	if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/sluice-agent", program, 0o755)); err != nil {
		return "", err
	}
	for i := range sandboxes.MaxVolumes {
		if err := os.MkdirAll(dir+stagedVolume(i), 0o755); err != nil {
			return "", err
		}
	}
	r.agentDir, r.agentSum = dir, sha256.Sum256(program)
	return dir, nil
}

// stagedVolume is where, in the agent's folder, a volume waits for the agent to mount it in its place.
func stagedVolume(i int) string { return fmt.Sprintf("/volume-%d", i) }

func bundle(job launch.Job, agentDir string) specs.Spec {
	// The agent is root in gVisor's kernel only. Programs have none of these, and under sudo only some.
	capabilities := []string{
		"CAP_SYS_ADMIN", "CAP_SYS_RESOURCE", "CAP_SETUID", "CAP_SETGID", "CAP_KILL",
		"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER",
	}
	if job.Sudo {
		capabilities = append(capabilities,
			"CAP_SETPCAP", "CAP_MKNOD", "CAP_FSETID", "CAP_SETFCAP", "CAP_NET_BIND_SERVICE", "CAP_AUDIT_WRITE")
	}
	readOnly := []string{"rbind", "ro", "nosuid", "nodev"}
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		// The agent leaves this behind when it enters its root.
		{Destination: sandboxes.WorkDir, Type: "bind", Source: agentDir, Options: readOnly},
	}
	for i, mount := range job.Mounts {
		if mount.Source != "" {
			staged := sandboxes.WorkDir + stagedVolume(i)
			mounts = append(mounts, specs.Mount{Destination: staged, Type: "bind", Source: mount.Source, Options: readOnly})
		}
	}
	for _, path := range job.Root.Binds {
		mounts = append(mounts, specs.Mount{Destination: path, Type: "bind", Source: path, Options: readOnly})
	}
	return specs.Spec{
		Version:  "1.0.2",
		Hostname: "sandbox",
		Root:     &specs.Root{Path: job.Root.Root, Readonly: true},
		Mounts:   mounts,
		Process: &specs.Process{
			Args: []string{sandboxes.WorkDir + "/sluice-agent"}, Env: []string{"GOMAXPROCS=1", "HOME=/"}, Cwd: "/",
			NoNewPrivileges: true,
			Capabilities:    &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
			Rlimits:         []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 16384, Hard: 16384}},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.MountNamespace},
			{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
		}},
	}
}

// addDisk mounts at /tmp a file system of gVisor's own, which it limits, and whose content it keeps in one file in the
// job's folder. No name, link or mode that a program chose reaches the host.
func addDisk(spec *specs.Spec, job launch.Job) {
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: "/tmp", Type: "bind", Source: job.DiskDir(), Options: []string{"rbind", "rw"}})
	spec.Annotations = map[string]string{
		"dev.gvisor.spec.mount.disk.source":  job.DiskDir(),
		"dev.gvisor.spec.mount.disk.type":    "tmpfs",
		"dev.gvisor.spec.mount.disk.share":   "container",
		"dev.gvisor.spec.mount.disk.options": fmt.Sprintf("rw,mode=755,size=%d", int64(job.Limits.DiskMB)<<20),
	}
}

func (*runsc) Overhead(l sandboxes.Limits) cgroup.Limits { return overhead.GVisor(l) }

// BusyWhenIdle is true because systrap wakes every 400 µs, in releases before June 2026.
func (*runsc) BusyWhenIdle() bool { return true }

func (*runsc) Clean(dir string) error {
	// Later releases pin a network namespace in their root.
	_ = unix.Unmount(dir+"/null-netns", unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	// runsc puts its socket in one of these when the path in dir would be too
	// long, and leaves it there if it is killed.
	var errs []error
	for _, fallback := range []string{"/var/run", "/run", "/tmp"} {
		err := os.Remove(fallback + "/runsc-" + filepath.Base(dir) + ".sock")
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.EROFS) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
