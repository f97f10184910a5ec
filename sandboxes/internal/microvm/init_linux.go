package microvm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Init brings the machine up, lets serve answer the host, and ends the machine.
// It returns only if this process is not the init of a fresh machine.
func Init(serve func(io.ReadWriteCloser) error) error {
	// A container's first process has a /proc, and must not go on to set the clock.
	if _, err := os.Stat("/proc/self"); os.Getpid() != 1 || err == nil {
		return errors.New("this mode is for the init of a virtual machine that Sluice starts")
	}
	if err := run(serve); err != nil {
		// The kernel writes an urgent message out at once, where a terminal would lose it.
		_ = os.WriteFile("/dev/kmsg", fmt.Appendf(nil, "<0>sluice-agent: %.800s\n", err), 0)
	}
	// Firecracker exits when its guest restarts.
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func run(serve func(io.ReadWriteCloser) error) error {
	unix.Umask(0)
	if err := errors.Join(mountKernel(), loadModules()); err != nil {
		return err
	}
	scratch, err := mountRoot()
	if err != nil {
		return err
	}
	// A snapshot is taken here, so all that follows is this machine's own.
	conn, g, err := awaitHost()
	if err != nil {
		return fmt.Errorf("vsock: %w", err)
	}
	now := unix.NsecToTimespec(g.UnixNanos)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("setting the clock: %w", err)
	}
	if err := reseed(g.Seed); err != nil {
		return fmt.Errorf("seeding the random number generator: %w", err)
	}
	if err := errors.Join(mountScratch(scratch), enterRoot(), unix.Sethostname([]byte("sandbox"))); err != nil {
		return err
	}
	if _, err := conn.Write([]byte{ack}); err != nil {
		return err
	}
	return serve(conn)
}

func loadModules() error {
	files, _ := filepath.Glob("/" + ModulesDir + "/*")
	for _, file := range files {
		module, err := os.ReadFile(file)
		if err == nil {
			err = errors.Join(unix.InitModule(module, ""), os.Remove(file))
		}
		// A driver for hardware that this machine lacks is no fault.
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("loading %s: %w", file, err)
		}
	}
	// Nothing that a program asks for may bring more code into the kernel.
	_ = os.WriteFile("/proc/sys/kernel/modules_disabled", []byte("1"), 0)
	return nil
}

// awaitHost returns the first connection that brings a greeting.
func awaitHost() (*os.File, greeting, error) {
	var g greeting
	listener, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, g, err
	}
	defer unix.Close(listener)
	address := &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: Port}
	if err := errors.Join(unix.Bind(listener, address), unix.Listen(listener, 8)); err != nil {
		return nil, g, err
	}
	for {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED) {
			continue
		} else if err != nil {
			return nil, g, err
		}
		conn := os.NewFile(uintptr(fd), "vsock")
		if _, err := conn.Write([]byte{ack}); err == nil && binary.Read(conn, binary.LittleEndian, &g) == nil && g != (greeting{}) {
			return conn, g, nil
		}
		conn.Close()
	}
}

// reseed mixes a seed into the kernel's pool, and has the generator take it up
// now and not at its next interval.
func reseed(seed [64]byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	pool := struct {
		bits, size int32
		seed       [len(seed)]byte
	}{8 * int32(len(seed)), int32(len(seed)), seed}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
}
