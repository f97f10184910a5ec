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
//
// Background output waits in the sandbox until the next turn, because between turns there is no request to
// scan it for and no result to put it in.
const maxBacklog = 256 << 10

// maxLeadIn is how much of the dropped output is kept for DLP alone. It is the longest secret that DLP reads whole.
const maxLeadIn = 64 << 10

// maxInTerminal is more than any kernel holds of a terminal's output.
const maxInTerminal = 1 << 20

// An output gathers the standard output and error of any number of processes.
type output struct{ stdout, stderr outlet }

func newOutput() *output {
	return &output{
		stdout: outlet{kind: wire.KindStdout, skippedKind: wire.KindSkippedStdout},
		stderr: outlet{kind: wire.KindStderr, skippedKind: wire.KindSkippedStderr},
	}
}

// tap takes what a process writes, until all that share its pipes have ended.
func (o *output) tap(p *process) {
	if p.terminal != nil {
		go o.stdout.pump(p.terminal.master)
		return
	}
	go o.stdout.pump(p.stdout)
	go o.stderr.pump(p.stderr)
}

// drain returns once all that the process has written so far has been passed on.
func (o *output) drain(p *process) {
	if p.terminal != nil {
		// A terminal does not count what is still on its way through it.
		o.stdout.drain(p.terminal.master, func(uintptr) int { return maxInTerminal })
		return
	}
	o.stdout.drain(p.stdout, unread)
	o.stderr.drain(p.stderr, unread)
}

// mute drops all that comes from now on. The pipes are still read, so that their writers go on.
func (o *output) mute() {
	for _, stream := range []*outlet{&o.stdout, &o.stderr} {
		stream.mu.Lock()
		stream.host, stream.muted = io.Discard, true
		stream.mu.Unlock()
	}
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
	kind, skippedKind wire.Kind

	// mu is held from reading a pipe until the bytes are delivered, which keeps them in order.
	mu          sync.Mutex
	host        io.Writer
	buf, record []byte
	backlog     []byte
	dropped     int
	muted       bool
	// firstLine and leadIn are the start and the end of what was dropped.
	firstLine, leadIn []byte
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
			flooded = o.dropped > 0 || o.muted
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

func (o *outlet) drain(pipe *pollFile, held func(fd uintptr) int) {
	// This fails only if the pump has reached the end, and closed the pipe.
	_ = pipe.raw.Control(func(fd uintptr) {
		o.mu.Lock()
		defer o.mu.Unlock()
		// A background process may never let the pipe run dry.
		for left := held(fd); left > 0; {
			n, _ := o.move(fd)
			left -= n
			if n == 0 {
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
		o.backlog = append(o.backlog, data...)
		if len(o.backlog) > 2*maxBacklog {
			o.trim()
		}
		return
	}
	o.send(o.kind, data)
}

func (o *outlet) send(kind wire.Kind, data []byte) {
	for chunk := range slices.Chunk(data, wire.MaxChunk) {
		o.record = wire.Append(o.record[:0], kind, chunk)
		_, _ = o.host.Write(o.record) // fails only if the host closed the stream, which ends the command
	}
}

// trim drops the oldest lines. DLP would not know the body of a key or the rows of
// a table without what led up to them, so it is still shown some of what is dropped.
func (o *outlet) trim() {
	if len(o.backlog) <= maxBacklog {
		return
	}
	_, kept, _ := bytes.Cut(o.backlog[len(o.backlog)-maxBacklog-1:], []byte("\n"))
	gone := o.backlog[:len(o.backlog)-len(kept)]
	if line := gone[:bytes.IndexByte(gone[:min(len(gone), 4<<10)], '\n')+1]; o.dropped == 0 && !bytes.Contains(line, []byte("-----BEGIN")) {
		o.firstLine = bytes.Clone(line) // It may be a table's header. A key's would mask all that follows.
	}
	o.leadIn = append(o.leadIn, gone[max(len(gone)-maxLeadIn, 0):]...)
	o.leadIn = slices.Delete(o.leadIn, 0, max(len(o.leadIn)-maxLeadIn, 0))
	o.dropped += len(gone)
	o.backlog = append(o.backlog[:0], kept...)
}

func (o *outlet) attach(host io.Writer) (dropped int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.host = host
	if host == nil {
		return 0
	}
	o.trim()
	if o.dropped > len(o.leadIn) {
		_, wholeLines, _ := bytes.Cut(o.leadIn, []byte("\n"))
		o.leadIn = append(o.firstLine, wholeLines...)
	}
	o.send(o.skippedKind, o.leadIn)
	o.deliver(o.backlog)
	dropped = o.dropped
	o.backlog, o.firstLine, o.leadIn, o.dropped = nil, nil, nil, 0
	return dropped
}
