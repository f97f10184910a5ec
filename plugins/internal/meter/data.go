package meter

import "math"

// maxGap is the longest run of zeros that is cheaper to copy than to skip.
const maxGap = 64

// joinData merges neighbouring data segments. Go's linker splits its data at
// every few zeros, into tens of thousands of segments, and a runtime pays for
// each of them in every instance. Anything unusual is left as it is.
func joinData(data vector) vector {
	var joined vector
	var run []byte
	var start uint32
	flush := func() {
		joined.items = sized(append(constant(append(joined.items, 0), start), opEnd), run)
		joined.count++
	}

	r := reader{data: data.items}
	for i := range data.count {
		active := r.byte() == 0 && r.byte() == opI32Const
		offset := r.u32()
		if !active || r.failed || offset > math.MaxInt32 || r.data[r.pos-1]&0x40 != 0 || r.byte() != opEnd {
			return data // 0x40 is the offset's sign
		}
		switch gap := int64(offset) - int64(start) - int64(len(run)); {
		case gap < 0:
			return data // zeros between segments could overwrite an earlier one
		case i > 0 && gap <= maxGap:
			run = append(run, make([]byte, gap)...)
		default:
			if i > 0 {
				flush()
			}
			start, run = offset, run[:0]
		}
		run = append(run, r.bytes(r.u32())...)
	}
	if data.count == 0 || r.failed || r.more() {
		return data
	}
	flush()
	return joined
}
