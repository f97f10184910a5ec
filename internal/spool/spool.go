// Package spool holds unscanned bytes that must be read at random, as a zip file
// must. What does not fit in memory goes to a nameless file, encrypted under a
// key that only this process ever has.
package spool

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

const inMemory = 4 << 20

// A Spool is a finished copy of some content.
type Spool struct {
	*io.SectionReader
	io.Closer
}

// New copies all of content. Close the result.
func New(content io.Reader) (*Spool, error) {
	start, err := io.ReadAll(io.LimitReader(content, inMemory))
	if err != nil {
		return nil, err
	}
	if len(start) < inMemory {
		return &Spool{io.NewSectionReader(bytes.NewReader(start), 0, int64(len(start))), io.NopCloser(nil)}, nil
	}
	key := make([]byte, 32)
	_, _ = rand.Read(key) // It never fails.
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "sluice-spool-")
	if err != nil {
		return nil, err
	}
	sealed := encrypted{file, block}
	var size int64
	if err = os.Remove(file.Name()); err == nil {
		size, err = io.Copy(cipher.StreamWriter{S: sealed.streamAt(0), W: file}, io.MultiReader(bytes.NewReader(start), content))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Spool{io.NewSectionReader(sealed, 0, size), file}, nil
}

// Reader returns a new reader of the whole content.
func (s *Spool) Reader() io.Reader { return io.NewSectionReader(s, 0, s.Size()) }

type encrypted struct {
	file  *os.File
	block cipher.Block
}

func (e encrypted) streamAt(offset int64) cipher.Stream {
	var counter, skipped [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(e.block, counter[:])
	stream.XORKeyStream(skipped[:], skipped[:offset%aes.BlockSize])
	return stream
}

func (e encrypted) ReadAt(p []byte, offset int64) (int, error) {
	n, err := e.file.ReadAt(p, offset)
	e.streamAt(offset).XORKeyStream(p[:n], p[:n])
	return n, err
}
