// Package gitwire reads and writes the messages of git's smart protocol that
// the gateway must understand. It trusts none of its input. Of Sluice it
// imports only target and gitpack.
package gitwire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	// Flush ends a message.
	Flush = "0000"
	// delimiter ends a section of a message in protocol version 2.
	delimiter = "0001"
	// maxBand is the most that one side-band packet carries.
	maxBand = 65515
)

// The channels of the side band.
const (
	bandData     = 1
	bandProgress = 2
	bandError    = 3
)

// readPacket returns a packet's content, or nil for a flush or a delimiter. It
// reads no further than the packet.
func readPacket(r io.Reader) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, unexpected(err)
	}
	n, err := strconv.ParseUint(string(head[:]), 16, 16)
	switch {
	case err != nil || n == 3:
		return nil, errors.New("a packet has no valid length")
	case n < 4:
		return nil, nil
	}
	data := make([]byte, n-4)
	_, err = io.ReadFull(r, data)
	return data, unexpected(err)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// readLines returns the packets up to the next flush or delimiter, as text.
func readLines(r io.Reader, limit int) ([]string, error) {
	var lines []string
	for size := 0; ; {
		data, err := readPacket(r)
		if err != nil || data == nil {
			return lines, err
		}
		size += len(data) + 4
		if size > limit {
			return nil, fmt.Errorf("a message has more than %d bytes", limit)
		}
		lines = append(lines, strings.TrimSuffix(string(data), "\n"))
	}
}

func appendLine(b []byte, line string) []byte {
	return fmt.Appendf(b, "%04x%s\n", len(line)+5, line)
}

func appendBand(b []byte, band byte, data []byte) []byte {
	for len(data) > 0 {
		n := min(len(data), maxBand)
		b, data = fmt.Appendf(b, "%04x%c%s", n+5, band, data[:n]), data[n:]
	}
	return b
}

// bandReader reads the data channel of a side band, up to its flush.
type bandReader struct {
	r       io.Reader
	pending []byte
}

func (b *bandReader) Read(p []byte) (int, error) {
	for len(b.pending) == 0 {
		data, err := readPacket(b.r)
		switch {
		case err != nil:
			return 0, err
		case data == nil:
			return 0, io.EOF
		case bytes.HasPrefix(data, []byte{bandError}):
			return 0, errors.New("the host failed while sending a pack")
		case bytes.HasPrefix(data, []byte{bandData}):
			b.pending = data[1:]
		}
	}
	n := copy(p, b.pending)
	b.pending = b.pending[n:]
	return n, nil
}
