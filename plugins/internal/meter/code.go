package meter

import (
	"errors"
	"fmt"
)

const (
	kindFunc   = 0
	kindGlobal = 3

	typeNone      = 0x40
	typeFunc      = 0x60
	typeExternRef = 0x6f
	typeFuncRef   = 0x70
	typeV128      = 0x7b
	typeI32       = 0x7f

	opUnreachable  = 0x00
	opBlock        = 0x02
	opLoop         = 0x03
	opIf           = 0x04
	opEnd          = 0x0b
	opBrTable      = 0x0e
	opCall         = 0x10
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opTypedSelect  = 0x1c
	opLocalGet     = 0x20
	opGlobalGet    = 0x23
	opGlobalSet    = 0x24
	opMemoryGrow   = 0x40
	opI32Const     = 0x41
	opI32LessThan  = 0x48
	opI32Sub       = 0x6b
	opI32ShiftDown = 0x76
	opRefNull      = 0xd0
	opBulk         = 0xfc
	opVector       = 0xfd
)

const (
	// One unit of fuel stands for at most 1<<unitShift bytes of code run or memory copied, so that one refuelling
	// lasts about a millisecond or less.
	unitShift = 7
	tank      = 1 << 16
	maxLocals = 50_000
)

// A meter holds the indexes of the globals and functions that were added.
type meter struct {
	fuel, stop    uint32
	yield, charge uint32
	// imported is how many functions are the host's.
	imported uint32
}

// code instruments every function, and appends the bodies of yield and charge.
func (m meter) code(code vector) (vector, error) {
	r := reader{data: code.items}
	out := make([]byte, 0, len(code.items)+len(code.items)/8)
	var body []byte
	for i := range code.count {
		var err error
		if body, err = m.function(body[:0], r.bytes(r.u32())); err != nil {
			return vector{}, fmt.Errorf("in function %d, %w", i, err)
		}
		out = sized(out, body)
	}
	r.failed = r.failed || r.more()
	return vector{code.count + 2, sized(sized(out, m.yieldBody()), m.chargeBody())}, r.err()
}

// function spends fuel at the head of each loop, on entering a function that
// calls another, and before each bulk operation. Nothing else can repeat. A call
// to the host spends none but can be slow, so the time is checked after it.
func (m meter) function(out, body []byte) ([]byte, error) {
	r := reader{data: body}
	var locals uint64
	for n := r.u32(); n > 0 && !r.failed; n-- {
		locals += uint64(r.u32())
		r.valueType()
	}
	if locals > maxLocals {
		return nil, fmt.Errorf("it has more than %d locals", maxLocals)
	}
	pay := m.spend(nil, constant(nil, 1+uint32(len(body))>>unitShift))
	entry, copied, calls := r.pos, r.pos, false
	out = append(append(out, body[:entry]...), pay...)

	for r.more() {
		start := r.pos
		switch op := r.byte(); op {
		case opLoop:
			r.blockType()
			out, copied = append(append(out, body[copied:r.pos]...), pay...), r.pos
		case opCall, opCallIndirect:
			calls = true
			callee := r.u32()
			if op == opCallIndirect {
				r.skipInt()
			}
			if op == opCallIndirect || callee < m.imported {
				out, copied = m.check(append(out, body[copied:r.pos]...)), r.pos
			}
		case opGlobalSet:
			if r.u32() >= m.fuel {
				return nil, errors.New("it sets a global that it does not define")
			}
		case opBulk:
			takesLength, err := r.bulkOperands()
			if err != nil {
				return nil, err
			}
			if takesLength {
				out, copied = uleb(append(append(out, body[copied:start]...), opCall), m.charge), start
			}
		default:
			if !r.operands(op) {
				return nil, fmt.Errorf("it uses instruction %#x, which is not in WebAssembly 2.0", op)
			}
		}
	}
	out = append(out, body[copied:]...)
	if !calls && len(body) < 1<<(unitShift+3) {
		// A short function that calls nothing cannot recurse, and its caller has spent about this much fuel for
		// it.
		out = append(out[:entry], out[entry+len(pay):]...)
	}
	return out, r.err()
}

