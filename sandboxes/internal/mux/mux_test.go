package mux

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"golang.org/x/net/nettest"
)

type conn struct{ *Stream }

func (conn) LocalAddr() net.Addr  { return &net.UnixAddr{} }
func (conn) RemoteAddr() net.Addr { return &net.UnixAddr{} }

func TestStreamsAreConns(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := net.Pipe()
		accepted := make(chan *Stream, 1)
		host, guest := New(a, Host, func(st *Stream) { accepted <- st }), New(b, Guest, nil)
		st, err := guest.Open(nil)
		if err != nil {
			return nil, nil, nil, err
		}
		return conn{st}, conn{<-accepted}, func() { host.Close(); guest.Close() }, nil
	})
}

func frame(kind byte, id uint32, payload []byte) []byte {
	header := binary.BigEndian.AppendUint32([]byte{kind}, id)
	return append(binary.BigEndian.AppendUint32(header, uint32(len(payload))), payload...)
}

// receive plays bytes to a host that never reads its streams, and returns the
// session once it has ended.
func receive(input []byte) *Session {
	s := New(struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(bytes.NewReader(input)), io.Discard}, Host, func(*Stream) {})
	<-s.Done()
	return s
}

var (
	opening    = frame(frameOpen, 2, nil)
	violations = map[string][]byte{
		"an unknown kind":       frame(99, 2, nil),
		"a huge frame":          {frameData, 0, 0, 0, 2, 0xff, 0xff, 0xff, 0xff},
		"an id of the host's":   frame(frameOpen, 3, nil),
		"an id in use":          slices.Concat(opening, opening),
		"data after the end":    slices.Concat(opening, frame(frameEOF, 2, nil), frame(frameData, 2, []byte("x"))),
		"credit never earned":   slices.Concat(opening, frame(frameCredit, 2, []byte{0xff, 0xff, 0xff, 0xff})),
		"a short credit":        slices.Concat(opening, frame(frameCredit, 2, []byte{1})),
		"more than is welcomed": slices.Concat(opening, bytes.Repeat(frame(frameData, 2, make([]byte, maxPayload)), window/maxPayload+1)),
	}
)

func TestViolationsEndTheSession(t *testing.T) {
	for name, input := range violations {
		if err := receive(input).Err(); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestStreamsCountUntilWeCloseThem(t *testing.T) {
	var input []byte
	for id := range uint32(3 * MaxStreams) {
		input = slices.Concat(input, frame(frameOpen, 2*id, nil), frame(frameClose, 2*id, nil))
	}
	if s := receive(input); len(s.streams) != MaxStreams || !errors.Is(s.Err(), ErrClosed) {
		t.Errorf("%d streams are held, and the session ended with %v", len(s.streams), s.Err())
	}
}

func TestInterruptOvertakesUnreadBytes(t *testing.T) {
	a, b := net.Pipe()
	var seen sync.WaitGroup
	seen.Add(1)
	host := New(a, Host, nil)
	defer host.Close()
	New(b, Guest, func(st *Stream) { <-st.Interrupted(); seen.Done() })
	st, err := host.Open(make([]byte, window))
	if err != nil {
		t.Fatal(err)
	}
	if err := st.Interrupt(); err != nil {
		t.Fatal(err)
	}
	seen.Wait()
}

func FuzzReceive(f *testing.F) {
	for _, input := range violations {
		f.Add(input[:min(len(input), 100)])
	}
	f.Add(slices.Concat(opening, frame(frameData, 2, []byte("x")), frame(frameInterrupt, 2, nil), frame(frameClose, 2, nil)))
	f.Fuzz(func(t *testing.T, input []byte) {
		s := receive(input)
		if len(s.streams) > MaxStreams {
			t.Errorf("%d streams", len(s.streams))
		}
		for _, st := range s.streams {
			data, _ := io.ReadAll(st) // must end, with the session
			if len(data) > window || st.credit < 0 || st.credit > window {
				t.Errorf("a stream holds %d bytes and %d of credit", len(data), st.credit)
			}
		}
	})
}
