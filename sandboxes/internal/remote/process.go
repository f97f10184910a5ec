package remote

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Linux's highest process id and signal.
const (
	maxPID    = 1 << 22
	maxSignal = 64
)

// commands holds the commands that are running in a sandbox.
type commands struct {
	mu         sync.Mutex
	running    []*running
	concurrent int
	lastID     uint64
}

// add gives a command its id, if there is room for it.
func (c *commands) add(run *running) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if run.concurrent {
		if c.concurrent == sandboxes.MaxConcurrent {
			return sandboxes.ErrTooMany
		}
		c.concurrent++
	}
	c.lastID++
	run.id = c.lastID
	c.running = append(c.running, run)
	if run.concurrent || len(c.running) > 1 {
		for _, each := range c.running {
			each.shared.Store(true)
		}
	}
	return nil
}

func (c *commands) remove(run *running) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if run.concurrent {
		c.concurrent--
	}
	c.running = slices.DeleteFunc(c.running, func(other *running) bool { return other == run })
}

func (c *commands) any() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.running) > 0
}

// A process is a [sandboxes.Process].
type process struct {
	sandbox  *Sandbox
	run      *running
	pid      int
	terminal bool
}

func (p *process) PID() int { return p.pid }

func (p *process) Signal(ctx context.Context, number int) error {
	if number < 1 || number > maxSignal {
		return fmt.Errorf("%w: there is no signal %d", fs.ErrInvalid, number)
	}
	return p.control(ctx, wire.Control{ID: p.run.id, Signal: number})
}

func (p *process) Resize(ctx context.Context, size sandboxes.WindowSize) error {
	if !p.terminal {
		return fmt.Errorf("%w: resizing a command that has no terminal", sandboxes.ErrUnsupported)
	}
	if err := checkSize(size); err != nil {
		return err
	}
	return p.control(ctx, wire.Control{ID: p.run.id, Size: wireSize(size)})
}

func (p *process) control(ctx context.Context, request wire.Control) error {
	select {
	case <-p.run.finished:
		return sandboxes.ErrEnded
	default:
	}
	p.sandbox.dialing.RLock() // The command may have just ended, and a checkpoint needs silence.
	defer p.sandbox.dialing.RUnlock()
	return p.sandbox.call(ctx, wire.Encode(wire.KindControl, request), (*reply).success)
}

func checkSize(size sandboxes.WindowSize) error {
	if min(size.Rows, size.Cols) < 1 || max(size.Rows, size.Cols) > math.MaxUint16 {
		return fmt.Errorf("%w: a terminal has from 1 to %d rows and columns", fs.ErrInvalid, math.MaxUint16)
	}
	return nil
}

func wireSize(size sandboxes.WindowSize) *wire.WindowSize {
	return &wire.WindowSize{Rows: uint16(size.Rows), Cols: uint16(size.Cols)}
}
