package standin

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// A Command is what to run in a [Machine].
type Command struct {
	Args []string
	// Env adds to PATH.
	Env []string
	// Dir is "/" if it is empty.
	Dir string
	// User is a uid within the machine.
	User           int
	Stdout, Stderr io.Writer
}

// A Process is a command that has been started.
type Process struct {
	PID   int
	Stdin io.WriteCloser

	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts a command. A missing program exits with 127.
func (m *Machine) Start(c Command) (*Process, error) {
	// The lock keeps the machine's first process from being reaped, and its id reused.
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.destroyed || len(c.Args) == 0 {
		return nil, errors.New("there is no instance, or no command")
	}
	user := strconv.Itoa(c.User)
	cmd := exec.Command(m.fleet.nsenter, slices.Concat([]string{
		"--target", strconv.Itoa(m.init.Process.Pid), "--user", "--mount", "--pid",
		"--net", "--ipc", "--uts", "--setuid", user, "--setgid", user,
		"/usr/bin/env", "--chdir", cmp.Or(c.Dir, "/"), "--", path,
	}, c.Env, c.Args)...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = []string{}, c.Stdout, c.Stderr, &syscall.SysProcAttr{Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = m.group.Start(cmd)
	}
	if err != nil {
		return nil, err
	}
	p := &Process{PID: cmd.Process.Pid, Stdin: stdin, cmd: cmd, done: make(chan struct{})}
	if m.running == nil {
		m.running = map[*Process]bool{}
	}
	m.running[p] = true
	go func() {
		_ = cmd.Wait() // the state says how it ended
		m.mu.Lock()
		delete(m.running, p)
		m.mu.Unlock()
		close(p.done)
	}()
	return p, nil
}

// Wait returns once the process has ended and nothing holds its output. The code
// is -1 if a signal ended it.
func (p *Process) Wait() (code int, signal syscall.Signal) {
	<-p.done
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		signal = status.Signal()
	}
	return p.cmd.ProcessState.ExitCode(), signal
}

// Signal signals the command's first process, and none of its children.
func (p *Process) Signal(signal syscall.Signal) {
	// That is nsenter's child, which may have yet to be forked.
	for p.cmd.Process.Signal(syscall.Signal(0)) == nil {
		files, _ := filepath.Glob("/proc/[0-9]*/status")
		for _, file := range files {
			if status, _ := os.ReadFile(file); bytes.Contains(status, []byte("\nPPid:\t"+strconv.Itoa(p.PID)+"\n")) {
				child, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
				_ = syscall.Kill(child, signal) // it may just have ended
				return
			}
		}
		time.Sleep(time.Millisecond)
	}
}
