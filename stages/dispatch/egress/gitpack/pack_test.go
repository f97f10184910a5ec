package gitpack

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"testing"
)

var small = Limits{Objects: 50, ObjectBytes: 1 << 20, WorkBytes: 4 << 20}

// stored encodes an entry. It claims the size given, and link is a delta's base.
func stored(kind Kind, size int, link, data []byte) []byte {
	b := bytes.NewBuffer(append(binary.AppendUvarint([]byte{0x80 | byte(kind)<<4 | byte(size&15)}, uint64(size>>4)), link...))
	z, _ := zlib.NewWriterLevel(b, zlib.BestSpeed)
	_, _ = z.Write(data)
	z.Close()
	return b.Bytes()
}

func blob(data []byte) []byte { return stored(Blob, len(data), nil, data) }

// delta encodes instructions that make size bytes from a blob.
func delta(base []byte, size int, instructions ...byte) []byte {
	id, _ := hex.DecodeString(string(SHA1.Sum(Object{Blob, base})))
	data := append(binary.AppendUvarint(binary.AppendUvarint(nil, uint64(len(base))), uint64(size)), instructions...)
	return stored(refDelta, len(data), id, data)
}

func open(count int, entries ...[]byte) (*Pack, error) {
	data := append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(count)), slices.Concat(entries...)...)
	sum := sha1.Sum(data)
	return openBytes(append(data, sum[:]...))
}

func openBytes(data []byte) (*Pack, error) {
	return Open(context.Background(), io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), SHA1, small)
}

var hello = []byte("hello")

func TestDeltasMayComeBeforeTheirBases(t *testing.T) {
	p, err := open(3, delta([]byte("ell!"), 8, 0x90, 4, 0x90, 4), delta(hello, 4, 0x91, 1, 3, 1, '!'), blob(hello))
	if err != nil {
		t.Fatal(err)
	}
	if o, err := p.Get(SHA1.Sum(Object{Blob, []byte("ell!ell!")})); err != nil || string(o.Data) != "ell!ell!" {
		t.Errorf("got %q, %v", o.Data, err)
	}
}

func TestMalformedPacks(t *testing.T) {
	for name, entries := range map[string][][]byte{
		"longer than it says":  {stored(Blob, 2, nil, hello)},
		"shorter than it says": {stored(Blob, 9, nil, hello)},
		"unknown kind":         {stored(5, 5, nil, hello)},
		"bytes left over":      {append(blob(hello), 0)},
		"its own base":         {stored(offsetDelta, 0, []byte{0}, nil)},
		"no base":              {delta(hello, 5, 0x90, 5)},
		"copies past the base": {blob(hello), delta(hello, 6, 0x90, 6)},
		"makes too much":       {blob(hello), delta(hello, 4, 0x90, 5)},
		"makes too little":     {blob(hello), delta(hello, 6, 0x90, 5)},
		"reserved instruction": {blob(hello), delta(hello, 0, 0)},
	} {
		if _, err := open(len(entries), entries...); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestLimits(t *testing.T) {
	base := make([]byte, 1<<16)
	megabyte := delta(base, 1<<20, bytes.Repeat([]byte{0x80}, 16)...)
	for name, entries := range map[string][][]byte{
		"many objects":      slices.Repeat([][]byte{blob(nil)}, 51),
		"a huge claim":      {stored(Blob, 1<<40, nil, hello)},
		"a huge delta":      {blob(base), delta(base, 1<<40, 0x80)},
		"many large deltas": append(slices.Repeat([][]byte{megabyte}, 5), blob(base)),
	} {
		_, err := open(len(entries), entries...)
		if _, ok := errors.AsType[LimitError](err); !ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// Whatever is accepted must have the ids that it is listed under, and survive
// being written again.
func FuzzOpen(f *testing.F) {
	first := blob(hello)
	f.Add(uint8(2), slices.Concat(first, delta(hello, 4, 0x91, 1, 3, 1, '!')))
	f.Add(uint8(2), slices.Concat(first, stored(offsetDelta, 4, []byte{byte(len(first))}, []byte{5, 2, 0x90, 2})))
	f.Fuzz(func(t *testing.T, count uint8, entries []byte) {
		p, err := open(int(count), entries)
		if err != nil {
			return
		}
		var ids []ID
		for id := range p.byID {
			if o, err := p.Get(id); err == nil && SHA1.Sum(o) != id {
				t.Fatalf("%s holds other content", id)
			}
			ids = append(ids, id)
		}
		var out bytes.Buffer
		if Write(&out, SHA1, ids, p.Get) != nil {
			return
		}
		if again, err := openBytes(out.Bytes()); err != nil || slices.ContainsFunc(ids, func(id ID) bool { return !again.Has(id) }) {
			t.Fatalf("the rewritten pack differs: %v", err)
		}
	})
}

// The pack's zlib checksums keep a fuzzer from these parsers, so they get their own.
func FuzzObjects(f *testing.F) {
	id := bytes.Repeat([]byte("a"), 40)
	f.Add([]byte{5, 4, 0x91, 1, 3, 1, '!'})
	f.Add(slices.Concat([]byte("100644 name\x00"), id[:20]))
	f.Add(slices.Concat([]byte("tree "), id, []byte("\nparent "), id, []byte("\n")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if out, _ := (&Pack{limits: small}).applyDelta(hello, data); int64(len(out)) > small.ObjectBytes {
			t.Fatalf("a delta made %d bytes", len(out))
		}
		_, ids, _ := SHA1.ParseCommit(data)
		entries, _ := SHA1.ParseTree(data)
		for _, e := range entries {
			ids = append(ids, e.ID)
		}
		if slices.ContainsFunc(ids, func(id ID) bool { return !SHA1.Valid(id) }) {
			t.Fatalf("parsed the ids %q", ids)
		}
	})
}
