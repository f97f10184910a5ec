// Package tail keeps the end of a machine's console output, to say why it did not start.
package tail

import (
	"strings"
	"sync"
	"unicode"
)

const size = 2048

// A Buffer is a writer that keeps the end of what it is given. It is safe for
// concurrent use, and its zero value is ready.
type Buffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p[max(0, len(p)-size):]...)
	b.data = b.data[max(0, len(b.data)-size):]
	return len(p), nil
}

// String returns the text without terminal control characters.
func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, string(b.data)))
}
