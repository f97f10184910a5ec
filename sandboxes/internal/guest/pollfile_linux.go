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
	*os.File
	raw syscall.RawConn
}

// Pollable takes over a pipe or socket, and returns it in the form that is
// cheapest for [Serve].
func Pollable(fd int) (io.ReadWriteCloser, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "stream")
	raw, err := f.SyscallConn()
	return struct{ io.ReadWriteCloser }{pollFile{f, raw}}, err // hides the file's own ways to copy
}

func (f pollFile) Read(p []byte) (int, error) {
	n, err := transfer(f.raw.Read, unix.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (f pollFile) Write(p []byte) (written int, err error) {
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
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		for errno = unix.EINTR; errno == unix.EINTR; {
			n, _, errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		}
		return errno != unix.EAGAIN
	})
	if err != nil {
		return 0, err
	} else if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
