package guest

import (
	"bufio"
	"bytes"
	_ "embed" // the kernels
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A kernel is an interpreter that runs one cell after another. It reads its own
// source from descriptor 5 and requests from 3, and answers on 4. All are records
// as in package wire.
//
// A cell's request holds fields that each end with a NUL, and then the code:
// the cell's number, the file that holds its input or nothing, the number of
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
	idle              bool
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
			`with open(5,"rb") as _:_=_.read()` + "\n" + `exec(compile(globals().pop("_"),"<kernel>","exec"),{"__name__":"sluice"})`,
		},
		[]string{pythonKernel},
	},
	wire.JavaScript: {
		[]string{"-e", `eval(require("fs").readFileSync(5,"utf8")+"\n//# sourceURL=<kernel>")`},
		[]string{"'use strict';{", nodeRewriter, "}", nodeKernel},
	},
}

func (a *agent) startKernel(j *job) (*kernel, error) {
	kind, ok := kernelKinds[j.Cell.Kernel]
	if !ok {
		return nil, wire.ErrMalformed
	}
	k := &kernel{}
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
		k.process, err = a.spawn(wire.WorkDir, slices.Concat(j.Command, kind.args), wire.MergeEnv(a.env, j.Env), fds[:]...)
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
	a.output.tap(k.process)
	a.kernels[j.Cell.Kernel] = k
	return k, nil
}

// reapKernels forgets the kernels that have ended, and says so in the result.
func (a *agent) reapKernels(result *wire.Result) {
	for name, k := range a.kernels {
		if k.ended() {
			closePipes(k.requests, k.replies)
			delete(a.kernels, name)
			result.StateLost = true
		}
	}
}

// idle reports that nothing runs but kernels that only wait for their next cell.
func (a *agent) idle() bool {
	busy := programs()
	for _, k := range a.kernels {
		busy = slices.DeleteFunc(busy, func(pid int) bool { return pid == k.pid && k.idle })
	}
	return len(busy) == 0
}

func (a *agent) runCell(j *job) (err error) {
	input := ""
	if j.HasStdin {
		if input, err = a.spool(j.op); err != nil {
			return err
		}
		defer os.Remove(input)
	}
	k := a.kernels[j.Cell.Kernel]
	j.result.Warm = k != nil
	if k == nil {
		if k, err = a.startKernel(j); err != nil {
			return notStarted(j.op, j.Command[0], err, j.result)
		}
	}
	j.scope.kernel, j.scope.session = k.pid, k.session

	request := k.request(j, input, a.env)
	answered := make(chan struct{})
	var failed error
	go func() {
		defer close(answered)
		failed = k.send(requestCell, request)
		if failed == nil {
			j.result.Code, failed = k.forward(j.op)
		}
	}()
	stopped := k.await(j, answered)
	if failed != nil {
		// One that is exiting has closed its pipes, and should keep its own status.
		select {
		case <-k.done:
		case <-time.After(j.Cell.Patience):
			k.signal(unix.SIGKILL)
			<-k.done
		}
		j.result.Code = k.code
	}
	if stopped {
		j.scope.kill()
	}
	j.output.drain(k.process)
	if j.Count {
		j.result.PeakBytes = field(slurp(procFile(k.pid, "status")), "VmHWM:") << 10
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
func (k *kernel) await(j *job, answered <-chan struct{}) (stopped bool) {
	interrupted, exceeded, died := j.op.Interrupted(), j.exceeded, k.done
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
			number := strconv.AppendInt(nil, int64(k.cells), 10)
			go func() { _ = k.send(requestInterrupt, number) }() // its death is noticed above
		case <-nudge:
			// The signal goes first, or the cell would carry on when its child died.
			k.signal(unix.SIGINT)
			j.scope.kill()
			nudge, ask = time.After(nudgeInterval), time.After(askDelay)
		}
	}
}

func (k *kernel) request(j *job, input string, base []string) []byte {
	// The last cell's variables go back to what they were, unless this one sets them too.
	var undo []string
	for _, pair := range k.env {
		name, _, _ := strings.Cut(pair, "=")
		if i := slices.IndexFunc(base, func(p string) bool { return strings.HasPrefix(p, name+"=") }); i >= 0 {
			name = base[i]
		}
		undo = append(undo, name)
	}
	env := wire.MergeEnv(undo, j.Env)
	k.cells, k.env = k.cells+1, j.Env
	counts := []string{strconv.Itoa(k.cells), input, strconv.Itoa(len(j.Args)), strconv.Itoa(len(env))}
	return append([]byte(strings.Join(slices.Concat(counts, j.Args, env), "\x00")+"\x00"), j.code...)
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
			payload, k.idle = bytes.CutSuffix(payload, []byte(" idle"))
			return int(number(payload)), nil
		case wire.KindDisplay, wire.KindValue, wire.KindException, wire.KindPart, wire.KindData:
			_, _ = host.Write(wire.Append(nil, kind, payload)) // the kernel is read to the end even if the host has gone
		default:
			return 0, wire.ErrMalformed
		}
	}
}

// spool saves a cell's input as a file, which a running interpreter can open
// where it could not be handed a pipe.
func (a *agent) spool(op *operation) (string, error) {
	f, err := os.CreateTemp("/tmp", ".sluice-stdin-")
	if err != nil {
		return "", err
	}
	copied := make(chan struct{})
	go func() {
		select {
		case <-op.Interrupted():
			_ = op.SetReadDeadline(time.Now())
		case <-copied:
		}
	}()
	_, err = io.Copy(f, op.Stream)
	close(copied)
	if err = errors.Join(err, a.give(int(f.Fd())), f.Close()); err != nil {
		return "", errors.Join(err, os.Remove(f.Name()))
	}
	return f.Name(), nil
}
