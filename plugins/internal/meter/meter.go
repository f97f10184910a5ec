// Package meter rewrites a WebAssembly module so that it can be stopped.
//
// Compiled code cannot be preempted, so a plugin that never returns to Go
// would hold up the host's garbage collector. wazero's own remedy returns to
// Go on every turn of every loop, which is slow, and misses recursion. Here
// loops, calls and bulk copies spend from a counter instead, and the module
// yields only when that has run down.
//
// All that is added goes at the end of its index space, so the module's own
// indexes, and the function names in a trap's stack, stay right.
package meter

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// StopGlobal is an exported i32, zero at first. Setting it to math.MaxInt32
// makes the module trap at its next loop or call.
const StopGlobal = "sluice_stop"

const (
	header       = "\x00asm\x01\x00\x00\x00"
	maxTableSize = 1 << 18 // tables live outside the capped memory
)

// Section ids.
const (
	secCustom   = 0
	secType     = 1
	secImport   = 2
	secFunction = 3
	secTable    = 4
	secMemory   = 5
	secGlobal   = 6
	secExport   = 7
	secStart    = 8
	secElement  = 9
	secCode     = 10
	secData     = 11
	secDataLen  = 12
)

var sectionOrder = []byte{secType, secImport, secFunction, secTable, secMemory, secGlobal,
	secExport, secElement, secDataLen, secCode, secData}

// A vector is the content of a section: a count, then that many items.
type vector struct {
	count uint32
	items []byte
}

func (v *vector) add(item ...byte) uint32 {
	v.items = append(slices.Clip(v.items), item...)
	v.count++
	return v.count - 1
}

// Instrument returns a copy of the module that yields and can be stopped. It
// refuses what could escape the limits; validation is left to the runtime.
func Instrument(wasm []byte) ([]byte, error) {
	sections, names, err := split(wasm)
	if err != nil {
		return nil, err
	}
	if sections[secMemory].count != 1 {
		return nil, errors.New("it must define one memory of its own")
	}
	if err := cmp.Or(checkTables(sections[secTable]), checkElements(sections[secElement])); err != nil {
		return nil, err
	}
	imported, err := countImports(sections[secImport])
	if err != nil {
		return nil, err
	}

	types := &sections[secType]
	functions := &sections[secFunction]
	globals := &sections[secGlobal]
	counter := []byte{typeI32, 1, opI32Const, 0, opEnd}
	m := meter{
		imported: imported,
		fuel:     globals.add(counter...),
		stop:     globals.add(counter...),
		yield:    imported + functions.add(uleb(nil, types.add(typeFunc, 0, 0))...),
		charge:   imported + functions.add(uleb(nil, types.add(typeFunc, 1, typeI32, 1, typeI32))...),
	}
	sections[secExport].add(uleb(append(sized(nil, []byte(StopGlobal)), kindGlobal), m.stop)...)
	if sections[secCode], err = m.code(sections[secCode]); err != nil {
		return nil, err
	}
	if sections[secDataLen].items == nil { // or the code may refer to segments by number
		sections[secData] = joinData(sections[secData])
	}

	out := append(make([]byte, 0, len(wasm)+len(sections[secCode].items)/4), header...)
	for _, id := range sectionOrder {
		if v := sections[id]; v.count > 0 || v.items != nil {
			count := uleb(nil, v.count)
			out = uleb(append(out, id), uint32(len(count)+len(v.items)))
			out = append(append(out, count...), v.items...)
		}
	}
	if names != nil {
		out = sized(append(out, secCustom), names)
	}
	return out, nil
}

// split returns the sections by id, and the one custom section worth keeping.
func split(wasm []byte) (sections [secDataLen + 1]vector, names []byte, err error) {
	if !bytes.HasPrefix(wasm, []byte(header)) {
		return sections, nil, errors.New("it is not a WebAssembly module")
	}
	r := reader{data: wasm, pos: len(header)}
	for r.more() {
		id := r.byte()
		body := reader{data: r.bytes(r.u32())}
		switch {
		case r.failed:
		case id == secCustom:
			if string(body.bytes(body.u32())) == "name" {
				names = functionNames(body)
			}
		case id == secStart:
			return sections, nil, errors.New("it has a start section; export that function as _initialize instead")
		case id > secDataLen:
			return sections, nil, fmt.Errorf("it has section %d, which is not in WebAssembly 2.0", id)
		default:
			count := body.u32()
			r.failed = body.failed || sections[id].items != nil || int64(count) > int64(len(body.data)) && id != secDataLen
			sections[id] = vector{count, body.data[body.pos:]}
		}
	}
	return sections, names, r.err()
}

func countImports(imports vector) (uint32, error) {
	r := reader{data: imports.items}
	for range imports.count {
		module, name := r.bytes(r.u32()), r.bytes(r.u32())
		if r.byte() != kindFunc {
			return 0, fmt.Errorf("it imports %q from %q, and only functions may be imported", name, module)
		}
		r.u32()
	}
	return imports.count, r.err()
}

func checkTables(tables vector) error {
	r := reader{data: tables.items}
	var total uint64
	for range tables.count {
		kind, hasMax := r.byte(), r.byte()
		if kind != typeFuncRef && kind != typeExternRef || hasMax > 1 {
			return errors.New("it has a kind of table that is not in WebAssembly 2.0")
		}
		total += uint64(r.u32())
		if total > maxTableSize {
			return fmt.Errorf("its tables have more than %d entries", maxTableSize)
		}
		if hasMax == 1 {
			r.u32()
		}
	}
	return r.err()
}

// checkElements makes sure that the segments hold as much as they claim to:
// the runtime allocates for a count before it reads what is counted.
func checkElements(elements vector) error {
	r := reader{data: elements.items}
	expression := func() {
		r.byte()
		r.skipInt()
		r.failed = r.byte() != opEnd || r.failed
	}
	for i := uint32(0); i < elements.count && !r.failed; i++ {
		flags := r.u32()
		if flags&3 == 2 {
			r.skipInt() // the table
		}
		if flags&1 == 0 {
			expression() // the offset
		}
		if flags&3 != 0 {
			kind := r.byte()
			r.failed = r.failed || kind != kindFunc && kind != typeFuncRef && kind != typeExternRef
		}
		for n := r.u32(); n > 0 && !r.failed; n-- {
			if flags&4 == 0 {
				r.skipInt()
			} else {
				expression()
			}
		}
	}
	return r.err()
}

// functionNames returns a name section with only what a trap's stack needs, or nil. It checks counts as
// checkElements does.
func functionNames(r reader) []byte {
	const functions = 1
	for r.more() {
		id, content := r.byte(), r.bytes(r.u32())
		if count := (&reader{data: content}).u32(); id == functions && int64(count) < int64(len(content)) {
			return sized(append(sized(nil, []byte("name")), functions), content)
		}
	}
	return nil
}

func uleb(out []byte, v uint32) []byte { return binary.AppendUvarint(out, uint64(v)) }

func sized(out, data []byte) []byte { return append(uleb(out, uint32(len(data))), data...) }
