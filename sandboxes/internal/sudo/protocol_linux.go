package sudo

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// On a connection, sudo sends one byte with its three standard streams attached, then a request, and then the number
// of each signal as a byte. The monitor sends each status of the command, as wait gives it, in four bytes.

// socketDir admits the programs' user and root, and none of the users that root may add.
const (
	socketDir  = wire.AgentDir + "/run"
	socketPath = socketDir + "/sudo"
)

// A request is all that a command takes from the sudo that asks for it. Its text need not be UTF-8.
type request struct {
	// Args and Env hold strings that each end with a NUL.
	Args, Env, Dir []byte
	User, Umask    int
	// Mark is the limit on resident memory, by which the agent knows the turn that a process belongs to.
	Mark unix.Rlimit
	// Terminal makes standard input the command's controlling terminal.
	Terminal bool
}

func join(words []string) (text []byte) {
	for _, word := range words {
		text = append(append(text, word...), 0)
	}
	return text
}

func split(text []byte) []string {
	words := strings.Split(string(text), "\x00")
	return words[:len(words)-1]
}

// Listen opens the socket for the agent. It does not block.
func Listen() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	listener := os.NewFile(uintptr(fd), "sudo")
	err = errors.Join(
		os.Mkdir(socketDir, 0o500), unix.Bind(fd, &unix.SockaddrUnix{Name: socketPath}), unix.Listen(fd, 1024),
		os.Chmod(socketPath, 0o666), os.Chown(socketDir, wire.UserID, wire.GroupID),
	)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func send(streams []int, r request) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	conn := os.NewFile(uintptr(fd), "sudo")
	if err = unix.Connect(fd, &unix.SockaddrUnix{Name: socketPath}); err == nil {
		err = unix.Sendmsg(fd, []byte{0}, unix.UnixRights(streams...), nil, 0)
	}
	if err == nil {
		_, err = conn.Write(wire.Encode(wire.KindRun, r))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func receive(conn *os.File) (streams []int, r request, err error) {
	control := make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := unix.Recvmsg(int(conn.Fd()), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, r, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		streams, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(streams) != 3 {
		return nil, r, wire.ErrMalformed
	}
	_, payload, err := (&wire.Reader{From: conn, Limit: wire.MaxRequest}).Next()
	if err != nil {
		return nil, r, err
	}
	err = wire.Decode(payload, &r)
	return streams, r, err
}

func sendStatus(conn io.Writer, status unix.WaitStatus) error {
	return binary.Write(conn, binary.BigEndian, uint32(status))
}

func receiveStatus(conn io.Reader) (status unix.WaitStatus, err error) {
	err = binary.Read(conn, binary.BigEndian, &status)
	return status, err
}
