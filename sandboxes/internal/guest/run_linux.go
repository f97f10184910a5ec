package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

var (
	errNoFolder = errors.New("no such folder")
	errEnded    = errors.New("the command has ended")
)

// A job is one command in progress.
type job struct {
	wire.Run
	op   *operation
	code []byte
	// dir is the folder in which its first process starts.
	dir    string
	result *wire.Result
	output *output
	scope  scope
	// watched is nil until its program is running.
	watched   *watched
	announced bool
	// detached says that an interrupt leaves its program as it is.
	detached atomic.Bool

	// mu guards the means of control, which are nil when there is nothing to control.
	mu       sync.Mutex
	onSignal func(unix.Signal)
	terminal *terminal
}

func (a *agent) run(op *operation, run wire.Run, result *wire.Result) error {
	kind, code, err := op.records.Next()
	if err != nil || kind != wire.KindData || len(run.Command) == 0 {
		return wire.ErrMalformed
	}
	if !run.Concurrent {
		a.serial.Lock()
		defer a.serial.Unlock()
	}
	a.commands.Add(1)
	j := &job{Run: run, op: op, code: code, dir: wire.WorkDir, result: result, output: a.output}
	if err := j.resolveDir(); err != nil {
		return err
	}
	defer a.register(j)()

	ordinaryTurn := run.Turn && !run.Concurrent
	if ordinaryTurn {
		a.reapResidents(result)
		defer a.reapResidents(result)
	}
	if ordinaryTurn && run.Terminal == nil {
		defer j.output.attach(nil)
	} else {
		j.output = newOutput()
		defer j.output.mute()
	}
	if a.lasting.Load() && run.Count && !run.Concurrent {
		before := cpuTime()
		defer func() {
			if j.watched != nil && !j.watched.shared { // Alone, it pays for the background too.
				result.CPUNanos = int64(cpuTime() - before)
			}
		}()
	}
	defer func() { a.limiter.end(j.watched, result) }()
	switch {
	case run.Cell != nil && run.Cell.Kernel == wire.Bash:
		return a.runResident(j, a.startShell)
	case run.Cell != nil:
		return a.runResident(j, a.startKernel)
	}
	return a.runProcess(j)
}

// resolveDir makes the job's Dir absolute, if it has one.
func (j *job) resolveDir() error {
	if j.Dir == "" {
		return nil
	}
	if !path.IsAbs(j.Dir) {
		j.Dir = wire.WorkDir + "/" + j.Dir
	}
	j.Dir = path.Clean(j.Dir)
	if info, err := os.Stat(j.Dir); errors.Is(err, os.ErrPermission) {
		return nil // The program's start says so.
	} else if err != nil || !info.IsDir() {
		return errNoFolder
	}
	return nil
}

// register lets the host reach a job, until the returned function is called.
func (a *agent) register(j *job) (remove func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if j.Turn {
		a.seatKernel(j)
		a.discardLocked()
		a.lasting.Store(true)
	}
	a.jobs[j.ID] = j
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.jobs, j.ID)
	}
}

// control signals a job or resizes its terminal.
func (a *agent) control(request wire.Control) error {
	a.mu.Lock()
	j := a.jobs[request.ID]
	a.mu.Unlock()
	if j == nil {
		return errEnded
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case request.Detach:
		j.detached.Store(j.Turn && j.Cell == nil)
		return nil
	case j.onSignal == nil:
		return errEnded
	case request.Size == nil:
		j.onSignal(unix.Signal(request.Signal))
		return nil
	case j.terminal == nil:
		return wire.ErrMalformed
	}
	return j.terminal.resize(*request.Size, j.scope)
}

// setControls says where signals and sizes go from now on.
func (j *job) setControls(onSignal func(unix.Signal), t *terminal) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.onSignal, j.terminal = onSignal, t
}

// announce tells the host, once, that the job can be reached.
func (j *job) announce(pid int) {
	if j.Announce && !j.announced {
		j.announced = true
		_, _ = j.op.Write(wire.Encode(wire.KindStarted, wire.Started{PID: pid})) // fails only if the job has been interrupted
	}
}

