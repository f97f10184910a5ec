package guest

import (
	"bytes"
	"testing"
)

func TestReusedMemoryHoldsNothingOfTheInstanceBefore(t *testing.T) {
	const limit = 2 * mostReused
	zeroed := make(mappings, 1)
	defer zeroed.release()
	for _, size := range []uint64{3 * pageSize, pageSize, mostReused, mostReused + pageSize, pageSize} {
		m, err := zeroed.reserve(limit)
		if err != nil {
			t.Fatal(err)
		}
		if bytes.Count(m.mapped, []byte{0}) != limit {
			t.Fatal("the memory is not all zeros")
		}
		m.Reallocate(pageSize)
		copy(m.Reallocate(size), bytes.Repeat([]byte{1}, limit))
		m.Free()
		if reused := len(zeroed) == 1; reused != (size <= mostReused) {
			t.Errorf("%d bytes: kept for reuse is %v", size, reused)
		}
	}
}
