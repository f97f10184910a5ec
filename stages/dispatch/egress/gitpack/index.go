package gitpack

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// Limits bound what a pack may cost to read.
type Limits struct {
	Objects     int
	ObjectBytes int64
	// WorkBytes bounds all that is ever inflated or copied from the pack.
	WorkBytes int64
}

// A LimitError says which of the [Limits] a pack goes past.
type LimitError string

func (e LimitError) Error() string { return string(e) }

var errCorrupt = errors.New("the pack is corrupt or cut short")

// entry is where an object is kept.
type entry struct {
	kind       Kind  // as stored, so perhaps a delta
	size, data int64 // the inflated size, and the offset of the zlib stream
	base       *entry
	baseID     ID
}

func (e *entry) isDelta() bool { return e.kind == offsetDelta || e.kind == refDelta }

// Count returns the number of objects in the pack that r begins.
func Count(r io.Reader) (int64, error) {
	var head [12]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, errCorrupt
	}
	if string(head[:8]) != "PACK\x00\x00\x00\x02" {
		return 0, errors.New("the data is not a pack of version 2")
	}
	return int64(binary.BigEndian.Uint32(head[8:])), nil
}

// Open reads a whole pack and works out the id of each object from its content.
// The base of each delta must be in the pack.
func Open(ctx context.Context, file *io.SectionReader, format Format, limits Limits) (*Pack, error) {
	p := &Pack{Format: format, file: file, limits: limits, byID: map[ID]*entry{}, cache: map[*entry]Object{}}
	body := file.Size() - int64(format.size())
	if err := p.checkSum(body); err != nil {
		return nil, err
	}
	in := &counter{r: bufio.NewReaderSize(io.NewSectionReader(file, 0, body), 64<<10)}
	count, err := Count(in)
	if err != nil {
		return nil, err
	}
	if count > int64(limits.Objects) {
		return nil, LimitError(fmt.Sprintf("the pack has more than %d objects", limits.Objects))
	}
	byOffset := map[int64]*entry{}
	var deltas []*entry
	for range count {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		offset := in.n
		e, err := p.readEntry(in, byOffset)
		if err != nil {
			return nil, err
		}
		byOffset[offset] = e
		if e.isDelta() {
			deltas, err = append(deltas, e), p.inflate(io.Discard, in, e.size)
		} else {
			h := format.objectHash(e.kind, e.size)
			err = p.inflate(h, in, e.size)
			p.byID[ID(hex.EncodeToString(h.Sum(nil)))] = e
		}
		if err != nil {
			return nil, err
		}
	}
	if in.n != body {
		return nil, errCorrupt
	}
	if err := p.resolve(ctx, deltas); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Pack) checkSum(body int64) error {
	if body < 12 {
		return errCorrupt
	}
	h, sum := p.Format.hash(), make([]byte, p.Format.size())
	if _, err := io.Copy(h, io.NewSectionReader(p.file, 0, body)); err != nil {
		return err
	}
	if _, err := p.file.ReadAt(sum, body); err != nil || !bytes.Equal(sum, h.Sum(nil)) {
		return errCorrupt
	}
	return nil
}

// readEntry reads what comes before an object's zlib stream.
func (p *Pack) readEntry(in *counter, byOffset map[int64]*entry) (*entry, error) {
	start := in.n
	c, err := in.ReadByte()
	e := &entry{kind: Kind(c >> 4 & 7), size: int64(c & 15)}
	for shift := 4; err == nil && c&0x80 != 0; shift += 7 {
		if c, err = in.ReadByte(); shift > 46 {
			return nil, errCorrupt
		}
		e.size |= int64(c&0x7f) << shift
	}
	if err != nil {
		return nil, errCorrupt
	}
	switch e.kind {
	case Commit, Tree, Blob, Tag:
	case offsetDelta:
		back := int64(-1)
		for more := true; more; more = c&0x80 != 0 {
			if c, err = in.ReadByte(); err != nil || back > start {
				return nil, errCorrupt
			}
			back = (back+1)<<7 | int64(c&0x7f)
		}
		if e.base = byOffset[start-back]; e.base == nil {
			return nil, errCorrupt
		}
	case refDelta:
		id := make([]byte, p.Format.size())
		if _, err := io.ReadFull(in, id); err != nil {
			return nil, errCorrupt
		}
		e.baseID = ID(hex.EncodeToString(id))
	default:
		return nil, errCorrupt
	}
	e.data = in.n
	return e, nil
}

// resolve names each delta, after its base. It goes depth first, so that the
// base is mostly still in the cache.
func (p *Pack) resolve(ctx context.Context, deltas []*entry) error {
	var ready []*entry
	onEntry, onID := map[*entry][]*entry{}, map[ID][]*entry{}
	for _, e := range deltas {
		if e.base == nil {
			e.base = p.byID[e.baseID]
		}
		switch {
		case e.base == nil:
			onID[e.baseID] = append(onID[e.baseID], e)
		case e.base.isDelta():
			onEntry[e.base] = append(onEntry[e.base], e)
		default:
			ready = append(ready, e)
		}
	}
	for range deltas {
		if len(ready) == 0 {
			return errors.New("the pack is thin: a delta's base is not in it. Push with --no-thin")
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		e := ready[len(ready)-1]
		o, err := p.load(e, 0)
		if err != nil {
			return err
		}
		id := p.Format.Sum(o)
		if p.byID[id] == nil {
			p.byID[id] = e
		}
		for _, child := range onID[id] {
			child.base = e
		}
		ready = append(append(ready[:len(ready)-1], onEntry[e]...), onID[id]...)
		delete(onID, id)
	}
	return nil
}

// counter is an io.ByteReader, so that zlib reads no further than its stream.
type counter struct {
	r *bufio.Reader
	n int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n += int64(n)
	return n, err
}

func (c *counter) ReadByte() (byte, error) {
	c.n++
	return c.r.ReadByte()
}
