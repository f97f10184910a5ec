package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

func (a *agent) run(op *operation, run wire.Run, result *wire.Result) error {
	kind, code, err := op.records.Next()
	if err != nil || kind != wire.KindData || len(run.Command) == 0 {
		return wire.ErrMalformed
	}
	if run.File != "" {
		spareCheckout(&run)
		err := a.create(wire.WorkDir, run.File, 0o644, func(w io.Writer) error {
			_, err := w.Write(code)
			return err
		})
		if err != nil {
			return err
		}
	}
	p := a.release(run)
	result.Warm = p != nil
	if p == nil {
		if p, err = a.spawn(slices.Concat(run.Command, run.Args), wire.MergeEnv(a.env, run.Env)); err != nil {
			return notStarted(op, run.Command[0], err, result)
		}
	}
	// Closing waits until the host has its answer.
	defer func() { go p.close() }()

	if run.HasStdin {
		go func() {
			_, _ = io.Copy(p.stdin, op.Stream) // a program need not read its input
			p.stdin.Close()
		}()
	} else {
		p.stdin.Close()
	}
	var output sync.WaitGroup
	// A copy fails only if the host closed the stream, which kills the program.
	output.Go(func() { _ = wire.Copy(op, wire.KindStdout, p.stdout) })
	output.Go(func() { _ = wire.Copy(op, wire.KindStderr, p.stderr) })
	a.supervise(p, run, op.Interrupted(), result)
	output.Wait()
	result.Code, result.CPUNanos, result.PeakBytes = p.code, p.cpuNanos, max(result.PeakBytes, p.maxRSS)
	return nil
}

// spareCheckout renames the entry file if the working folder is a git checkout,
// which may well have a main.py of its own.
func spareCheckout(run *wire.Run) {
	if unix.Access(wire.WorkDir+"/.git", unix.F_OK) != nil {
		return
	}
	renamed := "_sluice_" + run.File
	for i, word := range run.Command {
		run.Command[i] = strings.ReplaceAll(word, run.File, renamed)
	}
	run.File = renamed
}

// supervise enforces the agent's share of the limits until the program is dead.
func (a *agent) supervise(p *process, run wire.Run, interrupted <-chan struct{}, result *wire.Result) {
	var tick <-chan time.Time
	if a.setup.Watch != "" || a.setup.Throttle {
		ticker := time.NewTicker(watchInterval)
		defer ticker.Stop()
		tick = ticker.C
	}
	throttle := throttle{cpus: run.CPUs}
	for {
		select {
		case <-p.done:
			// A kill by the kernel may have come since the last tick.
			if p.code != 0 && a.watch.killed() {
				result.OutOfMemory = true
			}
			return
		case <-interrupted:
			interrupted = nil
			killAll()
		case <-tick:
			limit := int64(run.MemoryMB) << 20
			used := a.watch.used(limit)
			result.PeakBytes = max(result.PeakBytes, used)
			if used > limit || a.watch.killed() {
				result.OutOfMemory = true
				killAll()
			} else if a.setup.Throttle {
				throttle.adjust()
			}
		}
	}
}

// notStarted ends a command that could not be executed, as a shell would.
func notStarted(op *operation, name string, cause error, result *wire.Result) error {
	result.Code = 126
	if errors.Is(cause, errNotFound) || errors.Is(cause, unix.ENOENT) {
		result.Code = 127
	}
	return wire.Copy(op, wire.KindStderr, bytes.NewReader(fmt.Appendf(nil, "%s: %v\n", name, cause)))
}
