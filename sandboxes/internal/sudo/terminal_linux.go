package sudo

import (
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A terminal is a pseudo-terminal of the command's own, which is relayed to the caller's. A terminal can control only
// one session, and the command is in another than its caller.
type terminal struct {
	master *os.File
	// fd is the master's descriptor, and slave the command's end.
	fd, slave int
	// settings are those that the caller's terminal had.
	settings *unix.Termios
	shown    chan struct{}
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}

func inForeground() bool {
	group, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// isInteractive reports that sudo has a terminal to itself: it is in no pipeline, and not in the background.
func isInteractive() bool { return isTerminal(0) && isTerminal(1) && inForeground() }

// openTerminal starts the relay, and puts the new terminal in place of each stream that is one.
func openTerminal(streams []int) (*terminal, error) {
	settings, err := unix.IoctlGetTermios(0, unix.TCGETS)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	t := &terminal{master: os.NewFile(uintptr(fd), "terminal"), fd: fd, settings: settings, shown: make(chan struct{})}
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		t.slave, err = unix.Open("/dev/pts/"+strconv.Itoa(int(number)), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	}
	if err == nil {
		err = unix.IoctlSetTermios(t.slave, unix.TCSETS, settings)
	}
	if err != nil {
		return nil, err // sudo is about to exit.
	}
	for i, stream := range streams {
		if isTerminal(stream) {
			streams[i] = t.slave
		}
	}
	t.resize()
	t.makeRaw()
	// Plain readers, so that nothing but read and write is tried on a terminal.
	go func() { _, _ = io.Copy(struct{ io.Writer }{t.master}, struct{ io.Reader }{os.Stdin}) }()
	go func() {
		defer close(t.shown)
		_, _ = io.Copy(struct{ io.Writer }{os.Stdout}, struct{ io.Reader }{t.master})
	}()
	return t, nil
}

// A terminal that has been hung up refuses what follows, and nobody is left to tell.

func (t *terminal) resize() {
	if size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(t.fd, unix.TIOCSWINSZ, size)
	}
}

// makeRaw leaves echo, editing and signals to the command's terminal.
func (t *terminal) makeRaw() {
	if !inForeground() {
		return
	}
	raw := *t.settings
	raw.Iflag &^= unix.BRKINT | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Oflag &^= unix.OPOST
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	// Older releases of gVisor act on these keys whatever the flags say.
	raw.Cc[unix.VINTR], raw.Cc[unix.VQUIT], raw.Cc[unix.VSUSP] = 0, 0, 0
	_ = unix.IoctlSetTermios(0, unix.TCSETS, &raw)
}

func (t *terminal) restore() {
	if inForeground() {
		_ = unix.IoctlSetTermios(0, unix.TCSETS, t.settings)
	}
}

// close shows the last of the output. It does not wait for what the command has left running.
func (t *terminal) close() {
	_ = t.master.SetReadDeadline(time.Now())
	<-t.shown
	const most = 64 // That is more than a terminal holds.
	buf := make([]byte, 4096)
	for range most {
		n, err := unix.Read(t.fd, buf)
		if n <= 0 || err != nil {
			break
		}
		_, _ = os.Stdout.Write(buf[:n])
	}
	t.restore()
}
