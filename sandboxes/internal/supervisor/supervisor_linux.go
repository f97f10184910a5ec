package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/confine"
	"github.com/sluice-run/sluice/sandboxes/internal/link"
	"github.com/sluice-run/sluice/sandboxes/internal/rootfs/skeleton"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Mode is the agent's first argument when it is to be the supervisor.
const Mode = "keep"

const (
	listenerFD = 3
	nobody     = 65534
)

// Run starts the agent, and carries its stream over each relay in turn. It
// returns when the agent or the link has ended.
func Run(args []string) error {
	if len(args) != 1 {
		return errUsage
	}
	runtime.GOMAXPROCS(1)
	unix.CloseOnExec(listenerFD)
	conn, ended := link.New(link.Guest), make(chan error, 3)
	go func() { ended <- serveRelays(conn) }()

	// The host's first record lists the folders that programs may read.
	var folders []string
	_, request, err := (&wire.Reader{From: conn, Limit: wire.MaxReply}).Next()
	if err = errors.Join(err, wire.Decode(request, &folders)); err != nil {
		return err
	}
	greeting := link.Greeting{
		Root: args[0] + "/root", Privileged: os.Geteuid() == 0, Path: os.Getenv("PATH"), MemoryMB: memoryMB(), Watch: watch(),
	}
	var agent *os.File
	build, withRoot := skeleton.Build, slices.Contains(folders, link.WithRoot)
	if withRoot {
		folders = slices.DeleteFunc(folders, func(folder string) bool { return folder == link.WithRoot })
		build, greeting.OverlayOptions = skeleton.BuildForRoot, overlayOptions()
	}
	if greeting.Binds, err = build(greeting.Root, folders...); err == nil {
		agent, err = startAgent(withRoot)
	}
	if err != nil {
		greeting.Problem = err.Error()
	}
	if _, err := conn.Write(wire.Encode(wire.KindResult, greeting)); err != nil {
		return err
	}
	if agent != nil {
		go func() { _, err := io.Copy(plain{agent}, conn); ended <- err }()
		go func() { _, err := io.Copy(conn, agent); ended <- err }()
	}
	return <-ended
}

func startAgent(withRoot bool) (*os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(fds[1]), "supervisor")
	defer theirs.Close()
	cmd := exec.Command(self)
	cmd.Args, cmd.Env = []string{"sluice-agent"}, []string{"GOMAXPROCS=1"}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = theirs, theirs, io.Discard, namespaces()
	lack := "the instance allows no user namespaces, without which nothing is run"
	if withRoot {
		cmd.SysProcAttr, lack = confine.NamespacesWithRoot(), "the instance's user may not make namespaces, so it cannot give root"
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%s: %w", lack, err)
	}
	return os.NewFile(uintptr(fds[0]), "agent"), nil
}

func namespaces() *syscall.SysProcAttr {
	switch {
	case os.Geteuid() != 0:
		return confine.Namespaces(os.Geteuid(), os.Getegid())
	case unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_IS_SET, unix.CAP_SYS_ADMIN, 0, 0) != nil:
		return confine.NamespacesAsRoot(nobody, nobody)
	}
	return confine.Namespaces(nobody, nobody)
}

// overlayOptions have each change kept as a whole file at its own path. gVisor has no other way, and no options.
func overlayOptions() string {
	if watch() == wire.WatchKernel {
		return ""
	}
	if ids, _ := os.ReadFile("/proc/self/uid_map"); strings.Join(strings.Fields(string(ids)), " ") != "0 0 4294967295" {
		return ",userxattr" // The instance is itself in a user namespace.
	}
	return wire.PlainOverlay
}

// watch picks a way to measure memory. gVisor does not count it by process, and
// serves one instance alone.
func watch() string {
	if status, _ := os.ReadFile("/proc/self/status"); !bytes.Contains(status, []byte("\nRssAnon:")) {
		return wire.WatchKernel
	}
	return wire.WatchProcesses
}

// serveRelays lets each new relay replace the one before, which the host has given up.
func serveRelays(conn *link.Conn) error {
	defer conn.Close()
	var relay *os.File
	carried := make(chan struct{}, 1)
	for {
		fd, _, err := unix.Accept4(listenerFD, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED) {
			continue
		} else if err != nil {
			return err
		}
		if relay != nil {
			relay.Close()
			<-carried
		}
		relay = os.NewFile(uintptr(fd), "relay")
		go func(relay *os.File) {
			send := func(lines []byte) error { _, err := relay.Write(lines); return err }
			channel := link.Channel{Lines: relay, Send: send, Break: func() { relay.Close() }}
			if _, err := conn.Carry(channel); errors.Is(err, link.ErrEnded) {
				conn.Close()
			}
			carried <- struct{}{}
		}(relay)
	}
}

// memoryMB is zero if the kernel does not say.
func memoryMB() int {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return int(uint64(info.Totalram) * uint64(info.Unit) >> 20) //nolint:unconvert // narrower on 32-bit systems
}
