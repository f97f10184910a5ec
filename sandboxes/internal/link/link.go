// Package link carries one exact byte stream over a provider's command output
// and input, which may pass only text, and may drop, repeat or cut it.
//
// Bytes travel as lines that have an offset, an acknowledgement and a checksum.
// Each end keeps what is unacknowledged, and sends it again on the next channel.
// The peer may be hostile: whatever it sends, memory stays bounded.
//
// The agent uses this package, so it must not import net.
//
// Lines are base64, which adds a third to the bytes.
package link

import (
	"bytes"
	"errors"
	"io"
	"sync"
)

// window is how many bytes may be written and not yet read by the peer.
const window = 2 << 20

// ErrEnded means that no other channel will do better: the peer is gone, or has
// broken the protocol.
var ErrEnded = errors.New("the link has ended")

// A Side is one end of a link. Its value begins the lines that it sends, so that
// a provider's echo of them is ignored.
type Side byte

// The two ends.
const (
	Host  Side = '>'
	Guest Side = '<'
)

func (s Side) peer() Side { return Host + Guest - s }

// A Conn is one end of the stream. It outlives the channels that carry it.
type Conn struct {
	side Side

	mu      sync.Mutex
	changed *sync.Cond
	closed  bool
	// outbox holds the bytes from offset acked on, and inbox those from consumed on.
	outbox, inbox   bytes.Buffer
	acked, consumed uint64
}

// New returns an end that no channel carries yet.
func New(side Side) *Conn {
	c := &Conn{side: side}
	c.changed = sync.NewCond(&c.mu)
	return c
}

// Read waits for bytes, through any number of channels.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.inbox.Len() == 0 && !c.closed {
		c.changed.Wait()
	}
	n, err := c.inbox.Read(p)
	c.consumed += uint64(n)
	c.changed.Broadcast()
	return n, err
}

// Write blocks while the peer has a whole window unread.
func (c *Conn) Write(p []byte) (written int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) {
		for c.outbox.Len() == window && !c.closed {
			c.changed.Wait()
		}
		if c.closed {
			return written, io.ErrClosedPipe
		}
		n := min(len(p)-written, window-c.outbox.Len())
		c.outbox.Write(p[written : written+n])
		written += n
		c.changed.Broadcast()
	}
	return written, nil
}

// Close ends blocked calls. The peer is not told.
func (c *Conn) Close() error {
	c.update(func() { c.closed = true })
	return nil
}

func (c *Conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Broadcast()
}

var errGap = errors.New("a line was lost")

// accept takes in what is new in a frame.
func (c *Conn) accept(f frame) (err error) {
	c.update(func() {
		if f.ack > c.acked+uint64(c.outbox.Len()) {
			err = ErrEnded
			return
		}
		if f.ack > c.acked {
			c.outbox.Next(int(f.ack - c.acked))
			c.acked = f.ack
		}
		received := c.consumed + uint64(c.inbox.Len())
		if f.offset > received {
			err = errGap
			return
		}
		fresh := f.data[min(received-f.offset, uint64(len(f.data))):]
		if c.inbox.Len()+len(fresh) > window {
			err = ErrEnded
			return
		}
		c.inbox.Write(fresh)
	})
	return err
}
