package release

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/execution/results"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// ErrOutputLimit means that the program wrote more than its grant.
var ErrOutputLimit = errors.New("output limit reached")

// Output carries stdout and stderr to the DLP stage, which publishes them as
// events. Writes that arrive during a request are joined into the next one, and
// a slow stage holds the program back.
type Output struct {
	client  *Client
	streams [2]*stream
	kept    results.Output
	done    chan struct{}
	// terminal and transcript may be nil.
	terminal   *terminal
	transcript *Transcript

	mu      sync.Mutex
	changed sync.Cond
	queue   []piece
	queued  int
	room    int64
	written int64
	closed  bool
	// start is the event that is to come before any output.
	start *innerv1.ProcessStart
	// cut means that the program was stopped.
	cut bool
	// full means that the program wrote more than its limit.
	full bool
	// skipped counts the bytes that were scanned and not released.
	skipped int
	err     error
}

type piece struct {
	stream int
	data   []byte
	// skipped bytes only tell the scanner what led up to the next piece.
	skipped bool
}

// NewOutput starts carrying output, up to limit bytes. Close it. For a turn,
// session says where its streams stand, and is up to date again after Close.
func (c *Client) NewOutput(ctx context.Context, limit int64, session *innerv1.SessionState) *Output {
	o := &Output{client: c, room: limit, done: make(chan struct{})}
	o.changed.L = &o.mu
	for i, name := range []string{"stdout", "stderr"} {
		o.streams[i] = c.newStream(name, name, asOutput)
		o.streams[i].event = &innerv1.EventPosition{Attempt: c.entry.Attempt}
	}
	if session != nil {
		session.Stdout = cmp.Or(session.Stdout, new(innerv1.StreamPlace))
		session.Stderr = cmp.Or(session.Stderr, new(innerv1.StreamPlace))
		o.streams[0].resume(session.Stdout)
		o.streams[1].resume(session.Stderr)
	}
	go o.carry(ctx)
	return o
}

// Start publishes the event that says that the program is running. Call it before anything is written.
func (o *Output) Start(pid int32) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.start = &innerv1.ProcessStart{Pid: pid}
	o.changed.Broadcast()
}

// Stdout returns the writer of standard output.
func (o *Output) Stdout() io.Writer { return writer{o, 0} }

// Stderr returns the writer of standard error.
func (o *Output) Stderr() io.Writer { return writer{o, 1} }

// Skipped returns the writers of what a session dropped from each stream between turns.
func (o *Output) Skipped() (stdout, stderr io.Writer) { return skipper{o, 0}, skipper{o, 1} }

type skipper writer

func (s skipper) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The agent sends less than this, in chunks that fit a batch.
	const most = 256 << 10
	s.skipped += len(p)
	if s.skipped <= most && len(p) <= batch {
		s.queue = append(s.queue, piece{stream: s.stream, data: bytes.Clone(p), skipped: true})
		s.changed.Broadcast()
	}
	return len(p), nil
}

type writer struct {
	*Output
	stream int
}

