package guest

import (
	"bytes"
	_ "embed" // the start-up hooks
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-run/sluice/sandboxes/internal/confine"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A warm interpreter is the real "python3 main.py", held inside a start-up hook
// just before it opens the entry file. The hook writes a byte to descriptor 4
// when it is ready, reads its arguments and variables from descriptor 3,
// removes its own traces and returns.
//
// Any earlier command makes the interpreter start cold. An interpreter reads .pth files and looks for the
// user's packages as it starts, and one that waited beside an installer could have been tampered with.
const (
	hookDir      = "/dev/shm/.sluice-warm"
	nodeHookFile = "/preload.cjs"
)

var (
	//go:embed hooks/sitecustomize.py
	pythonHook []byte
	//go:embed hooks/preload.cjs
	nodeHook []byte
)

// An interpreter is a process that waits in its hook.
type interpreter struct {
	*process
	command []string
	control io.WriteCloser
	// kernel is set if it is a kernel that waits for its first cell, and in no hook.
	kernel *kernel
}

// hook returns a hook's file, and the variable that makes the interpreter load it.
func hook(program string, env []string) (file string, source []byte, variable string) {
	prepend := func(name, value, separator string) string {
		if old := wire.Getenv(env, name); old != "" {
			value += separator + old
		}
		return name + "=" + value
	}
	switch program {
	case "python3":
		return "/sitecustomize.py", pythonHook, prepend("PYTHONPATH", hookDir, ":")
	case "node":
		return nodeHookFile, nodeHook, prepend("NODE_OPTIONS", "--require="+hookDir+nodeHookFile, " ")
	}
	return "", nil, ""
}

func (a *agent) warm(op *operation, request wire.Warm) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.discardLocked()
	if len(request.Args) == 0 {
		return wire.ErrMalformed
	}
	if request.Kernel {
		return a.warmKernel(request.Args)
	}
	file, source, variable := hook(request.Args[0], a.env)
	if source == nil || a.lasting.Load() {
		return nil
	}
	if err := os.MkdirAll(hookDir, 0o755); err != nil {
		return err
	}
	defer func() {
		if a.waiting != nil && file == nodeHookFile {
			// Node loads the file again in each worker thread, so it has to exist.
			_ = os.Truncate(hookDir+file, 0)
		} else {
			_ = os.RemoveAll(hookDir)
		}
	}()
	if err := os.WriteFile(hookDir+file, source, 0o644); err != nil {
		return err
	}
	control, controlFD, err := a.pipe(toProgram)
	if err != nil {
		return err
	}
	ready, readyFD, err := a.pipe(fromProgram)
	if err != nil {
		control.Close()
		closeAll(controlFD)
		return err
	}
	defer ready.Close()
	p, err := a.spawn(wire.WorkDir, request.Args, wire.MergeEnv(a.env, []string{variable}), controlFD, readyFD)
	if err != nil {
		control.Close()
		return err
	}
	a.waiting = &interpreter{process: p, command: request.Args, control: control}

	signaled := make(chan error, 1)
	go func() {
		_, err := ready.Read(make([]byte, 1))
		signaled <- err
	}()
	select {
	case err = <-signaled:
	case <-op.Interrupted():
		err = errors.New("interrupted")
	}
	if err != nil {
		// An interpreter that ignores the hook will serve cold.
		a.discardLocked()
	}
	a.prewarm()
	return nil
}

// warmKernel starts Python's kernel ahead of its first cell. It is called with mu held.
func (a *agent) warmKernel(command []string) error {
	if a.lasting.Swap(true) { // It founds a family, as it would in a session.
		return nil
	}
	defer a.lasting.Store(false)
	k, err := a.spawnKernel(wire.Python, command, nil)
	if err == nil {
		a.waiting = &interpreter{process: k.process, command: command, control: k.requests, kernel: k}
		a.prewarm()
	}
	return err
}

// seatKernel gives the waiting kernel to a session's first turn, if that would start one just like it. It is called with mu held.
func (a *agent) seatKernel(j *job) {
	w := a.waiting
	if w == nil || w.kernel == nil || w.ended() || !j.AllowWarm || j.Cell == nil || j.Cell.Restart || !slices.Equal(j.Command, w.command) {
		return
	}
	a.waiting = nil
	a.output.tap(w.process)
	a.seats[seatName{j.Cell.Kernel, j.Cell.Name}] = &seat{resident: w.kernel}
}

// prewarm does once what a run will do, so that the run does not pay for the
// first use of a thread, a page of the heap or a JSON decoder.
func (a *agent) prewarm() {
	confine.ReserveThreads(6)
	heap := make([][]byte, 64)
	for i := range heap {
		heap[i] = bytes.Repeat([]byte{1}, 8<<10)
	}
	runtime.GC()
	run := wire.Run{Command: []string{""}, Args: []string{""}, Env: []string{""}, CPUs: 0.5}
	_ = wire.Decode(wire.Encode(wire.KindRun, run)[wire.HeaderSize:], &run)
	const scratch = ".sluice-warm"
	if a.create(wire.Write{Dir: wire.WorkDir, Path: []byte(scratch), Mode: 0o644}, func(io.Writer) error { return nil }) == nil {
		_ = os.Remove(wire.WorkDir + "/" + scratch)
	}
}

// release lets the waiting interpreter go on, if it suits the run. Otherwise it
// ends it: what the run installs must not be missed by one that started earlier.
func (a *agent) release(run wire.Run) *process {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := a.waiting
	if w == nil || w.kernel != nil || !run.AllowWarm || !slices.Equal(run.Command, w.command) {
		a.discardLocked()
		return nil
	}
	fields := slices.Concat([]string{strconv.Itoa(len(run.Args))}, run.Args, run.Env)
	if _, err := io.WriteString(w.control, strings.Join(fields, "\x00")); err != nil {
		a.discardLocked() // it died while waiting
		return nil
	}
	w.control.Close()
	a.waiting = nil
	return w.process
}

// discard ends the waiting interpreter, if there is one.
func (a *agent) discard() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.discardLocked()
}

func (a *agent) discardLocked() {
	if w := a.waiting; w != nil {
		a.waiting = nil
		a.children.endAll()
		w.control.Close()
		w.close()
		if w.kernel != nil {
			w.kernel.release()
			a.children.closeAccount(w.family)
		}
	}
}
