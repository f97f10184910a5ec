// Package mux carries many flow-controlled streams over one byte stream. The
// peer may be hostile: whatever it sends, a session's memory stays bounded.
//
// The agent uses this package, so it must not import net.
package mux

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"sync"
)

// A frame is a kind (1 byte), a stream id (4), a payload length (4) and the payload.
const (
	frameOpen      = iota + 1 // starts a stream, with its first bytes
	frameData                 // more bytes
	frameCredit               // the reader has room for this many more
	frameEOF                  // the sender will write no more
	frameClose                // the sender will neither write nor read
	frameInterrupt            // a signal that overtakes unread bytes

	headerSize = 9
	maxPayload = 64 << 10
	// window is how many bytes of a stream may be sent and not yet read.
	window = 256 << 10
)

// MaxStreams is how many streams opened by a guest may be in use at once.
const MaxStreams = 256

// maxHostStreams is the same for a host, which has turns, ports and file operations open together.
const maxHostStreams = 4 * MaxStreams

// Errors that end a session. Neither holds anything that the peer chose.
var (
	ErrProtocol = errors.New("protocol violation")
	ErrClosed   = errors.New("connection closed")
)

// A Side is one end of a session. Its value is the parity of the ids it opens.
type Side uint32

// The two ends.
const (
	Guest Side = iota
	Host
)

// A Session is one end of a connection. It is safe for concurrent use.
type Session struct {
	conn   io.ReadWriteCloser
	side   Side
	accept func(*Stream)

	writeMu sync.Mutex
	frame   []byte

	mu       sync.Mutex
	streams  map[uint32]*Stream
	lastID   uint32
	accepted int
	err      error
	done     chan struct{}
}

// New starts a session. For each stream that the peer opens it calls accept in
// a new goroutine; the stream counts towards [MaxStreams] until it is closed.
func New(conn io.ReadWriteCloser, side Side, accept func(*Stream)) *Session {
	s := &Session{
		conn: conn, side: side, accept: accept, lastID: uint32(side),
		streams: map[uint32]*Stream{}, done: make(chan struct{}),
	}
	go func() { s.fail(s.receive()) }()
	return s
}

// Open starts a stream and sends its first bytes, in one write if they fit.
func (s *Session) Open(first []byte) (*Stream, error) {
	n := min(len(first), maxPayload)
	s.mu.Lock()
	s.lastID += 2
	st := newStream(s, s.lastID)
	st.credit -= n
	s.streams[st.id] = st
	s.mu.Unlock()

	err := s.send(frameOpen, st.id, first[:n])
	if err == nil {
		_, err = st.Write(first[n:])
	}
	if err != nil {
		st.Close()
		return nil, err
	}
	return st, nil
}

// CloseOthers closes every stream but one.
func (s *Session) CloseOthers(keep *Stream) {
	s.mu.Lock()
	streams := maps.Clone(s.streams)
	s.mu.Unlock()
	for _, st := range streams {
		if st != keep {
			st.Close()
		}
	}
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session ended, or is nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close ends the session and closes the connection.
func (s *Session) Close() { s.fail(ErrClosed) }

func (s *Session) fail(err error) {
	s.mu.Lock()
	first := s.err == nil
	if first {
		s.err = err
		close(s.done)
	}
	s.mu.Unlock()
	if first {
		s.conn.Close()
	}
}

func (s *Session) send(kind byte, id uint32, payload []byte) error {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	s.frame = append(s.frame[:0], kind)
	s.frame = binary.BigEndian.AppendUint32(s.frame, id)
	s.frame = binary.BigEndian.AppendUint32(s.frame, uint32(len(payload)))
	s.frame = append(s.frame, payload...)
	if _, err := s.conn.Write(s.frame); err != nil {
		s.fail(ErrClosed)
		return ErrClosed
	}
	return nil
}

// receive reads frames until the session ends. A slow reader of one stream
// never holds it up, because the window bounds what that stream can be sent.
func (s *Session) receive() error {
	r := bufio.NewReaderSize(s.conn, headerSize+maxPayload)
	for {
		header, err := r.Peek(headerSize)
		if err != nil {
			return ErrClosed
		}
		kind, id, size := header[0], binary.BigEndian.Uint32(header[1:]), binary.BigEndian.Uint32(header[5:])
		if kind < frameOpen || kind > frameInterrupt || size > maxPayload {
			return ErrProtocol
		}
		frame, err := r.Peek(headerSize + int(size))
		if err != nil {
			return ErrClosed
		}
		if kind == frameOpen {
			err = s.opened(id, frame[headerSize:])
		} else if st := s.stream(id); st != nil { // otherwise it was sent before the peer saw our close
			err = st.handle(kind, frame[headerSize:])
		}
		if err != nil {
			return err
		}
		_, _ = r.Discard(len(frame)) // cannot fail after Peek
	}
}

func (s *Session) stream(id uint32) *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.streams[id]
}

func (s *Session) opened(id uint32, first []byte) error {
	s.mu.Lock()
	if s.ours(id) || s.streams[id] != nil {
		s.mu.Unlock()
		return ErrProtocol
	}
	if s.side == Host && s.accepted >= MaxStreams || s.accepted >= maxHostStreams {
		s.mu.Unlock()
		return s.send(frameClose, id, nil)
	}
	st := newStream(s, id)
	st.buf.Write(first)
	s.streams[id] = st
	s.accepted++
	s.mu.Unlock()
	go s.accept(st)
	return nil
}

func (s *Session) forget(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, id)
	if !s.ours(id) {
		s.accepted--
	}
}

func (s *Session) ours(id uint32) bool { return Side(id%2) == s.side }
