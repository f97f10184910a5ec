// Package progress draws a progress bar on one line of a terminal.
package progress

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

const (
	refresh = 100 * time.Millisecond
	wipe    = "\r\x1b[K"
)

// A Bar counts the bytes that are written to it.
type Bar struct {
	stop    chan struct{}
	drawing sync.WaitGroup

	mu          sync.Mutex
	step        string
	done, total int64
	began       time.Time
}

// Start begins to draw. A copy that ends at once shows nothing.
func Start(terminal *os.File) *Bar {
	b := &Bar{stop: make(chan struct{})}
	b.drawing.Go(func() {
		for tick := time.Tick(refresh); ; {
			select {
			case <-b.stop:
				fmt.Fprint(terminal, wipe)
				return
			case now := <-tick:
				width, _, _ := term.GetSize(int(terminal.Fd())) // With no size, the line is its shortest.
				fmt.Fprint(terminal, wipe, b.line(now, width))
			}
		}
	})
	return b
}

// Stop wipes the bar.
func (b *Bar) Stop() {
	close(b.stop)
	b.drawing.Wait()
}

// Begin starts a step of the given number of bytes. With no bytes, its length is unknown.
func (b *Bar) Begin(step string, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.step, b.done, b.total, b.began = step, 0, bytes, time.Now()
}

func (b *Bar) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done += int64(len(data))
	return len(data), nil
}

// line renders the bar within the terminal's width, since a line that wraps cannot be drawn over.
func (b *Bar) line(now time.Time, width int) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed := max(now.Sub(b.began), time.Millisecond)
	switch {
	case b.step == "":
		return ""
	case b.total == 0:
		return fmt.Sprintf("%s... %s", b.step, elapsed.Truncate(time.Second))
	}
	part := min(float64(b.done)/float64(b.total), 1)
	head := fmt.Sprintf("%s %3d%%", b.step, int(100*part))
	tail := fmt.Sprintf("%8s of %s, %8s/s",
		humanize.IBytes(uint64(b.done)), humanize.IBytes(uint64(b.total)), humanize.IBytes(uint64(float64(b.done)/elapsed.Seconds())))
	cells := min(width-len(head)-len(tail)-len(" [] ")-1, 40)
	if cells < 5 {
		return head
	}
	return fmt.Sprintf("%s [%-*s] %s", head, cells, strings.Repeat("=", int(part*float64(cells))), tail)
}
