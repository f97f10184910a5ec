package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/confine"
	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// ErrNotInit guards the machine: the agent ends a command by killing every
// process that it can see.
var ErrNotInit = errors.New("this program runs only as the first process of a sandbox, where Sluice starts it")

type agent struct {
	// serial is held by the operations that take turns. All others run beside them.
	serial  sync.Mutex
	session *mux.Session
	setup   wire.Setup
	env     []string
	// separate reports that the agent is root, and programs are not.
	separate bool
	// ready is set once hello has succeeded.
	ready    atomic.Bool
	children reaper
	limiter  limiter

	// mu guards waiting, jobs and seats, and is held to set lasting.
	mu      sync.Mutex
	waiting *interpreter
	jobs    map[uint64]*job
	seats   map[seatName]*seat
	// lasting is set by the first turn. From then on programs run between operations.
	lasting atomic.Bool
	// output takes what ordinary turns, and the processes that they leave, write.
	output *output

	// opening is held for reading to open a stream, and for writing while paused.
	opening sync.RWMutex
	paused  bool
	dialed  atomic.Int32

	// commands counts the commands that have begun, and changing the operations in progress that could change a file.
	commands, changing atomic.Int64
	tracker            tracker
}

// Serve answers the host until the stream ends.
func Serve(stream io.ReadWriteCloser) error {
	if os.Getpid() != 1 {
		return ErrNotInit
	}
	// It only relays bytes: more threads would spend their time waking each other.
	runtime.GOMAXPROCS(1)
	a := &agent{output: newOutput(), jobs: map[uint64]*job{}, seats: map[seatName]*seat{}}
	a.serial.Lock()
	a.session = mux.New(stream, mux.Guest, a.serve)
	a.serial.Unlock()
	<-a.session.Done()
	if err := a.session.Err(); !errors.Is(err, mux.ErrClosed) {
		return err
	}
	return nil
}

// An operation is one stream from the host.
type operation struct {
	*mux.Stream
	records wire.Reader
}

func (a *agent) serve(stream *mux.Stream) {
	defer stream.Close()
	op := &operation{Stream: stream, records: wire.Reader{From: stream, Limit: wire.MaxRequest}}
	kind, request, err := op.records.Next()
	if err != nil {
		return
	}
	if kind == wire.KindDial && a.ready.Load() {
		_ = decode(request, func(r wire.Dial) error { a.dial(op, r); return nil }) // the host sees the stream end
		return
	}
	if kind == wire.KindFiles && a.ready.Load() {
		_ = decode(request, func(r wire.Files) error { a.serveFiles(op, r); return nil }) // the host sees the stream end
		return
	}
	switch kind {
	case wire.KindHello, wire.KindWarm, wire.KindSave, wire.KindRestore, wire.KindRestoreTree, wire.KindPause, wire.KindWake:
		a.serial.Lock()
		defer a.serial.Unlock()
	}
	switch kind {
	case wire.KindWrite, wire.KindRestore, wire.KindRestoreTree:
		a.changing.Add(1)
		defer a.changing.Add(-1)
	}

	var result wire.Result
	switch {
	case (kind == wire.KindHello) == a.ready.Load():
		err = wire.ErrMalformed
	case kind == wire.KindHello:
		err = decode(request, a.hello)
	case kind == wire.KindWarm:
		err = decode(request, func(r wire.Warm) error { return a.warm(op, r) })
	case kind == wire.KindWrite:
		err = decode(request, func(r wire.Write) error { return a.write(op, r) })
	case kind == wire.KindRun:
		err = decode(request, func(r wire.Run) error { return a.run(op, r, &result) })
	case kind == wire.KindControl:
		err = decode(request, a.control)
	case kind == wire.KindList:
		err = decode(request, func(r wire.List) error { return a.list(op, r) })
	case kind == wire.KindRead:
		if err = decode(request, func(r wire.Read) error { return a.read(op, r) }); err == nil {
			return
		}
	case kind == wire.KindSave:
		err = decode(request, func(r wire.Save) error { return a.save(op, r) })
	case kind == wire.KindRestore:
		err = a.restore(op)
	case kind == wire.KindSaveTree:
		err = decode(request, func(r wire.SaveTree) error { return a.saveTree(op, r, &result) })
	case kind == wire.KindRestoreTree:
		err = decode(request, func(r wire.Tree) error { return a.restoreTree(op, r) })
	case kind == wire.KindAttachVolume:
		err = decode(request, func(r wire.AttachVolume) error { return a.attachVolume(op, r) })
	case kind == wire.KindIdle:
		result.Idle = a.idle()
	case kind == wire.KindRest:
		result.Idle, result.PeakBytes = a.idle(), processMemory(false)
		if a.setup.Watch == wire.WatchKernel {
			result.PeakBytes = kernelMemory()
		}
	case kind == wire.KindPause:
		a.pause(op)
	case kind == wire.KindWake:
		err = decode(request, a.wake)
	default:
		err = wire.ErrMalformed
	}
	if err != nil {
		result.Fault = fault(err)
		if kind == wire.KindHello {
			result.Detail = err.Error()
		}
	}
	_, _ = op.Write(wire.Encode(wire.KindResult, result)) // fails only if the host has stopped listening
}

func decode[T any](payload []byte, handle func(T) error) error {
	var request T
	if err := wire.Decode(payload, &request); err != nil {
		return err
	}
	return handle(request)
}

func fault(err error) wire.Fault {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return wire.FaultDiskFull
	case errors.Is(err, errDamaged):
		return wire.FaultDamaged
	case errors.Is(err, errBadPath):
		return wire.FaultBadPath
	case errors.Is(err, errNotFound):
		return wire.FaultMissingProgram
	case errors.Is(err, errNoFolder):
		return wire.FaultNoFolder
	case errors.Is(err, errEnded):
		return wire.FaultEnded
	case errors.Is(err, errTooManyFiles):
		return wire.FaultTooManyFiles
	}
	return wire.FaultOther
}

func (a *agent) hello(hello wire.Hello) error {
	if hello.Version != wire.Version {
		return fmt.Errorf("sluice-agent speaks version %d and Sluice version %d: install both from one release",
			wire.Version, hello.Version)
	}
	a.setup, a.env = hello.Setup, hello.Env
	changes, err := confine.Apply(a.setup)
	if err != nil {
		return err
	}
	changedRoot, realHome = changes, wire.Home(a.setup.Login)
	if a.setup.Sudo {
		if err := a.serveSudo(); err != nil {
			return fmt.Errorf("opening sudo's socket: %w", err)
		}
	}
	a.separate = os.Getuid() == 0
	if hello.Need != "" {
		if _, err := lookPath(hello.Need, wire.WorkDir, a.env); err != nil {
			return err
		}
	}
	if err := a.listen(); err != nil {
		return fmt.Errorf("opening the proxy port: %w", err)
	}
	a.limiter.start(a.setup, a.output)
	a.ready.Store(true)
	return nil
}
