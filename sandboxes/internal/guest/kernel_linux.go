package guest

import (
	"bufio"
	"bytes"
	_ "embed" // the kernels
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A kernel is an interpreter that runs one cell after another. It reads its own
// source from descriptor 5 and requests from 3, and answers on 4. All are records
// as in package wire.
//
// A cell's request holds fields that each end with a NUL, and then the code:
// the cell's number, the named pipe of its input, the folder of its own "out" and
// "err" pipes, the folder to change to (each of those three may be empty), the number of
// arguments, the number of variables, the arguments, and the variables, of which
// a bare name is to be unset. The answer is any bundles, then a Result that holds
// the exit status in decimal, followed by " idle" if no thread, timer or server
// is left. A kernel is as hostile as the code that it runs.
type kernel struct {
	*process
	requests, replies *pollFile
	records           wire.Reader
	sending           sync.Mutex
	cells             int
	idle              atomic.Bool
	agent             *agent
	// env holds the variables of the last cell.
	env []string
}

// Requests to a kernel.
const (
	requestCell wire.Kind = iota + 1
	// requestInterrupt holds a cell's number. It goes with SIGINT, for a kernel
	// that is waiting in an event loop.
	requestInterrupt
	requestReseed
)

var (
	//go:embed kernels/kernel.py
	pythonKernel string
	//go:embed kernels/lines.py
	pythonLines string
	//go:embed kernels/charts.py
	pythonCharts string
	//go:embed kernels/rewrite.cjs
	nodeRewriter string
	//go:embed kernels/kernel.cjs
	nodeKernel string
)

// kernelKinds holds the interpreter's arguments for each kernel, and its source.
// The source is not an argument, where "pkill -f" would find any word in it.
var kernelKinds = map[string]struct {
	args   []string
	source []string
}{
	wire.Python: {
		[]string{
			"-c",
			`with open(5,"rb") as _:_=_.read().split(b"\0")` + "\n" +
				`exec(compile(_.pop(0),"<kernel>","exec"),{"__name__":"sluice","MODULES":globals().pop("_")})`,
		},
		[]string{pythonKernel, "\x00", pythonLines, "\x00", pythonCharts},
	},
	wire.JavaScript: {
		[]string{"-e", `eval(require("fs").readFileSync(5,"utf8")+"\n//# sourceURL=<kernel>")`},
		[]string{"'use strict';{", nodeRewriter, "}", nodeKernel},
	},
}

func (a *agent) startKernel(j *job) (resident, error) {
	k, err := a.spawnKernel(j.Cell.Kernel, j.Command, j.Env)
	if err != nil {
		return nil, err
	}
	a.output.tap(k.process)
	return k, nil
}

func (a *agent) spawnKernel(name string, command, env []string) (*kernel, error) {
	kind, ok := kernelKinds[name]
	if !ok {
		return nil, wire.ErrMalformed
	}
	k := &kernel{agent: a}
	var source *pollFile
	var fds [3]int
	var errs [3]error
	k.requests, fds[0], errs[0] = a.pipe(toProgram)
	k.replies, fds[1], errs[1] = a.pipe(fromProgram)
	source, fds[2], errs[2] = a.pipe(toProgram)
	err := errors.Join(errs[:]...)
	if err != nil {
		closeAll(fds[:]...)
	} else {
		k.process, err = a.spawn(wire.WorkDir, slices.Concat(command, kind.args), wire.MergeEnv(a.env, env), fds[:]...)
	}
	if err != nil {
		closePipes(k.requests, k.replies, source)
		return nil, err
	}
	go func() {
		_, _ = io.WriteString(source, strings.Join(kind.source, "")) // its death is noticed elsewhere
		source.Close()
	}()
	k.stdin.Close()
	k.records = wire.Reader{From: bufio.NewReader(k.replies), Limit: wire.MaxReply}
	return k, nil
}

func (k *kernel) first() *process { return k.process }
func (k *kernel) waiting() bool   { return k.idle.Load() }
func (k *kernel) reseed()         { _ = k.send(requestReseed, nil) } // the next turn finds it dead
func (k *kernel) release()        { closePipes(k.requests, k.replies) }

// run runs a cell. A concurrent one writes to pipes of its own, so that what it starts keeps out of other turns.
func (k *kernel) run(j *job, begin func()) (err error) {
	pipes := &turnFolder{}
	if j.HasStdin || j.Concurrent {
		if pipes, err = k.agent.newTurnFolder(j.HasStdin, j.Concurrent); err != nil {
			return err
		}
		defer pipes.remove()
	}
	request := k.request(j, pipes)
	number := strconv.AppendInt(nil, int64(k.cells), 10)
	ask := func() { _ = k.send(requestInterrupt, number) } // its death is noticed elsewhere
	j.setControls(func(sig unix.Signal) {
		j.signalTurn(k.process, sig, sig)
		if sig == unix.SIGINT {
			time.AfterFunc(askDelay, ask)
		}
	}, nil)
	begin()
	pipes.connect(j)

	answered := make(chan struct{})
	var failed error
	go func() {
		defer close(answered)
		failed = k.send(requestCell, request)
		if failed == nil {
			j.result.Code, failed = k.forward(j.op)
		}
	}()
	stopped := k.await(j, answered, func() {
		closePipes(pipes.stdin) // Node takes no signal while it waits for input.
		ask()
	})
	if failed != nil {
		j.result.Code = k.awaitExit(j.Cell.Patience)
	}
	if stopped {
		j.scope.kill()
	}
	if j.Concurrent {
		pipes.drain(j)
	} else {
		j.output.drain(k.process)
	}
	return nil
}

const (
	// nudgeInterval is how often SIGINT is repeated, for code that swallowed it.
	nudgeInterval = 500 * time.Millisecond
	// askDelay puts the interrupt request after the signal. Node takes that on
	// another thread, which must not come so late that it stops the next cell.
	askDelay = 100 * time.Millisecond
)

// await returns once answered is closed, and reports whether it cut the cell short.
func (k *kernel) await(j *job, answered <-chan struct{}, askToStop func()) (stopped bool) {
	interrupted, exceeded, died := j.op.Interrupted(), j.watched.exceeded, k.done
	var nudge, ask, giveUp <-chan time.Time
	for {
		select {
		case <-answered:
			return stopped
		case <-died:
			// A child of a fork may still hold the other ends.
			closePipes(k.requests, k.replies)
			died = nil
		case <-exceeded:
			exceeded, stopped = nil, true
			k.signal(unix.SIGKILL)
			j.scope.kill()
			<-k.done
		case <-giveUp:
			k.signal(unix.SIGKILL)
			<-k.done
		case <-interrupted:
			interrupted, stopped = nil, true
			nudge, giveUp = time.After(0), time.After(j.Cell.Patience)
		case <-ask:
			go askToStop()
		case <-nudge:
			// The signal goes first, or the cell would carry on when its child died.
			k.signal(unix.SIGINT)
			j.scope.kill()
			nudge, ask = time.After(nudgeInterval), time.After(askDelay)
		}
	}
}

func (k *kernel) request(j *job, pipes *turnFolder) []byte {
	env := changeEnv(k.agent.env, k.env, j.Env)
	k.cells, k.env = k.cells+1, j.Env
	var input, output string
	if pipes.stdin != nil {
		input = pipes.path + "/in"
	}
	if pipes.stdout != nil {
		output = pipes.path
	}
	head := []string{strconv.Itoa(k.cells), input, output, j.Dir, strconv.Itoa(len(j.Args)), strconv.Itoa(len(env))}
	return append([]byte(strings.Join(slices.Concat(head, j.Args, env), "\x00")+"\x00"), j.code...)
}

func (k *kernel) send(kind wire.Kind, payload []byte) error {
	k.sending.Lock()
	defer k.sending.Unlock()
	_, err := k.requests.Write(wire.Append(nil, kind, payload))
	return err
}

// forward passes a cell's bundles to the host, and returns its exit status.
func (k *kernel) forward(host io.Writer) (int, error) {
	for {
		kind, payload, err := k.records.Next()
		if err != nil {
			return 0, err
		}
		switch kind {
		case wire.KindResult:
			payload, idle := bytes.CutSuffix(payload, []byte(" idle"))
			k.idle.Store(idle)
			return int(number(payload)), nil
		case wire.KindDisplay, wire.KindValue, wire.KindException, wire.KindPart, wire.KindData:
			_, _ = host.Write(wire.Append(nil, kind, payload)) // the kernel is read to the end even if the host has gone
		default:
			return 0, wire.ErrMalformed
		}
	}
}
