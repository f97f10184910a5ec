package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/typescript"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const pollInterval = 50 * time.Millisecond

// Causes of a run's end that are reported in the Exit, and not as errors.
var (
	errTimedOut    = errors.New("timed out")
	errOutOfMemory = errors.New("out of memory")
)

// Run implements [sandboxes.Sandbox].
func (s *Sandbox) Run(ctx context.Context, cmd sandboxes.Command) (sandboxes.Exit, error) {
	return s.execute(ctx, cmd, nil)
}

// execute runs a command, which is a turn if t is not nil.
func (s *Sandbox) execute(ctx context.Context, cmd sandboxes.Command, t *turn) (sandboxes.Exit, error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	if cmd.Timeout > 0 {
		defer time.AfterFunc(cmd.Timeout, func() { end(errTimedOut) }).Stop()
	}

	var exit sandboxes.Exit
	run := &running{end: end, turn: t, concurrent: cmd.Concurrent}
	s.dialing.RLock() // a checkpoint needs silence
	err := s.commands.add(run)
	s.dialing.RUnlock()
	if err != nil {
		return exit, err
	}
	defer s.commands.remove(run)
	request, err := s.request(ctx, cmd, run)
	var rejected *typescript.Error
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.As(err, &rejected):
		// To its author this is a syntax error like any other.
		exit.Code = 1
		t.reject(rejected)
		_, err = io.WriteString(cmp.Or(cmd.Stderr, io.Discard), rejected.Text)
	case err == nil:
		exit, err = s.run(ctx, run, request, cmd)
	}
	if errors.Is(err, errTimedOut) || errors.Is(err, errOutOfMemory) {
		exit.Code = wire.CodeKilled
		exit.TimedOut = errors.Is(err, errTimedOut)
		exit.OutOfMemory = errors.Is(err, errOutOfMemory)
		err = nil
	}
	return exit, err
}

func (s *Sandbox) request(ctx context.Context, cmd sandboxes.Command, r *running) ([]byte, error) {
	isTurn := r.turn != nil
	if err := checkCommand(cmd); err != nil {
		return nil, err
	}
	run := wire.Run{
		Command: cmd.Args, Env: cmd.Env, HasStdin: cmd.Stdin != nil,
		MemoryMB: s.limits.MemoryMB, CPUs: s.limits.CPUs,
		Turn: isTurn, Count: s.machine.Measure == nil,
		ID: r.id, Concurrent: cmd.Concurrent, Dir: cmd.Dir, Announce: cmd.Started != nil,
	}
	if cmd.Terminal != nil {
		run.Terminal = wireSize(*cmd.Terminal)
	}
	code := cmd.Code
	if cmd.Language != "" {
		l, err := s.language(cmd.Language)
		if err != nil {
			return nil, err
		}
		run.Command, run.Args, run.File = l.Run, cmd.Args, l.File
		run.AllowWarm = cmd.Dir == "" && cmd.Terminal == nil && !readAtStart(l.Run[0], cmd.Env)
		transpile := typescript.Transpile
		if kernel := kernelFor(l, cmd.Shell != ""); isTurn && kernel != "" && cmd.Terminal == nil {
			run.Command, run.File = l.Run[:len(l.Run)-1], ""
			run.Cell = &wire.Cell{Kernel: kernel, Name: cmd.Shell + cmd.Kernel, Restart: cmd.Restart, Patience: s.machine.Grace * 3 / 10}
			run.AllowWarm = !readAtStart(l.Run[0], cmd.Env) // A kernel changes its folder itself.
			transpile = typescript.TranspileCell
		}
		if isTurn && l.Name == "python" && cmd.Terminal == nil {
			if code, err = pythonCell(code, run.Cell != nil); err != nil {
				return nil, err
			}
		}
		// A template that runs TypeScript itself names a .ts file.
		if l.Name == "typescript" && l.File == "main.js" {
			if code, err = transpile(ctx, code); err != nil {
				return nil, err
			}
		}
	}
	if err := checkTurn(cmd, run); err != nil {
		return nil, err
	}
	request := wire.Append(wire.Encode(wire.KindRun, run), wire.KindData, code)
	if len(request) > wire.MaxRequest {
		return nil, fmt.Errorf("%w: the code, arguments and environment exceed %d MiB", fs.ErrInvalid, wire.MaxRequest>>20)
	}
	return request, nil
}

// A running holds what a run shares with its supervisor.
type running struct {
	id         uint64
	before     Usage
	turn       *turn
	concurrent bool
	// shared says that it is concurrent, or has run beside another, so that not all that is measured is its doing.
	shared atomic.Bool
	// end stops the run. The first cause wins.
	end   context.CancelCauseFunc
	reply atomic.Pointer[reply]
	// delivering is set while the caller's writer holds things up.
	delivering atomic.Bool
	finished   chan struct{}
}

