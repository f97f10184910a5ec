package unpack

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	_ "github.com/sluice-run/sluice/internal/scan/unpack/internal/reader" // It is the child's side.
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

// idleTime is how long a child waits for the next file. An execution's files come in a row, and so share one.
const idleTime = time.Second

// childSlots bounds how many walks have children at once, and so the memory that they take together.
var childSlots = fair.New(max(4, 2*runtime.GOMAXPROCS(0))+childReserve, childReserve)

const childReserve = 3

// A child is a process that reads files for one [Unpacker]. It has an empty
// environment, and no descriptors but the two pipes.
type child struct {
	cmd *exec.Cmd
	in  *gob.Encoder
	out *gob.Decoder
	// charged is the CPU time that has been taken from the budget.
	charged time.Duration
	idle    *time.Timer
}

func startChild(setup wire.Setup) (*child, error) {
	self := "/proc/self/exe" // still there after an upgrade has replaced the file
	if runtime.GOOS != "linux" {
		var err error
		if self, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	cmd := exec.Command(self) //nolint:noctx // It outlives one walk. A job's context kills it.
	cmd.Args, cmd.Env, cmd.Dir = []string{wire.ChildName}, []string{"GOMAXPROCS=1"}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the worker, which may want to drain.
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if dir, err := os.UserCacheDir(); err == nil {
		setup.CacheDir = filepath.Join(dir, "sluice", "pdfium")
	}
	c := &child{cmd: cmd, in: gob.NewEncoder(in), out: gob.NewDecoder(out)}
	if err := c.in.Encode(setup); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func (c *child) kill() { _ = c.cmd.Process.Kill() } // It may have ended already.

// stop ends the process, and returns the CPU time of its whole life.
func (c *child) stop() time.Duration {
	c.kill()
	_ = c.cmd.Wait() // It reports the kill.
	if state := c.cmd.ProcessState; state != nil {
		return state.UserTime() + state.SystemTime()
	}
	return c.charged
}

// takeChild returns an idle child, or starts one. Only the walk that has the Unpacker's turn may call it.
func (u *Unpacker) takeChild() (*child, error) {
	for len(u.idle) > 0 {
		c := u.idle[len(u.idle)-1]
		u.idle = u.idle[:len(u.idle)-1]
		if c.idle.Stop() {
			return c, nil
		}
	}
	return startChild(wire.Setup{CPU: u.cpu, Memory: u.limits.Memory})
}

func (u *Unpacker) keepChild(c *child) {
	c.idle = time.AfterFunc(idleTime, func() { c.stop() })
	u.idle = append(u.idle, c)
}

func (u *Unpacker) charge(c *child, lifetime time.Duration) {
	u.cpu -= lifetime - c.charged
	u.childTime.Add(int64(lifetime - c.charged))
	c.charged = lifetime
}

// awaitTurn waits until the walk may use children. An execution takes one slot at most, however many walks it has.
func (w *walker) awaitTurn() bool {
	if w.endTurn != nil {
		return true
	}
	select {
	case w.turn <- struct{}{}:
	case <-w.ctx.Done():
		return false
	}
	if childSlots.Acquire(w.ctx, w.limits.Tenant) != nil {
		<-w.turn
		return false
	}
	w.endTurn = func() {
		childSlots.Release(w.limits.Tenant)
		<-w.turn
	}
	return true
}

// readInChild has a child read a file, and walks what it gives.
func (w *walker) readInChild(path string, f format.Format, file *io.SectionReader) {
	if w.stopped() || !w.awaitTurn() {
		return
	}
	if w.cpu <= 0 {
		w.exhaust(path)
		return
	}
	c, err := w.takeChild()
	if err != nil {
		w.fail(fmt.Errorf("starting a process to open a file: %w", err))
		return
	}
	disarm := context.AfterFunc(w.ctx, c.kill)
	j := &job{child: c, file: file}
	done, err := w.follow(path, j, f)
	if !disarm() || err != nil {
		w.charge(c, c.stop())
		if !w.stopped() { // It ran out of time, memory or stack.
			w.exhaust(path)
		}
		return
	}
	w.charge(c, done.CPU)
	w.keepChild(c)
	for _, reason := range done.Reasons {
		w.opaque(path, reason)
	}
}

// follow walks the parts of a job, and returns its last message.
func (w *walker) follow(path string, j *job, f format.Format) (wire.Message, error) {
	if err := j.in.Encode(wire.Job{Format: f, Size: j.file.Size()}); err != nil {
		return wire.Message{}, err
	}
	for !w.stopped() {
		m, err := j.next()
		if err != nil || m.Op == wire.Done {
			return m, err
		}
		place := path
		if m.Name != "" {
			place = inside(path, m.Name)
		}
		part := &partReader{job: j}
		switch {
		case m.Op == wire.Text:
			w.bounded(place, part, func(r io.Reader) { w.text(place, r) })
		case m.Op != wire.File:
			return m, errProtocol
		case w.admit(path):
			w.member(place, part)
		}
	}
	return wire.Message{}, errAbandoned
}

var (
	errProtocol  = errors.New("the child sent a message out of turn")
	errAbandoned = errors.New("the walk has stopped")
)

// A job is one file in the hands of a child.
type job struct {
	*child
	file *io.SectionReader
	err  error
}

// next returns the child's next message, after serving its reads.
func (j *job) next() (wire.Message, error) {
	for j.err == nil {
		var m wire.Message
		if j.err = j.out.Decode(&m); j.err != nil {
			break
		}
		if m.Op != wire.Read {
			return m, nil
		}
		data := make([]byte, min(max(m.Size, 0), wire.MaxData))
		n, _ := j.file.ReadAt(data, m.Offset) // The child sees a short read, and a source keeps its own error.
		j.err = j.in.Encode(wire.Message{Op: wire.Data, Data: data[:n]})
	}
	return wire.Message{}, j.err
}

// A partReader reads one part of a job. If the child dies the part just ends, and the job reports that.
type partReader struct {
	job    *job
	unread []byte
	ended  bool
}

func (r *partReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		m, err := r.job.next()
		r.unread, r.ended = m.Data, err != nil || m.Op != wire.Data
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
