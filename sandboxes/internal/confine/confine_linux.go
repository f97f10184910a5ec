package confine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Apply carries out the set-up. No program may run if it fails. The changes are nil unless the root is writable.
func Apply(setup wire.Setup) (changes *Changes, err error) {
	unix.Umask(0o022)
	setup.Mounts = slices.Clone(setup.Mounts)
	sources, err := openSources(setup.Mounts)
	for _, source := range sources {
		defer source.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("opening a volume: %w", err)
	}
	local := setup.Root != nil
	ownDisk := setup.DiskMB > 0 || setup.DiskMounted
	steps := []struct {
		wanted bool
		name   string
		do     func() error
	}{
		{true, "hiding inherited descriptors", hideDescriptors},
		{local, "mounting the template", func() error { return mountTemplate(*setup.Root) }},
		{local || ownDisk, "entering the root", func() (err error) {
			changes, err = enterDisk(setup)
			return err
		}},
		{!ownDisk && setup.Login != "", "making the home folder", func() error { return makeHome("", setup.Login) }},
		{setup.Loopback, "starting the loopback interface", loopback},
		// An agent that is root needs them to run programs as another user.
		{local && os.Getuid() != 0, "dropping capabilities", dropCapabilities},
		{setup.Sudo, "bounding root", boundRoot},
		{local && !setup.Sudo, "applying Landlock", func() error { return landlock(writableVolumes(setup.Mounts)) }},
		{local, "applying seccomp", func() error { return seccomp(allowList()) }},
		{!local && setup.Processes > 0, "forbidding namespaces", func() error { return seccomp(noNamespaces()) }},
		{!local && setup.Processes <= 0, "guarding terminals", func() error { return seccomp(onlyNoTyping()) }},
		{true, "shielding the agent", shield},
		{setup.Sudo, "shielding the agent from root", shieldFromRoot},
		{true, "setting limits", func() error { return limit(setup.Processes) }},
	}
	for _, step := range steps {
		if !step.wanted {
			continue
		}
		if err := step.do(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return changes, nil
}

// hideDescriptors keeps from programs whatever was left open by the shell or
// service manager that started Sluice.
func hideDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

func loopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); !errors.Is(err, unix.ENOTTY) {
		return err
	}
	return nil // gVisor's starts up, and cannot be changed
}

// limit sets the agent's own limits, which programs inherit and cannot raise.
func limit(processes int) error {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	files.Max = min(files.Max, 16384)
	files.Cur = files.Max
	err := errors.Join(
		syscall.Setrlimit(unix.RLIMIT_NOFILE, &files),
		// The kernel skips a core dump handler, which runs on the host, only at 1.
		lower(unix.RLIMIT_CORE, 1),
	)
	if err != nil || processes <= 0 {
		return err
	}
	if os.Getuid() != 0 {
		processes += threads()
	}
	return lower(unix.RLIMIT_NPROC, uint64(processes))
}

func lower(resource int, to uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	to = min(to, limit.Max)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: to, Max: to})
}
