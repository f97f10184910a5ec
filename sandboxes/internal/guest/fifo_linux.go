package guest

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A turnFolder holds the named pipes of one turn. A resident that is already running can open those, where it
// could not be handed a descriptor.
//
// The agent holds both ends of each until the turn is over. So nothing is lost, and no end of file is seen,
// before the resident has opened its own.
type turnFolder struct {
	path string
	// stdin, stdout and stderr are the agent's ends. Each is nil if the turn has no such pipe.
	stdin, stdout, stderr *pollFile
	held                  []int
}

// newTurnFolder makes "in" if there is input, and "out" and "err" if there is output.
func (a *agent) newTurnFolder(input, output bool) (*turnFolder, error) {
	path, err := os.MkdirTemp("/tmp", ".sluice-")
	if err != nil {
		return nil, err
	}
	f := &turnFolder{path: path}
	var errs [3]error
	if input {
		f.stdin, errs[0] = a.fifo(f, "in", toProgram)
	}
	if output {
		f.stdout, errs[1] = a.fifo(f, "out", fromProgram)
		f.stderr, errs[2] = a.fifo(f, "err", fromProgram)
	}
	if err := errors.Join(errors.Join(errs[:]...), os.Chmod(path, 0o755)); err != nil {
		closePipes(f.stdout, f.stderr)
		f.remove()
		return nil, err
	}
	return f, nil
}

func (a *agent) fifo(f *turnFolder, name string, theirs int) (*pollFile, error) {
	path := f.path + "/" + name
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, err
	}
	const flags = unix.O_NONBLOCK | unix.O_CLOEXEC | unix.O_NOFOLLOW
	reader, err := unix.Open(path, unix.O_RDONLY|flags, 0)
	if err != nil {
		return nil, err
	}
	writer, err := unix.Open(path, unix.O_WRONLY|flags, 0)
	if err == nil && a.separate {
		err = unix.Lchown(path, wire.UserID, wire.GroupID)
	}
	if err != nil {
		closeAll(reader, writer)
		return nil, err
	}
	ends := [2]int{reader, writer}
	f.held = append(f.held, ends[theirs])
	return newPollFile(ends[1-theirs])
}

// connect joins the pipes to a job that has begun.
func (f *turnFolder) connect(j *job) {
	if f.stdin != nil {
		j.feed(f.stdin)
	}
	if f.stdout != nil {
		j.output.tap(&process{stdout: f.stdout, stderr: f.stderr})
	}
}

// drain returns once all that the turn has written so far has been passed on.
func (f *turnFolder) drain(j *job) {
	if f.stdout != nil {
		j.output.drain(&process{stdout: f.stdout, stderr: f.stderr})
	}
}

// remove ends the input. Output is still read for as long as a process holds its pipe.
func (f *turnFolder) remove() {
	closePipes(f.stdin)
	closeAll(f.held...)
	if f.path != "" {
		_ = os.RemoveAll(f.path) // What is left is in the sandbox's own /tmp.
	}
}