// begin is called once the job's program is running, and its scope is known.
func (a *agent) begin(j *job, pid int) {
	j.watched = a.limiter.begin(j.Run, j.scope.family, a.lasting.Load())
	j.announce(pid)
	j.output.attach(j.op)
}

// feed passes the job's input on as it comes, and then closes the way.
func (j *job) feed(to io.WriteCloser) {
	if !j.HasStdin {
		to.Close()
		return
	}
	go func() {
		_, _ = io.Copy(to, j.op.Stream) // a program need not read its input
		if !j.detached.Load() {
			to.Close()
		}
	}()
}

func (a *agent) runProcess(j *job) (err error) {
	if j.Dir != "" {
		j.dir = j.Dir
	}
	if j.File != "" {
		remove, err := a.writeEntry(j)
		if err != nil {
			return err
		}
		defer remove()
	}
	a.children.takeUsage()
	p := a.release(j.Run)
	j.result.Warm = p != nil
	args := slices.Concat(j.Command, j.Args)
	switch {
	case p != nil:
	case j.Terminal != nil:
		p, err = a.spawnOnTerminal(j.dir, args, wire.MergeEnv(a.env, []string{terminalType}, j.Env), *j.Terminal)
	default:
		p, err = a.spawn(j.dir, args, wire.MergeEnv(a.env, j.Env))
	}
	if err != nil {
		return j.notStarted(err)
	}
	defer a.children.closeAccount(p.family)
	j.scope = scope{family: p.family, session: p.session}
	j.setControls(p.signalGroup, p.terminal)
	a.begin(j, p.pid)
	j.output.tap(p)
	j.feed(p.input())

	keep := false
	select {
	case <-p.done:
		keep = j.Turn
	case <-j.op.Interrupted():
		if j.detached.Load() {
			j.letGo(p)
			j.result.CPUNanos = a.usage(j).cpuNanos
			return nil
		}
	case <-j.watched.exceeded:
	}
	j.setControls(nil, nil)
	if !a.endAllIfSingle() && !keep {
		p.signal(unix.SIGKILL)
		j.scope.kill()
	}
	<-p.done
	j.output.drain(p)
	go j.closeAfter(p) // Closing waits until the host has its answer.
	used := a.usage(j)
	j.result.Code, j.result.CPUNanos, j.result.PeakBytes = p.code, used.cpuNanos, used.maxRSS
	return nil
}

// usage returns what the job's family has used. The host measures a command that has run alone, and so
// spares it a look at the live processes.
func (a *agent) usage(j *job) usage {
	if j.scope.family == 0 {
		return a.children.takeUsage()
	}
	var live []int
	if a.limiter.isShared(j.watched) {
		live = programs()
	}
	return a.children.usageOf(j.scope.family, live)
}

// letGo ends the job, and leaves its first process running.
func (j *job) letGo(p *process) {
	j.setControls(nil, nil)
	j.output.drain(p)
	go j.closeAfter(p)
}

// closeAfter closes what no process needs once the first has ended. What a turn has left running keeps its output pipes.
func (j *job) closeAfter(p *process) {
	<-p.done
	if j.Turn && p.terminal == nil {
		p.stdin.Close()
	} else {
		p.close()
	}
}

// endAllIfSingle kills every process, unless the sandbox is a session.
func (a *agent) endAllIfSingle() (ended bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lasting.Load() {
		return false
	}
	a.children.endAll()
	return true
}

// notStarted ends a command that could not be executed, as a shell would.
func (j *job) notStarted(cause error) error {
	j.result.Code = 126
	if errors.Is(cause, errNotFound) || errors.Is(cause, unix.ENOENT) {
		j.result.Code = 127
	}
	kind := wire.KindStderr
	if j.Terminal != nil {
		kind = wire.KindStdout
	}
	return wire.Copy(j.op, kind, bytes.NewReader(fmt.Appendf(nil, "%s: %v\n", j.Command[0], cause)))
}
