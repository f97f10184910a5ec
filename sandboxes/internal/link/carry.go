package link

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// heartbeat keeps proxies from closing a quiet channel, and shows the loss of a last line.
	heartbeat = 15 * time.Second
	silence   = 3 * heartbeat
	// maxBatch bounds the bytes in one call of [Channel.Send], before encoding.
	maxBatch = 512 << 10
)

var errSilent = errors.New("the channel has fallen silent")

// A Channel is one command's output and input.
type Channel struct {
	Lines io.Reader
	// Send passes on whole lines.
	Send func(lines []byte) error
	// Break ends blocked reads and sends. It is called once.
	Break func()
	// Other, if set, is given each line that is no frame, up to the first that is.
	Other func(line []byte)
}

// Carry moves bytes over a channel until it fails, and reports whether anything came from the peer. Calls
// must not overlap.
func (c *Conn) Carry(channel Channel) (heard bool, err error) {
	t := &turn{Conn: c, Channel: channel, due: true}
	watch := time.AfterFunc(silence, func() { t.fail(errSilent) })
	defer watch.Stop()
	var sending sync.WaitGroup
	sending.Go(func() { t.fail(t.send()) })

	lines := bufio.NewScanner(channel.Lines)
	lines.Buffer(nil, maxLine)
	for err == nil && lines.Scan() {
		switch f, ok := parse(lines.Bytes(), c.side.peer()); {
		case ok:
			heard, err = true, c.accept(f)
			watch.Reset(silence)
		case string(lines.Bytes()) == endedLine:
			err = ErrEnded
		case !heard && channel.Other != nil:
			channel.Other(lines.Bytes())
		}
	}
	t.fail(cmp.Or(err, lines.Err(), io.ErrUnexpectedEOF))
	sending.Wait()
	return heard, cmp.Or(err, t.err)
}

// A turn is the state of the link while one channel carries it. The Conn's lock guards it.
type turn struct {
	*Conn
	Channel
	// sent and told are the offset and the acknowledgement that were last sent.
	sent, told uint64
	// due asks for a line to be sent even if there is no new data or acknowledgement.
	due bool
	err error
}

// fail ends the turn. The first cause is kept.
func (t *turn) fail(cause error) {
	var first bool
	t.update(func() {
		if first = t.err == nil; first {
			t.err = cause
		}
	})
	if first {
		t.Break()
	}
}

func (t *turn) send() error {
	beat := time.AfterFunc(heartbeat, func() { t.update(func() { t.due = true }) })
	defer beat.Stop()
	for {
		lines, err := t.next()
		if err == nil {
			err = t.Send(lines)
		}
		if err != nil {
			return err
		}
		beat.Reset(heartbeat)
	}
}

// next waits for something worth a call to the provider, and encodes it.
func (t *turn) next() (lines []byte, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		t.sent = max(t.sent, t.acked)
		unsent := t.outbox.Bytes()[t.sent-t.acked:]
		switch {
		case t.closed:
			return nil, ErrEnded
		case t.err != nil:
			return nil, t.err
		case len(unsent) == 0 && !t.due && t.consumed-t.told < window/4:
			t.changed.Wait()
			continue
		}
		t.due, t.told = false, t.consumed
		for unsent = unsent[:min(len(unsent), maxBatch)]; len(unsent) > 0 || lines == nil; {
			n := min(len(unsent), maxData)
			lines = frame{t.sent, t.told, unsent[:n]}.append(lines, t.side)
			t.sent, unsent = t.sent+uint64(n), unsent[n:]
		}
		return lines, nil
	}
}
