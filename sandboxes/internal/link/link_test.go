package link

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
)

// join carries a link over one channel, whose lines pass through spoil.
func join(host, guest *Conn, spoil func(line []byte) []byte) {
	fromHost, hostOut := io.Pipe()
	fromGuest, guestOut := io.Pipe()
	hangUp := func() { hostOut.Close(); guestOut.Close() }
	var ends sync.WaitGroup
	carry := func(c *Conn, in io.Reader, out io.Writer) {
		_, _ = c.Carry(Channel{Lines: in, Break: hangUp, Send: func(lines []byte) error {
			for line := range bytes.Lines(lines) {
				if _, err := out.Write(spoil(line)); err != nil {
					return err
				}
			}
			return nil
		}})
	}
	ends.Go(func() { carry(host, fromGuest, hostOut) })
	ends.Go(func() { carry(guest, fromHost, guestOut) })
	ends.Wait()
}

func TestBytesStayExactOverSpoiledLines(t *testing.T) {
	host, guest := New(Host), New(Guest)
	spoil := func(line []byte) []byte {
		switch rand.IntN(40) {
		case 0:
			return bytes.Repeat(line, 2)
		case 1:
			return append([]byte("\x01\x01\x01<noise>\n$ "), line...)
		case 2:
			return bytes.Replace(line, []byte("\n"), []byte("\r\n"), 1)
		// The line after a loss shows it, as a heartbeat would in time.
		case 3:
			return append(bytes.Clone(line[:len(line)/2]), frame{offset: 1 << 60}.append([]byte("\n"), Side(line[0]))...)
		case 4:
			changed := bytes.Clone(line)
			changed[len(line)/2] ^= 1
			return frame{offset: 1 << 60}.append(changed, Side(line[0]))
		}
		return line
	}
	data := make([]byte, 3*window)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	got, done := make([]byte, len(data)), make(chan struct{})
	go func() { _, _ = io.Copy(guest, guest) }()
	go func() { _, _ = host.Write(data) }()
	go func() {
		_, _ = io.ReadFull(host, got)
		close(done)
		host.Close()
		guest.Close()
	}()
	for channels := 1; ; channels++ {
		join(host, guest, spoil)
		select {
		case <-done:
			if !bytes.Equal(got, data) || channels < 2 {
				t.Errorf("after %d channels, equal is %v", channels, bytes.Equal(got, data))
			}
			return
		default:
		}
	}
}

func TestWhatAPeerSends(t *testing.T) {
	line := func(f frame) string { return string(f.append(nil, Guest)) }
	var flood strings.Builder
	for offset := uint64(0); offset <= window; offset += maxData {
		flood.WriteString(line(frame{offset: offset, data: make([]byte, maxData)}))
	}
	for name, test := range map[string]struct {
		lines string
		want  error
		kept  int
	}{
		"an echo of our own": {string(frame{data: []byte("abc")}.append(nil, Host)), io.ErrUnexpectedEOF, 0},
		"an overlap": {
			line(frame{data: []byte("abc")}) + line(frame{offset: 1, data: []byte("bcd")}), io.ErrUnexpectedEOF, 4,
		},
		"a gap":                     {line(frame{offset: 1, data: []byte("abc")}), errGap, 0},
		"thanks for nothing":        {line(frame{ack: 1}), ErrEnded, 0},
		"more than the window":      {flood.String(), ErrEnded, window},
		"the end of the supervisor": {"sh: not found\n" + endedLine + "\n", ErrEnded, 0},
	} {
		c := New(Host)
		_, err := c.Carry(Channel{Lines: strings.NewReader(test.lines), Send: func([]byte) error { return nil }, Break: func() {}})
		if !errors.Is(err, test.want) || c.inbox.Len() != test.kept {
			t.Errorf("%s: got %v and %d bytes, want %v and %d", name, err, c.inbox.Len(), test.want, test.kept)
		}
	}
}
