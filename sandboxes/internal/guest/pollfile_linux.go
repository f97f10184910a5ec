package guest

import (
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A pollFile reads and writes a non-blocking descriptor without telling the
// scheduler. An ordinary system call wakes the runtime's monitor thread, whose
// polling under gVisor costs more than a small program does.
type pollFile struct {
	file *os.File
	raw  syscall.RawConn
}

// Pollable takes over a pipe or socket, and returns it in the form that is
// cheapest for [Serve].
func Pollable(fd int) (io.ReadWriteCloser, error) { return newPollFile(fd) }

func newPollFile(fd int) (*pollFile, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "stream")
	raw, err := f.SyscallConn()
	return &pollFile{f, raw}, err
}

func (f *pollFile) Close() error { return f.file.Close() }

func (f *pollFile) Read(p []byte) (int, error) {
	n, err := transfer(f.raw.Read, unix.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (f *pollFile) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n, err := transfer(f.raw.Write, unix.SYS_WRITE, p[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

func transfer(whenReady func(func(uintptr) bool) error, call uintptr, p []byte) (int, error) {
	var n int
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		n, errno = rawCall(call, fd, p)
		return errno != unix.EAGAIN
	})
	if err != nil {
		return 0, err
	} else if errno != 0 {
		return 0, errno
	}
	return n, nil
}

// rawCall makes a system call that takes a descriptor and a buffer, and does not block.
func rawCall(call, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// unread returns how many bytes a pipe holds.
func unread(fd uintptr) int {
	var n int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, fd, unix.TIOCINQ, uintptr(unsafe.Pointer(&n))) // n stays zero on failure
	return int(n)
}
