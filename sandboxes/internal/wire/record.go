package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
)

// The largest record that each side accepts.
const (
	MaxRequest = 32 << 20
	MaxReply   = 64 << 10
)

// HeaderSize is the length of a record's kind (1 byte) and size (4).
const HeaderSize = 5

// MaxChunk is the most content that a record holds and still fills only one frame.
const MaxChunk = MaxReply - HeaderSize

// ErrMalformed reports a record that is too large, or out of place.
var ErrMalformed = errors.New("malformed record")

// Append adds a record to buf.
func Append(buf []byte, kind Kind, payload []byte) []byte {
	buf = binary.BigEndian.AppendUint32(append(buf, byte(kind)), uint32(len(payload)))
	return append(buf, payload...)
}

// Encode returns a record that holds one of this package's messages.
func Encode(kind Kind, message any) []byte {
	payload, err := json.Marshal(message)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot
	}
	return Append(nil, kind, payload)
}

// Decode parses a record's payload. Its error quotes nothing of the payload.
func Decode(payload []byte, message any) error {
	if json.Unmarshal(payload, message) != nil {
		return ErrMalformed
	}
	return nil
}

// Copy sends what src yields as records of one kind, each in a single write.
func Copy(dst io.Writer, kind Kind, src io.Reader) error {
	// Most output is short, so the buffer grows only once it has been filled.
	buf := make([]byte, 2<<10)
	for {
		n, err := src.Read(buf[HeaderSize:])
		if n > 0 {
			buf[0] = byte(kind)
			binary.BigEndian.PutUint32(buf[1:], uint32(n))
			if _, err := dst.Write(buf[:HeaderSize+n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if HeaderSize+n == len(buf) && len(buf) < MaxReply {
			buf = make([]byte, MaxReply)
		}
	}
}

// A Reader reads records, and never past the end of one.
type Reader struct {
	From io.Reader
	// Limit is the size of the largest record to accept.
	Limit uint32
	buf   []byte
}

// Next returns the next record. Its payload is valid until the next call.
func (r *Reader) Next() (Kind, []byte, error) {
	var header [HeaderSize]byte
	if _, err := io.ReadFull(r.From, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > r.Limit {
		return 0, nil, ErrMalformed
	}
	r.buf = slices.Grow(r.buf[:0], int(size))[:size]
	_, err := io.ReadFull(r.From, r.buf)
	return Kind(header[0]), r.buf, err
}
