package guest

import (
	"syscall"

	"github.com/tetratelabs/wazero/experimental"
)

// The host maps a plugin's memory itself. Untouched pages are then free, growth copies nothing, and a
// refused growth is seen, so the cause reads "ran out of memory" and not "unreachable". Each instance
// reserves its whole cap as address space, and the host must be Unix. Page faults are most of the cost of a
// fresh instance, so memory of up to 4 MiB is zeroed and reused by the same plugin's next one. Up to 16 MiB
// stays resident for each plugin.

// mostReused is the largest memory that is cheaper to zero than to map afresh.
const mostReused = 4 << 20

// memory is an instance's linear memory, mapped whole and outside Go's heap.
type memory struct {
	mapped []byte
	// size is how much of it the instance has been able to touch.
	size    uint64
	limit   int
	refused bool
	zeroed  mappings
}

// mappings holds memory that is all zeros again. Reusing it spares an instance
// its page faults, which are most of what it costs.
type mappings chan []byte

func (zeroed mappings) reserve(limit int) (m *memory, err error) {
	m = &memory{limit: limit, zeroed: zeroed}
	select {
	case m.mapped = <-zeroed:
	default:
		m.mapped, err = syscall.Mmap(-1, 0, limit, syscall.PROT_READ|syscall.PROT_WRITE,
			syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_NORESERVE)
		if err == nil {
			keepFromForks(m.mapped)
		}
	}
	return m, err
}

func (zeroed mappings) release() {
	for len(zeroed) > 0 {
		_ = syscall.Munmap(<-zeroed)
	}
}

func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.mapped)) {
		m.refused = true
		return nil
	}
	m.size = max(m.size, size)
	return m.mapped[:size:size]
}

func (m *memory) Free() {
	mapped := m.mapped
	m.mapped = nil
	if mapped == nil {
		return
	}
	if m.size <= mostReused {
		clear(mapped[:m.size])
		select {
		case m.zeroed <- mapped:
			return
		default:
		}
	}
	_ = syscall.Munmap(mapped)
}
