package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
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
	// exceeded is closed if it runs out of memory.
	exceeded <-chan struct{}
}

func (a *agent) run(op *operation, run wire.Run, result *wire.Result) error {
	kind, code, err := op.records.Next()
	if err != nil || kind != wire.KindData || len(run.Command) == 0 {
		return wire.ErrMalformed
	}
	a.commands.Add(1)
	j := &job{Run: run, op: op, code: code, dir: wire.WorkDir, result: result, output: a.output}
	if run.Turn {
		a.discard()
		a.lasting = true
		a.reapKernels(result)
		defer a.reapKernels(result)
	} else {
		j.output = newOutput()
	}
	if a.lasting {
		j.scope.earlier = programs()
	}
	if a.lasting && run.Count {
		before := cpuTime()
		defer func() { result.CPUNanos = int64(cpuTime() - before) }()
	}
	j.exceeded = a.limiter.begin(run, a.lasting)
	defer a.limiter.end(result)
	j.output.attach(op)
	defer j.output.attach(nil)
	if run.Cell != nil {
		return a.runCell(j)
	}
	return a.runProcess(j)
}

func (a *agent) runProcess(j *job) (err error) {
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
	if p == nil {
		if p, err = a.spawn(j.dir, slices.Concat(j.Command, j.Args), wire.MergeEnv(a.env, j.Env)); err != nil {
			return notStarted(j.op, j.Command[0], err, j.result)
		}
	}
	j.output.tap(p)
	if j.HasStdin {
		go func() {
			_, _ = io.Copy(p.stdin, j.op.Stream) // a program need not read its input
			p.stdin.Close()
		}()
	} else {
		p.stdin.Close()
	}

	keep := false
	select {
	case <-p.done:
		keep = j.Turn
	case <-j.op.Interrupted():
	case <-j.exceeded:
	}
	if !a.lasting {
		a.children.endAll()
	} else if !keep {
		p.signal(unix.SIGKILL)
		j.scope.kill()
	}
	<-p.done
	j.output.drain(p)
	// Closing waits until the host has its answer.
	if j.Turn {
		go p.stdin.Close()
	} else {
		go p.close()
	}
	used := a.children.takeUsage()
	j.result.Code, j.result.CPUNanos, j.result.PeakBytes = p.code, used.cpuNanos, used.maxRSS
	return nil
}

// notStarted ends a command that could not be executed, as a shell would.
func notStarted(op *operation, name string, cause error, result *wire.Result) error {
	result.Code = 126
	if errors.Is(cause, errNotFound) || errors.Is(cause, unix.ENOENT) {
		result.Code = 127
	}
	return wire.Copy(op, wire.KindStderr, bytes.NewReader(fmt.Appendf(nil, "%s: %v\n", name, cause)))
}
