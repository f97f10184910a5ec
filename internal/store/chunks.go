package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// ChunkSize is the largest chunk. As base64 it fits NATS's default message size.
const ChunkSize = 512 << 10

// Chunks stores large things as write-once chunks, keyed by offset, and a seal.
// Any replica can take any chunk, and what is sealed can never change.
type Chunks struct {
	*Stream
	prefix string
	// room, if set, is asked by [Chunks.Write] whether the tenant that a space is named after may store more.
	room    *Space
	purpose Purpose
}

// A Seal describes a complete object.
type Seal struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// A ChunkError is the sender's mistake, and is safe to show.
type ChunkError string

func (e ChunkError) Error() string { return string(e) }

func (c *Chunks) subject(space, name, part string) string {
	return c.prefix + "." + space + "." + name + "." + part
}

func (c *Chunks) chunkSubject(space, name string, offset int64) string {
	return c.subject(space, name, strconv.FormatInt(offset, 10))
}

func (c *Chunks) writeOnce(ctx context.Context, subject string, data []byte) error {
	_, err := c.js.Publish(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(0))
	if !IsConflict(err) {
		return err
	}
	stored, err := c.Last(ctx, subject)
	if err == nil && !bytes.Equal(stored.Data, data) {
		return ChunkError("different bytes are already stored there, and an object cannot be changed")
	}
	return err
}

// Of returns the subjects of a space, which may be a wildcard.
func (c *Chunks) Of(space string) string { return c.prefix + "." + space + ".>" }

// Put stores one chunk. Storing the same chunk again is harmless.
func (c *Chunks) Put(ctx context.Context, space, name string, offset int64, data []byte) error {
	if len(data) > ChunkSize {
		return ChunkError(fmt.Sprintf("data is %d bytes, and the limit for one chunk is %d", len(data), ChunkSize))
	}
	if len(data) == 0 {
		return nil
	}
	return c.writeOnce(ctx, c.chunkSubject(space, name, offset), data)
}

// Get returns the chunk that starts at an offset.
func (c *Chunks) Get(ctx context.Context, space, name string, offset int64) ([]byte, error) {
	msg, err := c.Last(ctx, c.chunkSubject(space, name, offset))
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}

// Complete seals an object that was put chunk by chunk, after reading it through.
// If digest is not empty the content must have it.
func (c *Chunks) Complete(ctx context.Context, space, name string, size int64, digest string) (Seal, error) {
	if seal, err := c.Stat(ctx, space, name); err == nil && seal.Size == size && (digest == "" || digest == seal.SHA256) {
		return seal, nil
	}
	hash := sha256.New()
	read, err := io.Copy(hash, &chunkReader{ctx: ctx, chunks: c, space: space, name: name, size: size})
	if errors.Is(err, ErrNotFound) || (err == nil && read != size) {
		return Seal{}, ChunkError(fmt.Sprintf("the chunks do not join up at offset %d", read))
	}
	if err != nil {
		return Seal{}, err
	}
	seal := Seal{size, hex.EncodeToString(hash.Sum(nil))}
	if digest != "" && digest != seal.SHA256 {
		return Seal{}, errors.Join(ChunkError("the content does not have the digest that names it"), c.Remove(ctx, space, name))
	}
	return seal, c.seal(ctx, space, name, seal)
}

func (c *Chunks) seal(ctx context.Context, space, name string, seal Seal) error {
	data, err := json.Marshal(seal)
	if err != nil {
		return err
	}
	return c.writeOnce(ctx, c.subject(space, name, "seal"), data)
}

// Write stores and seals all of content. If a tenant has no room for it, the error is that of [Space.Await].
func (c *Chunks) Write(ctx context.Context, space, name string, content io.Reader) (Seal, error) {
	if sized, ok := content.(interface{ Size() int64 }); ok && c.room != nil { // So that no part is left behind.
		if err := c.room.await(ctx, space, c.purpose, sized.Size(), 0); err != nil {
			return Seal{}, err
		}
	}
	hash := sha256.New()
	size, err := Split(io.TeeReader(content, hash), func(offset int64, data []byte, _ bool) error {
		if c.room != nil {
			if err := c.room.Await(ctx, space, c.purpose, int64(len(data))); err != nil {
				return err
			}
		}
		return c.Put(ctx, space, name, offset, data)
	})
	if err != nil {
		return Seal{}, err
	}
	seal := Seal{size, hex.EncodeToString(hash.Sum(nil))}
	return seal, c.seal(ctx, space, name, seal)
}

// Split cuts content into chunks and returns its size. The last may be empty.
func Split(content io.Reader, chunk func(offset int64, data []byte, last bool) error) (int64, error) {
	var buffer bytes.Buffer
	for offset := int64(0); ; buffer.Reset() {
		n, err := buffer.ReadFrom(io.LimitReader(content, ChunkSize))
		if err == nil {
			err = chunk(offset, buffer.Bytes(), n < ChunkSize)
		}
		if offset += n; err != nil || n < ChunkSize {
			return offset, err
		}
	}
}

// Stat returns the seal of a complete object, or [ErrNotFound].
func (c *Chunks) Stat(ctx context.Context, space, name string) (seal Seal, err error) {
	msg, err := c.Last(ctx, c.subject(space, name, "seal"))
	if err != nil {
		return seal, err
	}
	return seal, json.Unmarshal(msg.Data, &seal)
}

// Read returns the content of a complete object, holding one chunk at a time.
func (c *Chunks) Read(ctx context.Context, space, name string) (io.Reader, error) {
	seal, err := c.Stat(ctx, space, name)
	if err != nil {
		return nil, err
	}
	return &chunkReader{ctx: ctx, chunks: c, space: space, name: name, size: seal.Size}, nil
}

// ReadAll returns the content of a complete object that is known to be small.
func (c *Chunks) ReadAll(ctx context.Context, space, name string) ([]byte, error) {
	content, err := c.Read(ctx, space, name)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(content)
}

// Remove erases an object.
func (c *Chunks) Remove(ctx context.Context, space, name string) error {
	return c.Erase(ctx, c.subject(space, name, "*"), 0)
}

// Discard removes an object without overwriting it.
func (c *Chunks) Discard(ctx context.Context, space, name string) error {
	return c.Purge(ctx, c.subject(space, name, "*"), 0)
}

type chunkReader struct {
	ctx          context.Context
	chunks       *Chunks
	space, name  string
	offset, size int64
	rest         []byte
}

func (r *chunkReader) Read(p []byte) (n int, err error) {
	if len(r.rest) == 0 {
		if r.offset >= r.size {
			return 0, io.EOF
		}
		if r.rest, err = r.chunks.Get(r.ctx, r.space, r.name, r.offset); err != nil {
			return 0, err
		}
		r.offset += int64(len(r.rest))
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
