package standin

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
)

// A Machine is one instance: the host's /usr, read-only, in a root of its own
// that has /tmp, /workspace and, for user 1000, /home/user.
type Machine struct {
	Order
	Started time.Time

	fleet *Fleet
	group *cgroup.Group
	init  *exec.Cmd

	mu                sync.Mutex
	ends              time.Time
	expiry            *time.Timer
	paused, destroyed bool
	running           map[*Process]bool
}

// bootScript ends, and the machine with it, when the test's end of its input is closed.
const bootScript = `
mount -t tmpfs -o mode=755 tmpfs root
cp -R image/. root
mount --all --fstab mounts
cd root
mkdir old root home/user
chown 1000:1000 home/user workspace
chmod 1777 tmp
pivot_root . old
umount --lazy /old
echo ready
read -r _`

const path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (m *Machine) boot() (err error) {
	limits := cgroup.Limits{MemoryMB: m.MemoryMB, CPUs: 2, Processes: 1024}
	if m.group, err = m.fleet.cgroups.New("standin-"+rand.Text(), limits); err != nil {
		return err
	}
	// Its users, root too, are ones that own nothing on the host.
	users := []syscall.SysProcIDMap{{HostID: 0x6000_0000 + mathrand.IntN(4096)<<16, Size: 1 << 16}}
	var stderr bytes.Buffer
	m.init = exec.Command("/bin/sh", "-ec", bootScript)
	m.init.Dir, m.init.Env, m.init.Stderr = m.fleet.dir, []string{path}, &stderr
	m.init.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		UidMappings: users, GidMappings: users, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{}, Setsid: true,
	}
	_, inErr := m.init.StdinPipe()
	stdout, outErr := m.init.StdoutPipe()
	if err := errors.Join(inErr, outErr, m.group.Start(m.init)); err != nil {
		return errors.Join(err, m.group.Remove())
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return errors.Join(m.destroy(), errors.New(stderr.String()))
	}
	if err := m.ownUsr(); err != nil {
		return errors.Join(m.destroy(), err)
	}
	return nil
}

func (m *Machine) destroy() error {
	m.SetLifetime(0)
	m.mu.Lock()
	m.destroyed = true
	m.mu.Unlock()
	_ = m.init.Process.Kill() // it may have ended by itself
	// Its end waits until each nsenter has reaped its child, which a stopped one cannot.
	stop := time.AfterFunc(0, m.wake)
	force := time.AfterFunc(time.Second, func() { _ = m.group.Remove() })
	_ = m.init.Wait()
	stop.Stop()
	force.Stop()
	return m.group.Remove()
}

// SetLifetime has the instance deleted this long from now. Zero means never.
func (m *Machine) SetLifetime(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.expiry != nil {
		m.expiry.Stop()
	}
	if m.ends = (time.Time{}); d > 0 {
		m.ends, m.expiry = time.Now().Add(d), time.AfterFunc(d, func() { m.fleet.Delete(m.ID) })
	}
}

// Ends returns when the instance will be deleted, or the zero time.
func (m *Machine) Ends() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ends
}

// Pause stops every process. It leaves the lifetime alone.
func (m *Machine) Pause() { m.signalAll("STOP", true) }

// Resume undoes Pause.
func (m *Machine) Resume() {
	m.signalAll("CONT", false)
	m.wake()
}

// Paused reports whether the instance is paused.
func (m *Machine) Paused() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.paused
}

func (m *Machine) signalAll(signal string, paused bool) {
	m.mu.Lock()
	m.paused = paused
	m.mu.Unlock()
	// Within the machine's own namespace. It fails only if nothing runs there.
	_ = m.run(Command{Args: []string{"sh", "-c", `kill -s "$0" -- -1`, signal}}, bytes.NewReader(nil))
}

// wake continues each nsenter, which stops itself when its child is stopped.
func (m *Machine) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for p := range m.running {
		_ = p.cmd.Process.Signal(unix.SIGCONT) // it may just have ended
	}
}

// WriteFile creates a file, and the folders above it, as a user.
func (m *Machine) WriteFile(path string, content io.Reader, user int) error {
	return m.run(Command{
		Args: []string{"sh", "-c", `{ [ -d "${0%/*}/" ] || mkdir -p "${0%/*}"; } && exec cat >"$0"`, path}, User: user,
	}, content)
}

// ReadFile returns a file's content.
func (m *Machine) ReadFile(path string) ([]byte, error) {
	var content bytes.Buffer
	err := m.run(Command{Args: []string{"cat", "--", path}, Stdout: &content}, bytes.NewReader(nil))
	return content.Bytes(), err
}

func (m *Machine) run(command Command, input io.Reader) error {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	p, err := m.Start(command)
	if err != nil {
		return err
	}
	_, err = io.Copy(p.Stdin, input)
	p.Stdin.Close()
	if code, _ := p.Wait(); code != 0 {
		return fmt.Errorf("exit status %d: %s", code, &stderr)
	}
	return err
}
