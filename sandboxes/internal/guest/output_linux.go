package guest

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// maxBacklog is how much of a stream is kept while no turn is there to take it.
const maxBacklog = 256 << 10

// An output gathers the standard output and error of any number of processes.
type output struct{ stdout, stderr outlet }

func newOutput() *output {
	return &output{stdout: outlet{kind: wire.KindStdout}, stderr: outlet{kind: wire.KindStderr}}
}

// tap takes what a process writes, until all that share its pipes have ended.
func (o *output) tap(p *process) {
	go o.stdout.pump(p.stdout)
	go o.stderr.pump(p.stderr)
}

// drain returns once all that the process has written so far has been passed on.
func (o *output) drain(p *process) {
	o.stdout.drain(p.stdout)
	o.stderr.drain(p.stderr)
}

// attach sends the backlog to the host, and then all that comes. Nil detaches.
func (o *output) attach(host io.Writer) {
	if dropped := o.stderr.attach(host) + o.stdout.attach(host); dropped > 0 {
		o.note(fmt.Sprintf("%d bytes that background processes wrote between turns were dropped", dropped))
	}
}

// note adds a line of the agent's own to standard error.
func (o *output) note(text string) {
	o.stderr.mu.Lock()
	defer o.stderr.mu.Unlock()
	o.stderr.deliver([]byte("sluice: " + text + "\n"))
}

// An outlet is one of the two streams.
type outlet struct {
	kind wire.Kind

	// mu is held from reading a pipe until the bytes are delivered, which keeps them in order.
	mu          sync.Mutex
	host        io.Writer
	buf, record []byte
	backlog     []byte
	dropped     int
}

func (o *outlet) pump(pipe *pollFile) {
	defer pipe.Close()
	for {
		var n int
		var flooded bool
		err := pipe.raw.Read(func(fd uintptr) bool {
			o.mu.Lock()
			defer o.mu.Unlock()
			var errno unix.Errno
			n, errno = o.move(fd)
			flooded = o.dropped > 0
			return errno != unix.EAGAIN
		})
		if err != nil || n == 0 {
			return
		}
		if flooded {
			time.Sleep(5 * time.Millisecond) // nobody will read this, so it is not worth a CPU
		}
	}
}

func (o *outlet) drain(pipe *pollFile) {
	// This fails only if the pump has reached the end, and closed the pipe.
	_ = pipe.raw.Control(func(fd uintptr) {
		o.mu.Lock()
		defer o.mu.Unlock()
		// A background process may never let the pipe run dry.
		for left := unread(fd); left > 0; {
			n, _ := o.move(fd)
			if left -= n; n == 0 {
				break
			}
		}
	})
}

// move reads once, and delivers what it got.
func (o *outlet) move(fd uintptr) (int, unix.Errno) {
	if o.buf == nil {
		o.buf = make([]byte, 2<<10)
	}
	n, errno := rawCall(unix.SYS_READ, fd, o.buf)
	o.deliver(o.buf[:n])
	// Most output is short, so the buffer grows only once it has been filled.
	if n == len(o.buf) && n < wire.MaxChunk {
		o.buf = make([]byte, wire.MaxChunk)
	}
	return n, errno
}

func (o *outlet) deliver(data []byte) {
	if o.host == nil {
		if o.backlog = append(o.backlog, data...); len(o.backlog) > 2*maxBacklog {
			o.trim()
		}
		return
	}
	for chunk := range slices.Chunk(data, wire.MaxChunk) {
		o.record = wire.Append(o.record[:0], o.kind, chunk)
		_, _ = o.host.Write(o.record) // fails only if the host closed the stream, which ends the command
	}
}

// trim drops the oldest lines. It keeps no part of one: DLP might not know the
// second half of a secret.
func (o *outlet) trim() {
	if len(o.backlog) <= maxBacklog {
		return
	}
	_, kept, _ := bytes.Cut(o.backlog[len(o.backlog)-maxBacklog-1:], []byte("\n"))
	o.dropped += len(o.backlog) - len(kept)
	o.backlog = append(o.backlog[:0], kept...)
}

func (o *outlet) attach(host io.Writer) (dropped int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.host = host; host == nil {
		return 0
	}
	o.trim()
	o.deliver(o.backlog)
	dropped, o.backlog, o.dropped = o.dropped, nil, 0
	return dropped
}
