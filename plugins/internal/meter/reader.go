package meter

import (
	"encoding/binary"
	"errors"
	"math"
)

// A reader remembers that it ran past its data, so that callers check once.
type reader struct {
	data   []byte
	pos    int
	failed bool
}

func (r *reader) more() bool { return !r.failed && r.pos < len(r.data) }

func (r *reader) err() error {
	if r.failed {
		return errors.New("it is cut short or damaged")
	}
	return nil
}

func (r *reader) byte() byte {
	if r.pos >= len(r.data) {
		r.failed = true
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

func (r *reader) bytes(n uint32) []byte {
	if int64(n) > int64(len(r.data)-r.pos) {
		r.failed = true
		return nil
	}
	r.pos += int(n)
	return r.data[r.pos-int(n) : r.pos]
}

func (r *reader) u32() uint32 {
	v, n := binary.Uvarint(r.data[r.pos:])
	if n <= 0 || v > math.MaxUint32 {
		r.failed = true
		return 0
	}
	r.pos += n
	return uint32(v)
}

// skipInt passes over a variable-length integer of any width or sign.
func (r *reader) skipInt() {
	for r.byte() >= 0x80 {
		continue
	}
}

// valueType refuses the types of later proposals, which are longer than a byte.
func (r *reader) valueType() {
	if t := r.byte(); (t < typeV128 || t > typeI32) && t != typeFuncRef && t != typeExternRef {
		r.failed = true
	}
}

// blockType passes over no type, a value type or the index of a function type.
func (r *reader) blockType() {
	switch {
	case !r.more():
		r.failed = true
	case r.data[r.pos] > typeNone && r.data[r.pos] < 0x80:
		r.valueType()
	default:
		r.skipInt()
	}
}
