package docker

import (
	"fmt"

	"github.com/docker/docker/api/types/container"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/overhead"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// The disk limit is split between four mounts. One file system behind all four would need CAP_SYS_ADMIN in
// the container, and four of the full size would let a program write four times its grant. The working
// folder gets 9/16 of the limit, and the home folder, where packages go, 4/16.
const workSixteenths = 9

// agentMemoryMB is what a container gets beyond its limit, for the agent.
const agentMemoryMB = 16

const cpuPeriod = 100_000

// profile is all that confines a container.
func (b *backend) profile(image string, limits sandboxes.Limits) (*container.Config, *container.HostConfig, wire.Setup) {
	config := &container.Config{
		Image:      image,
		Entrypoint: []string{agentPath},
		User:       fmt.Sprintf("%d:%d", sandboxes.UserID, sandboxes.GroupID),
		Hostname:   "sandbox",
		// With one thread, the agent's Go runtime does not keep the cgroup's files open.
		Env:    []string{"GOMAXPROCS=1", "GODEBUG=containermaxprocs=0"},
		Labels: map[string]string{ownerLabel: b.dir.ID},
		// The agent's input ends with this client's connection, and so does the agent.
		OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	}
	// The four writable folders divide the disk limit between them, since sharing one file system would
	// need a capability.
	sixteenth := int64(limits.DiskMB) << 20 / 16
	tmpfs := func(sixteenths int64, mode string) string { return b.tmpfs(sixteenths*sixteenth, mode) }
	host := &container.HostConfig{
		Runtime:        b.config.Runtime,
		NetworkMode:    "none",
		IpcMode:        container.IPCModeNone,
		CgroupnsMode:   container.CgroupnsModePrivate,
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges"},
		ReadonlyRootfs: true,
		Tmpfs: map[string]string{
			sandboxes.WorkDir: tmpfs(workSixteenths, "755"),
			sandboxes.HomeDir: tmpfs(4, "755"),
			"/tmp":            tmpfs(2, "1777"),
			"/dev/shm":        tmpfs(1, "1777"),
		},
		Resources: b.resources(limits),
		// These keep the host's own resolver settings out of the container.
		DNS: []string{"127.0.0.1"}, DNSSearch: []string{"."}, ExtraHosts: []string{"sandbox:127.0.0.1"},
		// Output has not been scanned yet, and must not reach the engine's disk.
		LogConfig:  container.LogConfig{Type: "none"},
		Init:       new(false),
		AutoRemove: true,
	}
	if !b.gvisor {
		return config, host, wire.Setup{Watch: wire.WatchCgroup}
	}
	// Under gVisor a program could kill a first process of its own user, so the
	// agent is the root of that kernel. Programs get none of this.
	config.User = "0:0"
	host.CapAdd = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID", "SYS_RESOURCE"}
	return config, host, wire.Setup{Watch: wire.WatchKernel, Processes: limits.Processes}
}

// tmpfs returns the options of a writable folder.
func (b *backend) tmpfs(size int64, mode string) string {
	options := fmt.Sprintf("exec,nosuid,nodev,size=%d,mode=%s,uid=%d,gid=%d", size, mode, sandboxes.UserID, sandboxes.GroupID)
	if !b.gvisor { // It has no such option.
		options += fmt.Sprintf(",nr_inodes=%d", 256+size/2048)
	}
	return options
}

func (b *backend) resources(limits sandboxes.Limits) container.Resources {
	memory, tasks := limits.MemoryMB+agentMemoryMB, limits.Processes+wire.AgentThreads
	if b.gvisor {
		host := overhead.GVisor(limits)
		memory, tasks = host.MemoryMB, host.Processes
	}
	return container.Resources{
		Memory:     int64(memory) << 20,
		MemorySwap: int64(memory) << 20,
		CPUPeriod:  cpuPeriod,
		CPUQuota:   int64(limits.CPUs * cpuPeriod),
		PidsLimit:  new(int64(tasks)),
	}
}