func (w writer) Write(p []byte) (int, error) {
	if w.transcript != nil {
		w.transcript.saw(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	fits := int(min(int64(len(p)), w.room))
	w.room, w.written = w.room-int64(fits), w.written+int64(fits)
	for rest := p[:fits]; len(rest) > 0; {
		for w.queued >= batch && w.err == nil {
			w.changed.Wait()
		}
		if w.err != nil {
			return 0, w.err
		}
		if last := len(w.queue) - 1; last < 0 || w.queue[last].stream != w.stream || w.queue[last].skipped {
			w.queue = append(w.queue, piece{stream: w.stream})
		}
		n, last := min(len(rest), batch-w.queued), &w.queue[len(w.queue)-1]
		last.data, rest, w.queued = append(last.data, rest[:n]...), rest[n:], w.queued+n
		w.changed.Broadcast()
	}
	if fits < len(p) {
		w.cut, w.full = true, true
		w.client.halt(ErrOutputLimit)
		return fits, ErrOutputLimit
	}
	return fits, nil
}

// Close releases what is left, and fills in a result's output. Unless the program
// ended by itself, it may have been in the middle of a secret, whose start is then masked.
func (o *Output) Close(byItself bool, result *sluicev1.Result) error {
	o.mu.Lock()
	o.closed, o.cut = true, o.cut || !byItself
	o.changed.Broadcast()
	o.mu.Unlock()
	<-o.done
	o.kept.Fill(result)
	result.Truncated = result.Truncated || o.full || o.err != nil
	result.Usage.OutputBytes = o.written
	return o.err
}

func (o *Output) carry(ctx context.Context) {
	defer close(o.done)
	var err error
	var cut bool
	for closed, inBurst := false, false; !closed && err == nil; {
		o.mu.Lock()
		silent := o.await(inBurst)
		pieces, start := o.queue, o.start
		o.queue, o.queued, o.start, closed, cut = nil, 0, nil, o.closed, o.cut
		o.changed.Broadcast()
		o.mu.Unlock()

		if start != nil {
			err = o.announce(ctx, start)
		} else if silent {
			err = o.fellSilent(ctx)
		}
		for _, p := range join(pieces) {
			if err == nil {
				err = o.send(ctx, p, open)
			}
		}
		inBurst = o.terminal != nil && o.terminal.burst > 0
	}
	err = o.end(ctx, cut, err)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.err = err
	o.changed.Broadcast()
}

// await returns when there is something to send. In a burst of a terminal's output it also returns after a silence, and
// reports that. It is called with the lock.
func (o *Output) await(inBurst bool) (silent bool) {
	late := false
	if inBurst {
		defer time.AfterFunc(silence, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			late = true
			o.changed.Broadcast()
		}).Stop()
	}
	for len(o.queue) == 0 && o.start == nil && !o.closed {
		if late {
			return true
		}
		o.changed.Wait()
	}
	return false
}

func (o *Output) announce(ctx context.Context, start *innerv1.ProcessStart) error {
	response, err := o.client.ask(ctx, &innerv1.ScanRequest{Start: start, Event: o.streams[0].event})
	if err != nil {
		return err
	}
	for _, s := range o.streams {
		s.event.LastSeq, s.event.LastStored = response.Event.LastSeq, response.Event.LastStored
	}
	return nil
}

// end releases what the streams hold back. It is given the error so far.
func (o *Output) end(ctx context.Context, cut bool, err error) error {
	end := ended
	if cut {
		end = stopped
	}
	for i, s := range o.streams {
		if err == nil {
			err = o.send(ctx, piece{stream: i}, end)
		}
		if err != nil && s.at != nil { // What it holds must never come out in a later turn.
			s.at.Reset()
		}
	}
	return err
}

// join bounds the requests for one batch. The order between the two streams is
// kept unless the program switches between them very fast.
func join(pieces []piece) []piece {
	const most = 8
	if len(pieces) <= most {
		return pieces
	}
	var skipped []piece
	joined := []piece{{stream: 0}, {stream: 1}}
	for _, p := range pieces {
		if p.skipped {
			skipped = append(skipped, p)
		} else {
			joined[p.stream].data = append(joined[p.stream].data, p.data...)
		}
	}
	return append(skipped, joined...)
}

func (o *Output) send(ctx context.Context, p piece, end ending) error {
	s, other := o.streams[p.stream], o.streams[1-p.stream]
	if p.skipped {
		event := s.event
		s.event = nil
		_, err := s.step(ctx, p.data, open)
		s.event = event
		return err
	}
	released, err := s.step(ctx, p.data, end)
	o.kept.Add(s.destination, released)
	other.event.LastSeq, other.event.LastStored = s.event.LastSeq, s.event.LastStored
	return err
}
