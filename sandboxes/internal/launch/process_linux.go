package launch

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/cgroup"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/state"
)

// exitGrace is how long a runtime has to end by itself once its stream is
// closed. Left to that, it reaps its own children.
const exitGrace = 5 * time.Second

// A child is one sandbox's process, and all that was made for it.
type child struct {
	runtime Runtime
	job     Job
	cmd     *exec.Cmd
	group   *cgroup.Group
	stderr  head
}

func (b *Backend) launch(job Job) (m remote.Machine, err error) {
	c := &child{runtime: b.runtime, job: job}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.stop())
		}
	}()
	m = remote.Machine{
		Stop:    c.stop,
		Explain: func() string { return string(c.stderr) },
		// With no cgroup there is nothing to resize: the agent enforces the limits that come with each
		// run.
		Resize: func(sandboxes.Limits) error { return nil },
	}
	if c.cmd, m.Setup, err = b.runtime.Command(job); err != nil {
		return m, err
	}
	if b.info.HostDiskMB > 0 {
		m.DiskUse = func() (sandboxes.DiskUse, bool) { return state.DiskUse(job.DiskDir()) }
	}
	if freezer, ok := b.runtime.(Freezer); ok {
		m.Checkpoint = func(ctx context.Context, to io.Writer) error { return checkpoint(ctx, freezer, job, to) }
	}
	start := c.cmd.Start
	if b.cgroups != nil {
		if c.group, err = b.cgroups.New(filepath.Base(job.Dir), b.runtime.Overhead(job.Limits)); err != nil {
			return m, err
		}
		start = func() error { return c.group.Start(c.cmd) }
		m.Measure = c.group.Usage
		m.Weigh = c.group.Weigh
		if b.runtime.BusyWhenIdle() {
			m.Pace = c.group.Pace
		}
		m.Resize = func(l sandboxes.Limits) error { return c.group.Set(b.runtime.Overhead(l)) }
	}

	// A socket, unlike a pipe, cannot be opened again through /proc.
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return m, os.NewSyscallError("socketpair", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "agent"), os.NewFile(uintptr(fds[1]), "host")
	defer theirs.Close()
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = theirs, theirs, &c.stderr
	c.cmd.Dir, c.cmd.WaitDelay = "/", exitGrace
	// In a session of its own the sandbox does not get the terminal's Ctrl-C, so the worker can drain.
	c.cmd.SysProcAttr.Setsid = true
	if err := start(); err != nil {
		ours.Close()
		return m, err
	}
	m.Stream = ours
	return m, nil
}

func (c *child) stop() error {
	if c.cmd != nil && c.cmd.Process != nil {
		force := time.AfterFunc(exitGrace, func() { _ = c.cmd.Process.Kill() })
		_ = c.cmd.Wait() // how it ended no longer matters
		force.Stop()
	}
	var err error
	if c.group != nil {
		err = c.group.Remove()
	}
	return errors.Join(err, c.runtime.Clean(c.job.Dir), os.RemoveAll(c.job.Dir))
}

// head keeps the start of what is written to it.
type head []byte

var _ io.Writer = (*head)(nil)

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 2048-len(*h))]...)
	return len(p), nil
}
