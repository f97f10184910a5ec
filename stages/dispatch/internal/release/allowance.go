package release

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/cputime"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// ErrOutOfTime means that content was not scanned, since the execution's allowance for that is spent.
var ErrOutOfTime = errors.New("it was not scanned, since the execution has used up its CPU time for scanning")

// leastAllowance lets an execution with a short timeout still bring back ordinary files.
const leastAllowance = 10 * time.Second

// An allowance counts the CPU time that scanning takes for one execution: in the DLP stage, in this worker and
// in its document readers. It has as much as the program's timeout. Output and single strings count, but only
// files, bodies, diffs and pushes are refused.
type allowance struct {
	limit time.Duration

	mu      sync.Mutex
	used    time.Duration
	refused bool
	// readers is the part of used that document readers took.
	readers time.Duration
	// settled is when the execution got its result. A session's background processes may be scanned for hours
	// after that, so from then on the allowance grows with the clock, and later is told what they use.
	settled time.Time
	later   func(time.Duration)
}

func newAllowance(grant *sluicev1.Grant) *allowance {
	return &allowance{limit: max(grant.GetTimeout().AsDuration(), leastAllowance)}
}

func (a *allowance) spend(cpu time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(cpu)
}

// spendOnReaders is told all that the document readers have used so far.
func (a *allowance) spendOnReaders(total time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if total > a.readers {
		a.add(total - a.readers)
		a.readers = total
	}
}

func (a *allowance) add(cpu time.Duration) {
	a.used += cpu
	if a.later != nil {
		a.later(cpu)
	}
}

func (a *allowance) left() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.settled.IsZero() {
		return a.limit - a.used
	}
	return a.limit - a.used + time.Since(a.settled)
}

func (a *allowance) refuse() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refused = true
	return ErrOutOfTime
}

// warn says in a result that something was refused.
func (a *allowance) warn(result *sluicev1.Result) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.refused {
		result.Warnings = append(result.Warnings, pipeline.Reason("dlp", "scan-time",
			"scanning may use %s of CPU time, and what was left unscanned was withheld: send out less, or raise timeout", a.limit))
	}
}

// Settle returns the CPU time that scanning has taken. What it takes from now on is passed to later.
func (c *Client) Settle(later func(time.Duration)) time.Duration {
	a := c.allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settled, a.later = time.Now(), later
	return a.used
}

// A tally passes one goroutine's CPU time on to the allowance.
type tally struct {
	watch   cputime.Watch
	counted time.Duration
}

type tallyKey struct{}

// Metered does work that belongs to scanning, and counts the calling goroutine's CPU time as such. When the
// allowance is spent the work is stopped, and the error is [ErrOutOfTime]. Calls may be nested, but only
// the calling goroutine may pass the work's context to the client.
func (c *Client) Metered(ctx context.Context, work func(context.Context) error) error {
	if err := c.checkAllowance(ctx); err != nil {
		return err
	}
	if ctx.Value(tallyKey{}) != nil {
		return work(ctx)
	}
	left := c.allowance.left()
	if left <= 0 {
		return c.allowance.refuse()
	}
	// The limit stops work that never asks the DLP stage, such as unpacking an archive of empty archives.
	limited, stop := cputime.WithLimit(ctx, left, ErrOutOfTime)
	t := &tally{watch: cputime.Start()}
	defer func() {
		c.count(t)
		t.watch.Stop()
		stop()
	}()
	err := work(context.WithValue(limited, tallyKey{}, t))
	if err != nil && errors.Is(context.Cause(limited), ErrOutOfTime) {
		return c.allowance.refuse()
	}
	return err
}

func (c *Client) count(t *tally) {
	used := t.watch.Used()
	c.allowance.spend(used - t.counted)
	t.counted = used
	c.allowance.spendOnReaders(c.unpacker.ChildTime())
}

// checkAllowance returns [ErrOutOfTime] if ctx is that of metered work, and the allowance is spent.
func (c *Client) checkAllowance(ctx context.Context) error {
	t, metered := ctx.Value(tallyKey{}).(*tally)
	if !metered {
		return nil
	}
	c.count(t)
	if c.allowance.left() <= 0 {
		return c.allowance.refuse()
	}
	return nil
}
