package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A job is one command in progress.
type job struct {
	wire.Run
	op     *operation
	code   []byte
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
	j := &job{Run: run, op: op, code: code, result: result, output: a.output}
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
		if err := a.writeEntry(j); err != nil {
			return err
		}
		if j.File == sparePrefix+shellEntry && j.Turn {
			defer os.Remove(wire.WorkDir + "/" + j.File)
		}
	}
	a.children.takeUsage()
	p := a.release(j.Run)
	j.result.Warm = p != nil
	if p == nil {
		if p, err = a.spawn(slices.Concat(j.Command, j.Args), wire.MergeEnv(a.env, j.Env)); err != nil {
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

// writeEntry saves the code. An interpreter may read its file bit by bit, so it
// is a new file each time, and an earlier turn's script that still runs keeps its own.
func (a *agent) writeEntry(j *job) error {
	spareCheckout(&j.Run)
	return a.create(wire.WorkDir, j.File, 0o644, func(w io.Writer) error {
		_, err := w.Write(j.code)
		return err
	})
}

const (
	sparePrefix = "_sluice_"
	shellEntry  = "main.sh"
)

// spareCheckout renames the entry file if the working folder is a git checkout,
// which may well have a main.py of its own. A session may likewise have a main.sh.
func spareCheckout(run *wire.Run) {
	if script := run.Turn && run.File == shellEntry; !script && unix.Access(wire.WorkDir+"/.git", unix.F_OK) != nil {
		return
	}
	file := run.File
	for i, word := range run.Command {
		// A command that does not name the file, such as make, has to find it under its own name.
		if run.Command[i] = prefixName(word, file); run.Command[i] != word {
			run.File = sparePrefix + file
		}
	}
}

// prefixName puts sparePrefix before a name wherever that is not part of a longer one.
func prefixName(text, name string) string {
	inName := func(c byte) bool {
		return c == '.' || c == '-' || c == '_' || c >= '0' && c <= '9' || c|32 >= 'a' && c|32 <= 'z'
	}
	for at := len(text) - len(name); at >= 0; at-- {
		rest, found := strings.CutPrefix(text[at:], name)
		if found && (at == 0 || !inName(text[at-1])) && (rest == "" || !inName(rest[0])) {
			text = text[:at] + sparePrefix + text[at:]
		}
	}
	return text
}

// notStarted ends a command that could not be executed, as a shell would.
func notStarted(op *operation, name string, cause error, result *wire.Result) error {
	result.Code = 126
	if errors.Is(cause, errNotFound) || errors.Is(cause, unix.ENOENT) {
		result.Code = 127
	}
	return wire.Copy(op, wire.KindStderr, bytes.NewReader(fmt.Appendf(nil, "%s: %v\n", name, cause)))
}
