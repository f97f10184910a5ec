package sudo

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// MonitorMode is the argument with which the agent runs [Monitor].
const MonitorMode = "sudo-monitor"

// failed is the status of a process that exits with 1, as sudo does when it cannot run a command.
const failed = unix.WaitStatus(1 << 8)

// Monitor serves the one sudo that is connected to its standard input. It is root, and leads a session of its own.
// Its arguments are the variables that every program of the sandbox starts from.
func Monitor(base []string) error {
	conn := os.Stdin
	streams, r, err := receive(conn)
	if err != nil {
		return err
	}
	o, err := parse(split(r.Args))
	if err = errors.Join(err, unix.Setrlimit(unix.RLIMIT_RSS, &r.Mark)); err != nil {
		return err
	}
	pid, err := start(o, r, streams, base)
	if err != nil {
		_, _ = unix.Write(streams[2], fmt.Appendf(nil, "sudo: %v\n", err)) // It may have been closed.
		return sendStatus(conn, failed)
	}
	if o.background {
		return sendStatus(conn, 0)
	}
	for _, fd := range streams {
		unix.Close(fd)
	}
	go forwardSignals(conn, pid)
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case !status.Stopped():
			return sendStatus(conn, status)
		case status.StopSignal() != unix.SIGSTOP: // With that one, the agent slows every program at once.
			_ = sendStatus(conn, status) // If sudo is gone, the command is being killed.
		}
	}
}

// forwardSignals passes signals to the command's process group, and kills that if sudo is killed.
func forwardSignals(conn *os.File, group int) {
	for number := make([]byte, 1); ; {
		if _, err := conn.Read(number); err != nil {
			_ = unix.Kill(-group, unix.SIGKILL) // It may just have ended.
			return
		}
		_ = unix.Kill(-group, unix.Signal(number[0]))
	}
}

func start(o options, r request, streams []int, base []string) (pid int, err error) {
	self := "#" + strconv.Itoa(r.User)
	caller, err := lookUp(self, "")
	if err != nil {
		return 0, err
	}
	if o.user == "" && o.group != "" {
		o.user = self
	}
	target, err := lookUp(cmp.Or(o.user, "#0"), o.group)
	if err != nil {
		return 0, err
	}
	callers := split(r.Env)
	env := environment(o, base, callers, caller, target)
	if err := pointAptAtIndex(env); err != nil {
		_, _ = unix.Write(streams[2], fmt.Appendf(nil, "sudo: cannot point apt at the package index: %v\n", err))
	}
	if err := enter(o, string(r.Dir), target); err != nil {
		return 0, err
	}
	shell := target.shell
	if o.shell {
		shell = cmp.Or(wire.Getenv(callers, "SHELL"), caller.shell)
	}
	name, args := o.arguments(shell)
	program, err := lookPath(name, env)
	if err != nil {
		return 0, err
	}

	unix.Umask(r.Umask | 0o022)
	sys := &syscall.SysProcAttr{Setpgid: true, Credential: &syscall.Credential{Uid: target.user, Gid: target.group, Groups: target.groups}}
	if r.Terminal {
		if err := unix.IoctlSetInt(streams[0], unix.TIOCSCTTY, 0); err != nil {
			return 0, fmt.Errorf("taking the terminal: %w", err)
		}
		sys.Foreground, sys.Ctty = true, streams[0]
	}
	attr := &syscall.ProcAttr{Env: env, Sys: sys, Files: []uintptr{uintptr(streams[0]), uintptr(streams[1]), uintptr(streams[2])}}
	pid, err = syscall.ForkExec(program, args, attr)
	if errors.Is(err, unix.ENOEXEC) { // A script need not name its shell.
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program}, args[1:]...), attr)
	}
	if err != nil {
		return 0, fmt.Errorf("unable to execute %s: %w", program, err)
	}
	return pid, nil
}

// enter goes to the command's folder. It does so as root, since the command's user may not be able to.
func enter(o options, callers string, target account) error {
	if err := os.Chdir(cmp.Or(callers, "/")); err != nil && !o.login {
		return err
	}
	if o.dir != "" {
		return os.Chdir(o.dir)
	}
	if o.login {
		_ = os.Chdir(target.home) // The home of a system account often does not exist.
	}
	return nil
}

func lookPath(name string, env []string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(wire.Getenv(env, "PATH")) {
			candidates = append(candidates, filepath.Join(dir, name))
		}
	}
	for _, file := range candidates {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return file, nil
		}
	}
	return "", fmt.Errorf("%s: command not found", name)
}
