// Package reader turns PDFs, tables and the less common compressions into text.
//
// Its libraries parse hostile bytes, and no Go program survives running out of
// stack or memory. So it runs only in a child: the program started again under
// another name, which this package's init recognises.
package reader

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

const maxStack = 64 << 20

func init() {
	if len(os.Args) == 1 && os.Args[0] == wire.ChildName {
		serve()
		os.Exit(0)
	}
}

// serve does jobs until the parent closes the pipe.
func serve() {
	parent := &parent{in: gob.NewDecoder(os.Stdin), out: gob.NewEncoder(os.Stdout)}
	os.Stdout = os.Stderr // What a library prints must not reach the pipe.
	var setup wire.Setup
	if parent.in.Decode(&setup) != nil || limit(setup) != nil {
		os.Exit(1)
	}
	pdf := &pdfReader{cacheDir: setup.CacheDir}
	for {
		var job wire.Job
		if parent.in.Decode(&job) != nil {
			return
		}
		out := newOutput(parent.send)
		if err := read(out, job.Format, io.NewSectionReader(parent, 0, job.Size), pdf); err != nil {
			reason := format.ReasonCorrupt
			errors.As(err, &reason)
			out.uninspected(reason)
		}
		out.flush()
		parent.send(wire.Message{Op: wire.Done, Reasons: out.reasons, CPU: cpuTime()})
	}
}

func read(out *output, f format.Format, file *io.SectionReader, pdf *pdfReader) (err error) {
	defer func() {
		if recover() != nil {
			err = format.ReasonCorrupt
		}
	}()
	switch f {
	case format.PDF:
		return pdf.read(out, file)
	case format.Parquet:
		return readParquet(out, file)
	case format.ArrowFile:
		return readArrowFile(out, file)
	case format.ArrowStream:
		return readArrowStream(out, file)
	case format.SQLite:
		return readSQLite(out, file)
	case format.XLSX, format.ODS:
		return readWorkbook(out, f, file)
	default:
		return decompress(out, f, file)
	}
}

func limit(setup wire.Setup) error {
	debug.SetMaxStack(maxStack)
	debug.SetMemoryLimit(setup.Memory / 2)
	seconds := uint64(setup.CPU/time.Second) + 1
	return errors.Join(
		syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}),
		lower(syscall.RLIMIT_CPU, seconds),
		limitMemory(uint64(setup.Memory)),
	)
}

// lower sets a limit for good, unless the process inherited a lower one.
func lower(resource int, value uint64) error {
	var inherited syscall.Rlimit
	if err := syscall.Getrlimit(resource, &inherited); err != nil {
		return err
	}
	value = min(value, inherited.Cur)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: value, Max: value})
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only on bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// parent is the other end of the pipes. When it is gone, the process ends.
type parent struct {
	mu  sync.Mutex
	in  *gob.Decoder
	out *gob.Encoder
}

func (p *parent) send(m wire.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out.Encode(m) != nil {
		os.Exit(1)
	}
}

// ReadAt reads the file of the current job.
func (p *parent) ReadAt(b []byte, offset int64) (n int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n < len(b) {
		request := wire.Message{Op: wire.Read, Offset: offset + int64(n), Size: int64(min(len(b)-n, wire.MaxData))}
		var reply wire.Message
		if p.out.Encode(request) != nil || p.in.Decode(&reply) != nil {
			os.Exit(1)
		}
		if len(reply.Data) == 0 {
			return n, io.EOF
		}
		n += copy(b[n:], reply.Data)
	}
	return n, nil
}
