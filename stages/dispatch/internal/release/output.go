package release

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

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

	mu      sync.Mutex
	changed sync.Cond
	queue   []piece
	queued  int
	room    int64
	written int64
	closed  bool
	// cut means that the program's last bytes may be missing.
	cut bool
	// dropped means that some were, because the scanner was holding them back.
	dropped bool
	err     error
}

type piece struct {
	stream int
	data   []byte
}

// NewOutput starts carrying output, up to limit bytes. Close it. For a turn,
// session says where its streams stand, and is up to date again after Close.
func (c *Client) NewOutput(ctx context.Context, limit int64, session *innerv1.SessionState) *Output {
	o := &Output{client: c, room: limit, done: make(chan struct{})}
	o.changed.L = &o.mu
	for i, name := range []string{"stdout", "stderr"} {
		o.streams[i] = c.newStream(name, name)
		o.streams[i].event = &innerv1.EventPosition{Attempt: c.entry.Attempt}
	}
	if session != nil {
		session.Stdout, session.Stderr = cmp.Or(session.Stdout, new(innerv1.StreamPlace)), cmp.Or(session.Stderr, new(innerv1.StreamPlace))
		o.streams[0].resume(session.Stdout)
		o.streams[1].resume(session.Stderr)
	}
	go o.carry(ctx)
	return o
}

// Stdout returns the writer of standard output.
func (o *Output) Stdout() io.Writer { return writer{o, 0} }

// Stderr returns the writer of standard error.
func (o *Output) Stderr() io.Writer { return writer{o, 1} }

type writer struct {
	*Output
	stream int
}

func (w writer) Write(p []byte) (int, error) {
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
		if last := len(w.queue) - 1; last < 0 || w.queue[last].stream != w.stream {
			w.queue = append(w.queue, piece{stream: w.stream})
		}
		n, last := min(len(rest), batch-w.queued), &w.queue[len(w.queue)-1]
		last.data, rest, w.queued = append(last.data, rest[:n]...), rest[n:], w.queued+n
		w.changed.Broadcast()
	}
	if fits < len(p) {
		w.cut = true
		w.client.halt(ErrOutputLimit)
		return fits, ErrOutputLimit
	}
	return fits, nil
}

// Close releases what is left, and fills in a result's output. Unless whole,
// the program may have been cut off in the middle of a secret, so what the
// scanner was still holding back is dropped, and the result says that it is truncated.
func (o *Output) Close(whole bool, result *sluicev1.Result) error {
	o.mu.Lock()
	o.closed, o.cut = true, o.cut || !whole
	o.changed.Broadcast()
	o.mu.Unlock()
	<-o.done
	o.kept.Fill(result)
	result.Truncated = result.Truncated || o.cut && (o.room == 0 || o.dropped)
	result.Usage.OutputBytes = o.written
	return o.err
}

func (o *Output) carry(ctx context.Context) {
	defer close(o.done)
	var err error
	var cut bool
	for closed := false; !closed && err == nil; {
		o.mu.Lock()
		for len(o.queue) == 0 && !o.closed {
			o.changed.Wait()
		}
		pieces := o.queue
		o.queue, o.queued, closed, cut = nil, 0, o.closed, o.cut
		o.changed.Broadcast()
		o.mu.Unlock()

		for _, p := range join(pieces) {
			if err == nil {
				err = o.send(ctx, p, false)
			}
		}
	}
	err = o.end(ctx, cut, err)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.err = err
	o.changed.Broadcast()
}

// end releases or drops what the streams hold back. It is given the error so far.
func (o *Output) end(ctx context.Context, cut bool, err error) error {
	for i, s := range o.streams {
		switch {
		case err != nil:
			o.dropped = o.dropped || s.pending.Len() > 0
		case cut:
			var dropped bool
			dropped, err = s.drop(ctx)
			o.dropped = o.dropped || dropped
		default:
			err = o.send(ctx, piece{stream: i}, true)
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
	joined := []piece{{stream: 0}, {stream: 1}}
	for _, p := range pieces {
		joined[p.stream].data = append(joined[p.stream].data, p.data...)
	}
	return joined
}

func (o *Output) send(ctx context.Context, p piece, final bool) error {
	s, other := o.streams[p.stream], o.streams[1-p.stream]
	released, err := s.step(ctx, p.data, final)
	o.kept.Add(s.destination, released)
	other.event.LastSeq, other.event.LastStored = s.event.LastSeq, s.event.LastStored
	return err
}
