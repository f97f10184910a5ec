package confine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// rootCapabilities are all that a program can have. They let it own, read and write any file, be any user, signal
// any program and listen on any port. It cannot mount, trace the agent, make a device or raise a limit.
var rootCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_SETFCAP, unix.CAP_KILL,
	unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_NET_BIND_SERVICE, unix.CAP_AUDIT_WRITE,
}

// harmlessDevices are those that stay in /dev.
var harmlessDevices = []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx"}

// kernelSettings are the parts of /proc that the user root may write with no capability.
var kernelSettings = []string{"sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver"}

const ownDir = diskDir + "/own"

// overlay mounts a folder of the template so that changes go to the folder that it covers. So the disk, seen
// without its mounts, holds just what has changed, each thing at its own path.
func (l *layout) overlay(name string) error {
	template, err := os.Getwd()
	work := diskDir + "/work" + strconv.Itoa(len(l.made))
	if err = errors.Join(err, os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	// The options have no way to quote a name, so they name links.
	lower, upper := work+"-lower", work+"-upper"
	err = errors.Join(os.Symlink(path.Join(template, name), lower), os.Symlink(path.Join(template, filesDir, name), upper))
	if err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s",
		path.Join(template, lower), path.Join(template, upper), path.Join(template, work))
	return mount("overlay", viewDir+name, "overlay", inert, options+l.OverlayOptions)
}

func copyFile(source, target string, info fs.FileInfo) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close(), os.Chtimes(target, info.ModTime(), info.ModTime()))
}

// prepareRoot mounts the agent's folder, and opens the disk as it is without its mounts.
func (l *layout) prepareRoot() (*Changes, error) {
	const agentDir, sudo = viewDir + wire.AgentDir, viewDir + wire.SudoProgram
	err := errors.Join(os.Mkdir(ownDir, 0o755), os.Mkdir(agentDir, 0o755), mount(filesDir, agentDir, "", unix.MS_BIND, ""))
	if err != nil {
		return nil, err
	}
	changes := &Changes{left: slices.Concat(ownFolders(l.Login), kernelDirs)}
	if changes.Dir, err = unix.Open(agentDir, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return nil, err
	}
	// Not even root can remove or rename a folder that is a mount point anywhere.
	for _, dir := range []string{"/tmp", wire.WorkDir, wire.Home(l.Login)} {
		err = errors.Join(err, mount(ownDir, agentDir+dir, "", unix.MS_BIND, ""))
	}
	if err = errors.Join(err, mount(ownDir, agentDir, "", unix.MS_BIND, "")); err != nil {
		return nil, err
	}
	return changes, errors.Join(os.WriteFile(sudo, nil, 0o555), bind("/proc/self/exe", sudo), readOnly(sudo))
}

// finishRoot runs in the new root, where no link can lead outside.
func (l *layout) finishRoot(changes *Changes) error {
	errs := []error{hideDevices(), lockKernelSettings(), os.MkdirAll("/root", 0o755)}
	// A real sudo could not work: the agent forbids new privileges, and older releases of gVisor have no set-id programs.
	for _, link := range []string{"/usr/local/bin/sudo", "/usr/bin/sudo"} {
		errs = append(errs, os.MkdirAll(path.Dir(link), 0o755), os.RemoveAll(link), os.Symlink(wire.SudoProgram, link))
		l.made = append(l.made, link)
	}
	changes.remember(l.made)
	return errors.Join(errs...)
}

// hideDevices removes the disks, the kernel's memory and the like, which belong to the user root.
func hideDevices() error {
	return fs.WalkDir(os.DirFS("/dev"), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == "pts", name == "shm":
			return fs.SkipDir
		case entry.Type()&fs.ModeDevice == 0, slices.Contains(harmlessDevices, name):
			return nil
		}
		return os.Remove("/dev/" + name)
	})
}

func lockKernelSettings() error {
	for _, name := range kernelSettings {
		name = "/proc/" + name
		if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := errors.Join(bind(name, name), readOnly(name)); err != nil {
			return err
		}
	}
	return nil
}

// boundRoot limits what any program that the agent starts can have. The agent keeps its own capabilities.
func boundRoot() error {
	for capability := uintptr(0); ; capability++ {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > unix.CAP_SYS_ADMIN {
			return clearInheritable()
		} else if err != nil {
			return err
		}
		if held == 1 && !slices.Contains(rootCapabilities, capability) {
			if err := allThreads(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability, 0); err != nil {
				return err
			}
		}
	}
}
