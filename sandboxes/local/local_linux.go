package local

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/confine"
	"github.com/sluice-run/sluice/sandboxes/internal/launch"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// agentMemoryMB is added to the memory limit for the agent's own use.
const agentMemoryMB = 16

func open(cfg Config) (sandboxes.Backend, error) {
	if err := checkKernel(); err != nil {
		return nil, err
	}
	agent, err := remote.FindAgent(cfg.Agent)
	if err != nil {
		return nil, err
	}
	info := sandboxes.Info{Name: "local", Isolation: "namespaces", Runtime: "sluice-agent"}
	return launch.New(info, namespaces{agent: agent}, cfg.StateDir, cfg.Templates)
}

// checkKernel refuses one that counts a user's processes across namespaces.
func checkKernel() error {
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return err
	}
	var major, minor int
	release := unix.ByteSliceToString(host.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && (major < 5 || major == 5 && minor < 14) {
		return fmt.Errorf("%w: local needs Linux 5.14 or later, and this is %s", sandboxes.ErrUnavailable, release)
	}
	return nil
}

// namespaces is the [launch.Runtime] that starts the agent directly.
type namespaces struct{ agent string }

func (n namespaces) Command(job launch.Job) (*exec.Cmd, wire.Setup, error) {
	root := os.Geteuid() == 0
	uid, gid := os.Geteuid(), os.Getegid()
	if root {
		uid = spareID()
		gid = uid
	}
	cmd := exec.Command(n.agent)
	cmd.Args, cmd.Env = []string{"sluice-agent"}, []string{"GOMAXPROCS=1"}
	cmd.SysProcAttr = confine.Namespaces(uid, gid)
	setup := wire.Setup{
		Root:   &wire.Root{Dir: job.Root.Root, Binds: job.Root.Binds, SwitchUser: root},
		DiskMB: job.Limits.DiskMB, Processes: job.Limits.Processes, Loopback: true,
	}
	if job.Soft {
		setup.Watch, setup.Throttle = wire.WatchProcesses, true
	}
	return cmd, setup, nil
}

// spareID picks a host user that owns nothing. One each keeps sandboxes from
// sharing the kernel's per-user quotas, such as those on pipes and inotify.
func spareID() int {
	// Above the ranges that systemd and /etc/subuid hand out, and below 2^31.
	const first, count = 0x7000_0000, 0x0ffe_0000
	ids, _ := os.ReadFile("/proc/self/uid_map")
	if strings.Join(strings.Fields(string(ids)), " ") == "0 0 4294967295" {
		return first + rand.IntN(count)
	}
	return 65534 // a container has few ids, but it has nobody's
}

func (namespaces) Overhead(l sandboxes.Limits) cgroup.Limits {
	l.MemoryMB += agentMemoryMB
	// RLIMIT_NPROC refuses programs first.
	l.Processes += 2 * wire.AgentThreads
	return l
}

func (namespaces) BusyWhenIdle() bool { return false }

// Clean has nothing to do: the mounts end with their namespace.
func (namespaces) Clean(string) error { return nil }

func (namespaces) Advise(err error) error { return launch.AdviseUserNamespaces(err) }

func (namespaces) Warnings(context.Context) []string {
	if confine.LandlockVersion() == 0 {
		return []string{"Landlock is not in use, so mounts alone protect files. " +
			"It needs Linux 5.19 or later, with landlock in the lsm= boot parameter."}
	}
	return nil
}
