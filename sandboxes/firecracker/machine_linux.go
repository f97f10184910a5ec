package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/sandboxes/firecracker/internal/images"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/microvm"
	"github.com/sluice-run/sluice/sandboxes/internal/tail"
)

// Files in a jail, besides the kernel, the initial RAM disk and a snapshot's.
const (
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
	rootFile    = "root.ext4"
	scratchFile = "scratch.ext4"
)

// A machine is one jailed Firecracker process, and all that was made for it.
type machine struct {
	shape shape
	// jail is the folder that the process sees as its root.
	jail    string
	group   *cgroup.Group
	process *os.Process
	exited  chan struct{}
	console tail.Buffer
	api     api
	// conn leads to init.
	conn net.Conn
}

// launch boots a machine, or resumes the snapshot in a folder, and runs handshake
// on a connection to its init. It gives up after the boot timeout. After an error
// nothing is left.
func (b *backend) launch(ctx context.Context, shape shape, snapshot string, handshake func(io.ReadWriter) error) (*machine, error) {
	timeout := b.config.bootTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the microVM was not ready within %s", timeout))
	defer cancel()

	serial := b.serial.Add(1)
	id := machinePrefix(b.dir.Path) + strconv.FormatInt(serial, 10)
	user := b.config.FirstUser + int(serial%users)
	vm := &machine{shape: shape, jail: filepath.Join(b.dir.Path, filepath.Base(b.config.Firecracker), id, "root")}
	vm.api.dial = func(ctx context.Context) (net.Conn, error) {
		return vm.retry(ctx, func(ctx context.Context) (net.Conn, error) { return vm.dial(ctx, apiSocket) })
	}

	shared, begin := []string{filepath.Join(b.dir.Path, kernelFile), filepath.Join(b.dir.Path, initrdFile)}, vm.boot
	if snapshot != "" {
		shared = []string{filepath.Join(snapshot, stateFile), filepath.Join(snapshot, memoryFile)}
		begin = func(ctx context.Context) error { return vm.api.resumeSnapshot(ctx, stateFile, memoryFile) }
	}
	err := vm.fillJail(ctx, user, shared)
	if err == nil {
		vm.group, err = b.cgroups.New(id, shape.hostLimits(float64(shape.VCPUs+1)))
	}
	if err == nil {
		err = vm.spawn(exec.Command(b.config.Jailer,
			"--id", id, "--exec-file", b.config.Firecracker, "--chroot-base-dir", b.dir.Path,
			"--uid", strconv.Itoa(user), "--gid", strconv.Itoa(user), "--", "--api-sock", "/"+apiSocket))
	}
	if err == nil {
		err = begin(ctx)
	}
	if err == nil {
		vm.conn, err = vm.retry(ctx, vm.dialInit)
	}
	if err == nil {
		err = within(ctx, vm.conn, func() error { return handshake(vm.conn) })
	}
	if err != nil {
		return nil, vm.abandon(ctx, err)
	}
	return vm, nil
}

// fillJail puts the disks and the shared files in the jail. Its user owns the
// scratch disk, and can only read the files that it shares with other machines.
func (vm *machine) fillJail(ctx context.Context, user int, shared []string) error {
	if err := os.MkdirAll(vm.jail, 0o700); err != nil {
		return err
	}
	errs := []error{os.Link(vm.shape.root, filepath.Join(vm.jail, rootFile))}
	for _, file := range shared {
		errs = append(errs, os.Link(file, filepath.Join(vm.jail, filepath.Base(file))))
	}
	scratch := filepath.Join(vm.jail, scratchFile)
	return errors.Join(append(errs, images.Scratch(ctx, scratch, vm.shape.diskMB), os.Chown(scratch, user, user))...)
}

// spawn starts the jailer, which becomes Firecracker. In these namespaces a guest
// that broke into that process would find no network and no other process.
func (vm *machine) spawn(jailer *exec.Cmd) error {
	jailer.Dir, jailer.Env = "/", []string{}
	jailer.Stdout, jailer.Stderr = &vm.console, &vm.console
	jailer.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
	}
	if err := vm.group.Start(jailer); err != nil {
		return err
	}
	vm.process, vm.exited = jailer.Process, make(chan struct{})
	go func() {
		defer close(vm.exited)
		_ = jailer.Wait() // The console says more than the status.
	}()
	return nil
}

// boot gives the machine two disks and a vsock device, and no network device.
func (vm *machine) boot(ctx context.Context) error {
	// A restart or a panic ends Firecracker. Only urgent messages reach the console.
	args := "console=ttyS0 loglevel=2 reboot=k panic=-1 pci=off swiotlb=noforce"
	if runtime.GOARCH == "amd64" {
		args += " i8042.noaux i8042.nomux i8042.dumbkbd"
	}
	err := vm.api.setMachine(ctx, vm.shape.machineConfig)
	if err == nil {
		err = vm.api.setBootSource(ctx, bootSource{Kernel: kernelFile, Initrd: initrdFile, Args: args + " -- " + microvm.Mode})
	}
	if err == nil {
		err = vm.api.addDrive(ctx, drive{ID: "root", Path: rootFile, ReadOnly: true})
	}
	if err == nil {
		err = vm.api.addDrive(ctx, drive{ID: "scratch", Path: scratchFile})
	}
	if err == nil {
		err = vm.api.addVsock(ctx, vsockSocket)
	}
	if err == nil {
		err = vm.api.start(ctx)
	}
	return err
}

// abandon stops a machine that has run no program, and explains why it failed.
func (vm *machine) abandon(ctx context.Context, err error) error {
	stopErr := vm.stop()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if _, noKVM := os.Stat("/dev/kvm"); noKVM != nil {
		err = fmt.Errorf("%w (this host has no /dev/kvm: turn virtualisation on, or use the gvisor back end)", err)
	}
	if said := vm.console.String(); said != "" {
		err = fmt.Errorf("%w\n%s", err, said)
	}
	return errors.Join(err, stopErr)
}

// stop undoes as much as [backend.launch] did.
func (vm *machine) stop() (err error) {
	if vm.conn != nil {
		vm.conn.Close()
	}
	if vm.process != nil {
		_ = vm.process.Kill() // It may have ended by itself.
		select {
		case <-vm.exited:
		case <-time.After(time.Minute):
			err = errors.New("a Firecracker process does not die")
		}
	}
	if vm.group != nil {
		err = errors.Join(err, vm.group.Remove())
	}
	return errors.Join(err, os.RemoveAll(filepath.Dir(vm.jail)))
}