func (s *Sandbox) run(ctx context.Context, run *running, request []byte, cmd sandboxes.Command) (sandboxes.Exit, error) {
	defer s.unthrottle()()
	run.before, run.finished = s.measure(), make(chan struct{})
	go s.supervise(ctx, run)
	result, err := s.exchange(run, request, cmd)
	close(run.finished)

	if run.turn != nil {
		run.turn.stateLost = result.StateLost || err != nil && s.session.Err() != nil
	}
	after := s.measure()
	exit := sandboxes.Exit{
		Code:            result.Code & 0xff,
		Warm:            result.Warm,
		CPUTime:         max(cmp.Or(after.CPUTime-run.before.CPUTime, time.Duration(result.CPUNanos)), 0),
		PeakMemoryBytes: max(cmp.Or(after.PeakMemoryBytes, result.PeakBytes), 0),
	}
	killed := after.OOMKills > run.before.OOMKills
	if run.shared.Load() {
		exit.CPUTime = min(exit.CPUTime, max(time.Duration(result.CPUNanos), 0))
		killed = killed && exit.Code == wire.CodeKilled
	}
	switch {
	case ctx.Err() != nil:
		return exit, context.Cause(ctx)
	case result.OutOfMemory || killed:
		return exit, errOutOfMemory
	case err != nil:
		return exit, err
	}
	return exit, faultError(result.Fault)
}

func (s *Sandbox) exchange(run *running, request []byte, cmd sandboxes.Command) (wire.Result, error) {
	r, err := s.open(request)
	if err != nil {
		return wire.Result{}, err
	}
	// Telling the agent would only delay the answer.
	defer func() { go r.Close() }()
	run.reply.Store(r)
	if cmd.Stdin != nil {
		go func() {
			// A write fails once the program has ended, which it is free to do.
			if readErr, _ := feed(cmd.Stdin, r.Write); readErr != nil {
				run.end(fmt.Errorf("reading standard input: %w", readErr))
				return
			}
			_ = r.CloseWrite()
		}()
	}
	writers := map[wire.Kind]io.Writer{
		wire.KindStdout: cmp.Or(cmd.Stdout, io.Discard),
		wire.KindStderr: cmp.Or(cmd.Stderr, io.Discard),

		wire.KindSkippedStdout: cmp.Or(cmd.SkippedStdout, io.Discard),
		wire.KindSkippedStderr: cmp.Or(cmd.SkippedStderr, io.Discard),
	}
	failed, started := false, cmd.Started
	return r.until(func(kind wire.Kind, data []byte) error {
		if announce := started; kind == wire.KindStarted && announce != nil {
			started = nil
			var said wire.Started
			if err := wire.Decode(data, &said); err != nil {
				return lost(err)
			}
			run.delivering.Store(true)
			defer run.delivering.Store(false)
			announce(&process{sandbox: s, run: run, pid: min(max(said.PID, 0), maxPID), terminal: cmd.Terminal != nil})
			return nil
		}
		w := writers[kind]
		if w == nil && run.turn != nil {
			return run.turn.add(kind, data)
		}
		if w == nil || len(data) == 0 {
			return lost(wire.ErrMalformed)
		}
		if !failed {
			run.delivering.Store(true)
			_, err := w.Write(data)
			run.delivering.Store(false)
			failed = err != nil
			if failed {
				run.end(err)
			}
		}
		return nil
	})
}

// supervise has the agent kill the program when the run ends early, and cuts
// off an agent that does not obey.
func (s *Sandbox) supervise(ctx context.Context, run *running) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	polls := ticker.C
	if run.concurrent {
		polls = nil // It may run for hours, and no kill is known to be its own until it ends.
	}
	for ctx.Err() == nil {
		select {
		case <-run.finished:
			return
		case <-ctx.Done():
		case <-polls:
			// The kernel kills one process, but the whole run has failed.
			if !run.shared.Load() && s.measure().OOMKills > run.before.OOMKills {
				run.end(errOutOfMemory)
			}
		}
	}

	// Output that was already written may take the caller a while, but not for ever.
	deadline := time.Now().Add(6 * s.machine.Grace)
	interrupted := false
	for waited := time.Duration(0); waited < s.machine.Grace && time.Now().Before(deadline); {
		if r := run.reply.Load(); r != nil && !interrupted {
			interrupted = true
			go s.interrupt(ctx, run, r) // blocks if the agent has stopped reading
		}
		select {
		case <-run.finished:
			return
		case <-ticker.C:
			if !run.delivering.Load() {
				waited += pollInterval
			}
		}
	}
	if r := run.reply.Load(); r != nil && run.shared.Load() && run.delivering.Load() {
		r.Close() // The caller's writer is at fault, which is no reason to end the other commands.
		return
	}
	_ = s.Close() // the caller's own Close returns the same error
}

func (s *Sandbox) interrupt(ctx context.Context, run *running, r *reply) {
	if errors.Is(context.Cause(ctx), sandboxes.ErrDetached) {
		// If this fails, the program is killed.
		_ = (&process{sandbox: s, run: run}).control(context.WithoutCancel(ctx), wire.Control{ID: run.id, Detach: true})
	}
	_ = r.Interrupt() // If the sandbox is lost, the run has ended too.
}

// feed passes all of src to write, and tells a failure of either side apart.
func feed(src io.Reader, write func([]byte) (int, error)) (readErr, writeErr error) {
	buf := make([]byte, 32<<10)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := write(buf[:n]); err != nil {
				return nil, err
			}
		}
		if err == io.EOF {
			return nil, nil
		} else if err != nil {
			return err, nil
		}
	}
}
