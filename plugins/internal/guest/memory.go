package guest

import (
	"syscall"

	"github.com/tetratelabs/wazero/experimental"
)

// memory is an instance's linear memory, mapped whole and outside Go's heap.
// Pages cost nothing until they are touched, growing copies nothing, and the
// host can tell a plugin that hit the limit from one that merely trapped.
type memory struct {
	mapped  []byte
	limit   int
	refused bool
}

func reserve(limit int) (*memory, error) {
	mapped, err := syscall.Mmap(-1, 0, limit, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_NORESERVE)
	return &memory{mapped: mapped, limit: limit}, err
}

func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.mapped)) {
		m.refused = true
		return nil
	}
	return m.mapped[:size:size]
}

func (m *memory) Free() {
	if m.mapped != nil {
		_ = syscall.Munmap(m.mapped)
		m.mapped = nil
	}
}
