package guest

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// terminalType is what programs are told, unless the command says otherwise.
const terminalType = "TERM=xterm-256color"

// A terminal is a pseudo-terminal.
type terminal struct {
	// master is the agent's side. It holds the programs' side too, so that a program which closes
	// its descriptors is not hung up on.
	master, replica *pollFile
	// typed counts the bytes of input since the last that ended a line.
	typed int
}

// spawnOnTerminal starts a command as the leader of a session, with a new terminal in control of it.
func (a *agent) spawnOnTerminal(dir string, args, env []string, size wire.WindowSize) (*process, error) {
	t, theirs, err := a.openTerminal(size)
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %s", err.Error()) // Its cause would pass for the program's.
	}
	defer closeAll(theirs)
	p := &process{terminal: t}
	if err := a.start(p, command{dir: dir, args: args, env: env, fds: []int{theirs, theirs, theirs}, onTerminal: true}); err != nil {
		return nil, err
	}
	return p, nil
}

func (a *agent) openTerminal(size wire.WindowSize) (t *terminal, theirs int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	if err != nil {
		return nil, -1, err
	}
	index, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setSize(master, size)); err != nil {
		closeAll(master)
		return nil, -1, err
	}
	// The agent's copy is opened apart, since it must not share the program's blocking mode.
	name := "/dev/pts/" + strconv.Itoa(int(index))
	theirs, theirsErr := openSpecial(unix.AT_FDCWD, name, flags, unix.S_IFCHR)
	ours, oursErr := openSpecial(unix.AT_FDCWD, name, flags, unix.S_IFCHR)
	if err = errors.Join(theirsErr, oursErr); err == nil {
		err = errors.Join(a.give(theirs), useUTF8(theirs))
	}
	if err != nil {
		closeAll(master, theirs, ours)
		return nil, -1, err
	}
	t = &terminal{}
	t.master, err = newPollFile(master)
	t.replica, oursErr = newPollFile(ours)
	if err = errors.Join(err, oursErr); err != nil {
		t.hangUp()
		closeAll(theirs)
		return nil, -1, err
	}
	return t, theirs, nil
}

// ttyDescriptor is the last that a program may have.
const ttyDescriptor = 16383

// ttyIsLink mends /dev/tty on the releases of gVisor that answer every open with EIO. It becomes a link to a
// descriptor that only the programs on a terminal inherit.
var ttyIsLink = sync.OnceValue(func() bool {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	closeAll(fd)
	return errors.Is(err, unix.EIO) && onGVisor() &&
		unix.Unlink("/dev/tty") == nil && unix.Symlink("/proc/self/fd/"+strconv.Itoa(ttyDescriptor), "/dev/tty") == nil
})

// useUTF8 has the erase key take back a whole character.
func useUTF8(fd int) error {
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(fd, unix.TCSETS, modes)
}

func setSize(fd int, size wire.WindowSize) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
}

func (t *terminal) resize(size wire.WindowSize, programs scope) (err error) {
	if t.master.raw.Control(func(fd uintptr) { err = setSize(int(fd), size) }) != nil {
		return errEnded
	}
	if err == nil && onGVisor() {
		// It sends no signal of its own, and does not say which group is in the foreground.
		for _, pid := range programs.members() {
			_ = unix.Kill(pid, unix.SIGWINCH) // it may just have ended
		}
	}
	return err
}

// Write types.
func (t *terminal) Write(keys []byte) (int, error) {
	var modes unix.Termios
	if onGVisor() && bytes.ContainsAny(keys, lineKillers) {
		_ = t.replica.raw.Control(func(fd uintptr) { // It fails once the terminal is closed, as the write then does.
			if current, err := unix.IoctlGetTermios(int(fd), unix.TCGETS); err == nil {
				modes = *current
			}
		})
	}
	sent := make([]byte, 0, len(keys))
	for _, key := range keys {
		if dropsLine(&modes, key) {
			// gVisor would keep the line, and hand it to whoever reads next.
			sent = append(sent, bytes.Repeat([]byte{modes.Cc[unix.VERASE]}, min(t.typed, maxLine))...)
			t.typed = 0
			if key != modes.Cc[unix.VKILL] {
				sent = append(sent, key)
			}
			continue
		}
		sent = append(sent, key)
		t.typed++
		if key == '\n' || key == '\r' {
			t.typed = 0
		}
	}
	if _, err := t.master.Write(sent); err != nil {
		return 0, err
	}
	return len(keys), nil
}

const (
	// lineKillers are Ctrl-C, Ctrl-\, Ctrl-Z and Ctrl-U.
	lineKillers = "\x03\x1c\x1a\x15"
	// maxLine is the most that a terminal holds of a line that is being typed.
	maxLine = 4096
)

// dropsLine reports that a key discards the line that is being typed.
func dropsLine(modes *unix.Termios, key byte) bool {
	if modes.Lflag&unix.ICANON == 0 || key == 0 {
		return false
	}
	signals := modes.Lflag&(unix.ISIG|unix.NOFLSH) == unix.ISIG
	isSignal := key == modes.Cc[unix.VINTR] || key == modes.Cc[unix.VQUIT] || key == modes.Cc[unix.VSUSP]
	return key == modes.Cc[unix.VKILL] || signals && isSignal
}

// Close types the end of the input, which is all that a terminal has of one. After part of a line, the
// first Ctrl-D only hands that part over.
func (t *terminal) Close() error {
	keys := "\x04"
	if t.typed > 0 {
		keys += keys
	}
	_, err := t.master.Write([]byte(keys))
	return err
}

func (t *terminal) hangUp() { closePipes(t.master, t.replica) }
