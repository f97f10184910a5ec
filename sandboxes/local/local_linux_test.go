package local

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/launch/launchtest"
)

var backend = launchtest.Opener(func(tb testing.TB, dir string, templates sandboxes.Templates) (sandboxes.Backend, error) {
	return New(Config{StateDir: dir, Templates: templates, Agent: launchtest.Tool(tb, "sluice-agent")})
})

func TestConformance(t *testing.T) { backend.Conformance(t) }
func TestLeaks(t *testing.T)       { backend.Leaks(t, 189) }
func TestCrash(t *testing.T)       { backend.Crash(t) }
func TestRootless(t *testing.T)    { launchtest.Rootless(t, "sluice-agent") }
func TestTemplate(t *testing.T)    { backend.Template(t) }

func python(t *testing.T, code string, args ...string) string {
	t.Helper()
	cmd := sandboxes.Command{Language: "python", Code: []byte(code), Args: args}
	return launchtest.Output(t, backend.Open(t, t.TempDir(), nil), "", cmd)
}

func TestNeverTheHostsRoot(t *testing.T) {
	for _, ids := range []string{"uid_map", "gid_map"} {
		got := strings.Fields(python(t, "print(open('/proc/self/"+ids+"').read())"))
		if len(got) != 3 || got[0] != "1000" || got[1] == "0" || got[2] != "1" {
			t.Errorf("%s is %q", ids, got)
		}
	}
}

func TestSeccomp(t *testing.T) {
	// Unfiltered, each of these would succeed or fail in another way.
	for _, call := range []struct {
		name string
		args []int
		want unix.Errno
	}{
		{"unshare", []int{unix.SYS_UNSHARE, unix.CLONE_NEWUSER}, unix.ENOSYS},
		{"clone", []int{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS}, unix.EPERM},
		{"clone3", []int{unix.SYS_CLONE3}, unix.ENOSYS},
		{"io_uring", []int{unix.SYS_IO_URING_SETUP}, unix.ENOSYS},
		{"bpf", []int{unix.SYS_BPF}, unix.ENOSYS},
		{"keyctl", []int{unix.SYS_KEYCTL}, unix.ENOSYS},
		{"ptrace", []int{unix.SYS_PTRACE}, unix.ENOSYS},
		{"a packet socket", []int{unix.SYS_SOCKET, unix.AF_PACKET, unix.SOCK_RAW}, unix.EAFNOSUPPORT},
		{"a uevent socket", []int{unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_KOBJECT_UEVENT}, unix.EPROTONOSUPPORT},
		{"the agent's limits", []int{unix.SYS_PRLIMIT64, 1, unix.RLIMIT_NOFILE, 1}, unix.EPERM},
		{"the same, by a high address", []int{unix.SYS_PRLIMIT64, 1, unix.RLIMIT_NOFILE, 1 << 32}, unix.EPERM},
	} {
		got := python(t, `
import ctypes, sys
args = sys.argv[1].strip("[]").split() + [0] * 3
ctypes.CDLL(None, use_errno=True).syscall(*(ctypes.c_long(int(a)) for a in args))
print(ctypes.get_errno(), end="")`, fmt.Sprint(call.args))
		if got != fmt.Sprint(int(call.want)) {
			t.Errorf("%s: got errno %s, want %d", call.name, got, call.want)
		}
	}
}

func TestLandlockOrAWarning(t *testing.T) {
	// Each layer counts towards the kernel's limit of 16, and the agent has used one.
	got := python(t, `
import ctypes
libc, layers = ctypes.CDLL(None), 0
while libc.syscall(446, libc.syscall(444, ctypes.byref(ctypes.c_uint64(1)), 8, 0), 0) == 0:
    layers += 1
print(layers, end="")`)
	warned := strings.Contains(fmt.Sprint(namespaces{}.Warnings(t.Context())), "Landlock")
	if warned == (got == "15") {
		t.Errorf("there is room for %s more layers, and the warning is %v", got, warned)
	}
}

func TestInheritedDescriptorsStayOutside(t *testing.T) {
	fd, err := unix.Open(t.TempDir(), unix.O_RDONLY, 0) // not closed on exec
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	if got := python(t, "import os; print(len(os.listdir('/proc/self/fd')))"); got != "4\n" {
		t.Errorf("the program has %s descriptors, with the one that lists them", got)
	}
}

func TestForbiddenUserNamespaces(t *testing.T) {
	const inside = "SLUICE_TEST_NO_NAMESPACES"
	if os.Getenv(inside) == "" {
		// In a user namespace of its own, the setting touches nobody else.
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inside+"="+launchtest.Tool(t, "sluice-agent"))
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		t.Fatal(err)
	}
	b, err := New(Config{StateDir: t.TempDir(), Agent: os.Getenv(inside)})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	_, err = b.Start(t.Context(), sandboxes.Spec{Limits: launchtest.Limits})
	if !errors.Is(err, sandboxes.ErrUnavailable) || !strings.Contains(err.Error(), "sysctl user.max_user_namespaces") {
		t.Errorf("got %v", err)
	}
}

func TestAgentIsFoundOnPath(t *testing.T) {
	agent := launchtest.Tool(t, "sluice-agent")
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("PATH", t.TempDir())
	if _, err := New(Config{}); !errors.Is(err, sandboxes.ErrUnavailable) || !strings.Contains(err.Error(), "go install") {
		t.Errorf("with no agent, got %v", err)
	}
	t.Setenv("PATH", filepath.Dir(agent))
	b, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	if got := launchtest.Output(t, b, "", sandboxes.Command{Args: []string{"pwd"}}); got != "/workspace\n" {
		t.Errorf("got %q", got)
	}
}

func bubblewrap(b *testing.B) launchtest.Peer {
	return launchtest.Peer{Name: "bubblewrap", Args: append([]string{launchtest.Tool(b, "bwrap")}, strings.Fields(
		"--unshare-all --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp")...)}
}

func BenchmarkFigureLocalCold(b *testing.B)  { backend.Cold(b, bubblewrap(b)) }
func BenchmarkFigureLocalWarm(b *testing.B)  { backend.Warm(b) }
func BenchmarkFigureLocalTurn(b *testing.B)  { backend.Turn(b) }
func BenchmarkFigureLocalSaves(b *testing.B) { backend.Saves(b) }