// spend appends: fuel -= cost, and a check.
func (m meter) spend(out, cost []byte) []byte {
	out = append(uleb(append(out, opGlobalGet), m.fuel), cost...)
	return m.check(uleb(append(out, opI32Sub, opGlobalSet), m.fuel))
}

// check appends: if fuel < stop { yield() }.
func (m meter) check(out []byte) []byte {
	out = uleb(append(out, opGlobalGet), m.fuel)
	out = uleb(append(out, opGlobalGet), m.stop)
	return append(uleb(append(out, opI32LessThan, opIf, typeNone, opCall), m.yield), opEnd)
}

// yieldBody grows the memory by nothing, which needs no import and passes
// through Go, where the scheduler can step in. Then it traps or refuels.
func (m meter) yieldBody() []byte {
	out := []byte{0, opI32Const, 0, opMemoryGrow, 0, opDrop, opGlobalGet}
	out = append(uleb(out, m.stop), opIf, typeNone, opUnreachable, opEnd)
	return append(uleb(append(constant(out, tank), opGlobalSet), m.fuel), opEnd)
}

// chargeBody spends fuel for the length that it is given, and returns it.
func (m meter) chargeBody() []byte {
	cost := []byte{opLocalGet, 0, opI32Const, unitShift, opI32ShiftDown}
	return append(m.spend([]byte{0}, cost), opLocalGet, 0, opEnd)
}

// constant appends an i32.const, whose operand is signed.
func constant(out []byte, v uint32) []byte {
	out = append(out, opI32Const)
	for ; v >= 0x40; v >>= 7 {
		out = append(out, byte(v)|0x80)
	}
	return append(out, byte(v))
}

// operands passes over what follows an instruction, if it knows the instruction.
func (r *reader) operands(op byte) bool {
	switch {
	case op >= 0x45 && op <= 0xc4: // arithmetic
	case op >= opLocalGet && op <= 0x26, op >= 0x3f && op <= 0x42, op == 0x0c, op == 0x0d, op == 0xd2:
		r.skipInt() // variables, memory size, integers, branches, ref.func
	case op >= 0x28 && op <= 0x3e: // loads and stores
		r.skipInt()
		r.skipInt()
	case op <= 0x01, op == 0x05, op == opEnd, op == 0x0f, op == opDrop, op == 0x1b, op == 0xd1:
	case op == opBlock, op == opIf:
		r.blockType()
	case op == opBrTable:
		for n := uint64(r.u32()) + 1; n > 0 && !r.failed; n-- {
			r.skipInt()
		}
	case op == 0x43: // f32.const
		r.bytes(4)
	case op == 0x44: // f64.const
		r.bytes(8)
	case op == opTypedSelect:
		r.failed = r.byte() != 1
		r.valueType()
	case op == opRefNull:
		r.valueType()
	case op == opVector:
		return r.vectorOperands()
	default:
		return false
	}
	return true
}

func (r *reader) bulkOperands() (takesLength bool, err error) {
	switch op := r.u32(); op {
	case 0, 1, 2, 3, 4, 5, 6, 7: // saturating conversions
	case 9, 13, 16: // data.drop, elem.drop, table.size
		r.skipInt()
	case 11, 17: // fill
		r.skipInt()
		return true, nil
	case 8, 10, 12, 14: // init, copy
		r.skipInt()
		r.skipInt()
		return true, nil
	case 15:
		return false, errors.New("it grows a table, which the memory limit would not cover")
	default:
		return false, fmt.Errorf("it uses instruction 0xfc %d, which is not in WebAssembly 2.0", op)
	}
	return false, nil
}

func (r *reader) vectorOperands() bool {
	switch op := r.u32(); {
	case op <= 11, op == 92, op == 93: // loads and stores
		r.skipInt()
		r.skipInt()
	case op == 12, op == 13: // v128.const, shuffle
		r.bytes(16)
	case op >= 21 && op <= 34: // one lane
		r.byte()
	case op >= 84 && op <= 91: // load or store of one lane
		r.skipInt()
		r.skipInt()
		r.byte()
	case op > 255:
		return false
	}
	return true
}
