package gitpack

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	// maxDeltaDepth is the most that git itself can be told to make.
	maxDeltaDepth = 4095
	cacheBytes    = 32 << 20
	// objectCost is the work charged for touching an object, however small.
	objectCost = 256
)

// ErrMissing means that a pack does not hold an object.
var ErrMissing = errors.New("the object is not in the pack")

// A Pack gives objects by id. It is not safe for concurrent use.
type Pack struct {
	Format Format

	file   *io.SectionReader
	limits Limits
	byID   map[ID]*entry
	work   int64

	cache  map[*entry]Object
	cached int
	zlib   io.ReadCloser
	buffer [32 << 10]byte
}

// Has reports whether the pack holds an object.
func (p *Pack) Has(id ID) bool { return p.byID[id] != nil }

// Get returns an object.
func (p *Pack) Get(id ID) (Object, error) {
	e := p.byID[id]
	if e == nil {
		return Object{}, ErrMissing
	}
	o, err := p.load(e, 0)
	if err == nil {
		err = p.charge(int64(len(o.Data))) // for what the caller will do with it
	}
	return o, err
}

func (p *Pack) charge(size int64) error {
	if p.work += size + objectCost; p.work > p.limits.WorkBytes {
		return LimitError(fmt.Sprintf("the pack takes more than %d MiB of unpacking", p.limits.WorkBytes>>20))
	}
	return nil
}

func (p *Pack) fits(size uint64) error {
	if size > uint64(p.limits.ObjectBytes) {
		return LimitError(fmt.Sprintf("an object has more than %d MiB", p.limits.ObjectBytes>>20))
	}
	return nil
}

func (p *Pack) load(e *entry, depth int) (o Object, err error) {
	if o, ok := p.cache[e]; ok {
		return o, nil
	}
	if depth > maxDeltaDepth {
		return o, LimitError(fmt.Sprintf("a chain of deltas is longer than %d", maxDeltaDepth))
	}
	if err := p.fits(uint64(e.size)); err != nil {
		return o, err
	}
	var base Object
	if e.isDelta() {
		if base, err = p.load(e.base, depth+1); err != nil {
			return o, err
		}
	}
	data := bytes.NewBuffer(make([]byte, 0, e.size)) // Open has seen that the size is true
	if err := p.inflate(data, bufio.NewReader(io.NewSectionReader(p.file, e.data, p.file.Size()-e.data)), e.size); err != nil {
		return o, err
	}
	o = Object{e.kind, data.Bytes()}
	if e.isDelta() {
		o.Kind = base.Kind
		if o.Data, err = p.applyDelta(base.Data, o.Data); err != nil {
			return Object{}, err
		}
	}
	if p.cached += len(o.Data) + objectCost; p.cached > cacheBytes {
		clear(p.cache)
		p.cached = len(o.Data)
	}
	p.cache[e] = o
	return o, nil
}

// inflate copies a zlib stream that must hold exactly size bytes.
func (p *Pack) inflate(w io.Writer, r io.Reader, size int64) (err error) {
	if err := p.charge(size); err != nil {
		return err
	}
	if p.zlib == nil {
		p.zlib, err = zlib.NewReader(r)
	} else {
		err = p.zlib.(zlib.Resetter).Reset(r, nil)
	}
	if err != nil {
		return errCorrupt
	}
	if n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(p.zlib, size+1), p.buffer[:]); err != nil || n != size {
		return errCorrupt
	}
	return nil
}

func (p *Pack) applyDelta(base, delta []byte) ([]byte, error) {
	in := bytes.NewBuffer(delta)
	baseSize, err1 := binary.ReadUvarint(in)
	size, err2 := binary.ReadUvarint(in)
	if err1 != nil || err2 != nil || baseSize != uint64(len(base)) {
		return nil, errCorrupt
	}
	if err := p.fits(size); err != nil {
		return nil, err
	}
	if err := p.charge(int64(size)); err != nil {
		return nil, err
	}
	out := make([]byte, 0, size)
	for in.Len() > 0 {
		part := nextPart(in, base)
		if len(part) == 0 || len(part) > cap(out)-len(out) {
			return nil, errCorrupt
		}
		out = append(out, part...)
	}
	if uint64(len(out)) != size {
		return nil, errCorrupt
	}
	return out, nil
}

// nextPart returns the bytes of a delta's next instruction, or nil if it is malformed.
func nextPart(delta *bytes.Buffer, base []byte) []byte {
	op := delta.Next(1)[0]
	if op&0x80 == 0 {
		if int(op) > delta.Len() {
			return nil
		}
		return delta.Next(int(op))
	}
	// Each low bit says that a byte follows: four of the offset, three of the length.
	var fields uint64
	for bit := range 7 {
		if op>>bit&1 != 0 {
			c, err := delta.ReadByte()
			if err != nil {
				return nil
			}
			fields |= uint64(c) << (8 * bit)
		}
	}
	offset, length := fields&0xffffffff, fields>>32
	if length == 0 {
		length = 0x10000
	}
	if offset+length > uint64(len(base)) {
		return nil
	}
	return base[offset : offset+length]
}

// Write writes a new pack of whole objects, so nothing of the old encoding is in it.
func Write(w io.Writer, format Format, ids []ID, get func(ID) (Object, error)) error {
	sum := format.hash()
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), 64<<10)
	// A bufio.Writer keeps its first error, which Close and Flush below return.
	_, _ = out.Write(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(ids))))
	z, _ := zlib.NewWriterLevel(out, zlib.BestSpeed)
	for _, id := range ids {
		o, err := get(id)
		if err != nil {
			return err
		}
		head := []byte{byte(o.Kind)<<4 | byte(len(o.Data)&15)}
		if rest := uint64(len(o.Data) >> 4); rest > 0 {
			head[0] |= 0x80
			head = binary.AppendUvarint(head, rest)
		}
		_, _ = out.Write(head)
		z.Reset(out)
		_, _ = z.Write(o.Data)
		if err := z.Close(); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}
