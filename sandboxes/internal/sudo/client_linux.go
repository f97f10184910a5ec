package sudo

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// forwarded lists the signals that reach the command.
var forwarded = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM,
	unix.SIGTSTP, unix.SIGCONT, unix.SIGWINCH,
}

// Main is sudo. It returns the exit status, unless a signal has ended the command: then that ends this process too.
func Main(args []string) int {
	runtime.GOMAXPROCS(1) // Its threads count as processes.
	o, err := parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "sudo: %v\n%s\n", err, usage)
		return 1
	}
	if o.answered {
		fmt.Print(o.answer)
		return 0
	}
	status, err := ask(args, o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sudo:", err)
		return 1
	}
	if !status.Signaled() {
		return status.ExitStatus()
	}
	die(status.Signal())
	return 128 + int(status.Signal())
}

// ask has a monitor run the command, and returns how that ended.
func ask(args []string, o options) (unix.WaitStatus, error) {
	signals := make(chan os.Signal, 16)
	for _, sig := range forwarded {
		if !signal.Ignored(sig) { // As under nohup.
			signal.Notify(signals, sig)
		}
	}
	dir, _ := os.Getwd() // It may have been removed.
	r := request{Args: join(args), Env: join(os.Environ()), Dir: []byte(dir), User: os.Getuid(), Umask: unix.Umask(0o022)}
	if err := unix.Getrlimit(unix.RLIMIT_RSS, &r.Mark); err != nil {
		return 0, err
	}
	streams := []int{0, 1, 2}
	var term *terminal
	if !o.background && isInteractive() {
		var err error
		if term, err = openTerminal(streams); err != nil {
			return 0, fmt.Errorf("opening a terminal: %w", err)
		}
		defer term.close()
		r.Terminal = true
	}
	conn, err := send(streams, r)
	if errors.Is(err, unix.EACCES) {
		return 0, errors.New("only the sandbox's own user may use sudo")
	} else if err != nil {
		return 0, fmt.Errorf("cannot reach the sandbox's agent: %w", err)
	}
	defer conn.Close()
	go func() {
		for sig := range signals {
			if term != nil && sig == unix.SIGWINCH {
				term.resize()
			}
			_, _ = conn.Write([]byte{byte(sig.(unix.Signal))}) // The command may just have ended.
		}
	}()
	for {
		status, err := receiveStatus(conn)
		if err != nil {
			return 0, errors.New("the command was lost: the sandbox may be out of processes or memory")
		}
		if !status.Stopped() {
			return status, nil
		}
		suspend(term)
	}
}

// suspend stops this process as the command has stopped, so that the caller's shell takes over.
func suspend(term *terminal) {
	if term != nil {
		term.restore()
		defer term.makeRaw()
	}
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(continued)
	_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // A process may always signal itself.
	<-continued
}

// die ends this process by a signal. It goes behind the runtime's back, which would print its stacks for some.
func die(sig unix.Signal) {
	var byDefault struct{ handler, flags, restorer, mask uint64 }
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
	runtime.LockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig) // If it survives, the exit status says the same.
}
