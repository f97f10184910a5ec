package mux

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"sync"
	"time"
)

// A Stream is a two-way byte stream with the deadlines and half-close of TCP.
type Stream struct {
	session   *Session
	id        uint32
	interrupt chan struct{}
	writeMu   sync.Mutex // keeps each Write in one piece

	mu         sync.Mutex
	changed    chan struct{} // closed at the next change; nil if nobody waits
	buf        bytes.Buffer
	unreported int // bytes read that the peer has no credit for yet
	credit     int
	readBy     time.Time
	writeBy    time.Time

	sentEOF, closed, peerEOF, peerClosed, interrupted bool
}

func newStream(s *Session, id uint32) *Stream {
	return &Stream{session: s, id: id, credit: window, interrupt: make(chan struct{})}
}

// Read returns what the peer sent, even after the session has ended.
func (st *Stream) Read(p []byte) (int, error) {
	st.mu.Lock()
	err := st.await(&st.readBy, func() bool { return st.buf.Len() > 0 || st.peerEOF })
	if err != nil {
		st.mu.Unlock()
		return 0, err
	}
	n, err := st.buf.Read(p)
	st.unreported += n
	var credit int
	if st.unreported >= window/2 && !st.peerEOF {
		credit, st.unreported = st.unreported, 0
	}
	st.mu.Unlock()
	if credit > 0 {
		// A failure ends the session, which the next call reports.
		_ = st.session.send(frameCredit, st.id, binary.BigEndian.AppendUint32(nil, uint32(credit)))
	}
	return n, err
}

// Write blocks while the peer has a whole window unread.
func (st *Stream) Write(p []byte) (written int, err error) {
	st.writeMu.Lock()
	defer st.writeMu.Unlock()
	for written < len(p) {
		n, err := st.reserve(len(p) - written)
		if err != nil {
			return written, err
		}
		if err := st.session.send(frameData, st.id, p[written:written+n]); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

func (st *Stream) reserve(want int) (int, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if err := st.await(&st.writeBy, func() bool { return st.credit > 0 || st.peerClosed || st.sentEOF }); err != nil {
		return 0, err
	}
	if st.peerClosed || st.sentEOF {
		return 0, io.ErrClosedPipe
	}
	n := min(want, st.credit, maxPayload)
	st.credit -= n
	return n, nil
}

// CloseWrite gives the peer an end of file and leaves reading open.
func (st *Stream) CloseWrite() error {
	st.update(func() { st.sentEOF = true })
	st.writeMu.Lock()
	defer st.writeMu.Unlock()
	return st.session.send(frameEOF, st.id, nil)
}

// Close ends both directions. The peer can still read what was written.
func (st *Stream) Close() error {
	var again, tell bool
	st.update(func() { again, tell, st.closed = st.closed, !st.peerClosed, true })
	if again {
		return nil
	}
	st.session.forget(st.id)
	if tell {
		_ = st.session.send(frameClose, st.id, nil) // with no session there is nobody to tell
	}
	return nil
}

// Interrupt signals the peer, however much it has yet to read.
func (st *Stream) Interrupt() error { return st.session.send(frameInterrupt, st.id, nil) }

// Interrupted is closed when the peer has interrupted or closed the stream.
func (st *Stream) Interrupted() <-chan struct{} { return st.interrupt }

// SetDeadline sets both deadlines.
func (st *Stream) SetDeadline(t time.Time) error {
	st.update(func() { st.readBy, st.writeBy = t, t })
	return nil
}

// SetReadDeadline bounds present and future calls of Read.
func (st *Stream) SetReadDeadline(t time.Time) error {
	st.update(func() { st.readBy = t })
	return nil
}

// SetWriteDeadline bounds how long Write waits for the peer to read the stream.
func (st *Stream) SetWriteDeadline(t time.Time) error {
	st.update(func() { st.writeBy = t })
	return nil
}

func (st *Stream) handle(kind byte, payload []byte) (err error) {
	st.update(func() {
		switch kind {
		case frameData:
			if st.peerEOF || st.buf.Len()+st.unreported+len(payload) > window {
				err = ErrProtocol
				return
			}
			st.buf.Write(payload)
		case frameCredit:
			if len(payload) != 4 || binary.BigEndian.Uint32(payload) > uint32(window-st.credit) {
				err = ErrProtocol
				return
			}
			st.credit += int(binary.BigEndian.Uint32(payload))
		case frameEOF:
			st.peerEOF = true
		case frameClose:
			st.peerEOF, st.peerClosed = true, true
			fallthrough
		case frameInterrupt:
			if !st.interrupted {
				st.interrupted = true
				close(st.interrupt)
			}
		}
	})
	return err
}

func (st *Stream) update(change func()) {
	st.mu.Lock()
	defer st.mu.Unlock()
	change()
	if st.changed != nil {
		close(st.changed)
		st.changed = nil
	}
}

// await waits until ready holds. It is called, and returns, with st.mu held.
func (st *Stream) await(deadline *time.Time, ready func() bool) error {
	for {
		switch {
		case st.closed:
			return io.ErrClosedPipe
		case !deadline.IsZero() && time.Until(*deadline) <= 0:
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		}
		if err := st.session.Err(); err != nil {
			return err
		}
		if st.changed == nil {
			st.changed = make(chan struct{})
		}
		changed := st.changed
		var expired <-chan time.Time
		if !deadline.IsZero() {
			expired = time.After(time.Until(*deadline))
		}
		st.mu.Unlock()
		select {
		case <-changed:
		case <-expired:
		case <-st.session.done:
		}
		st.mu.Lock()
	}
}
