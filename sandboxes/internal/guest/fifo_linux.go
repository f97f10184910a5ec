package guest

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A turnFolder holds the named pipes of one turn. A resident that is already running can open those, where it
// could not be handed a descriptor.
//
// The agent holds both ends of each until the turn is over. So nothing is lost, and no end of file is seen,
// before the resident has opened its own.
type turnFolder struct {
	scratchFolder
	// stdin, stdout and stderr are the agent's ends. Each is nil if the turn has no such pipe.
	stdin, stdout, stderr *pollFile
	held                  []int
}

// newTurnFolder makes "in" if there is input, and "out" and "err" if there is output.
func (a *agent) newTurnFolder(input, output bool) (*turnFolder, error) {
	folder, err := newScratchFolder()
	if err != nil {
		return nil, err
	}
	f := &turnFolder{scratchFolder: folder}
	var errs [3]error
	if input {
		f.stdin, errs[0] = a.fifo(f, "in", toProgram)
	}
	if output {
		f.stdout, errs[1] = a.fifo(f, "out", fromProgram)
		f.stderr, errs[2] = a.fifo(f, "err", fromProgram)
	}
	if err := errors.Join(errs[:]...); err != nil {
		closePipes(f.stdout, f.stderr)
		f.remove()
		return nil, err
	}
	return f, nil
}

func (a *agent) fifo(f *turnFolder, name string, theirs int) (*pollFile, error) {
	if err := unix.Mkfifoat(f.dir.fd, name, 0o600); err != nil {
		return nil, err
	}
	reader, err := openSpecial(f.dir.fd, name, unix.O_RDONLY|unix.O_NONBLOCK, unix.S_IFIFO)
	if err != nil {
		return nil, err
	}
	writer, err := openSpecial(f.dir.fd, name, unix.O_WRONLY|unix.O_NONBLOCK, unix.S_IFIFO)
	if err == nil && a.separate {
		err = unix.Fchownat(f.dir.fd, name, wire.UserID, wire.GroupID, unix.AT_SYMLINK_NOFOLLOW)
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
	f.scratchFolder.remove()
}
