package provider

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/link"
)

const (
	// patience is how long the provider may be out of reach before a sandbox is lost.
	patience = 10 * time.Second
	// grace is how long a kill may take, which may have to wait for a new channel.
	grace = 2 * patience
	// execTimeout bounds the start of a channel's command.
	execTimeout = time.Minute
)

// attach keeps a channel open and the lease renewed, until detach.
func (r *instance) attach() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.detached != nil {
		return
	}
	// Some clients send a deadline along, and some providers kill the command at it.
	ctx, cancel := context.WithCancel(context.Background())
	unbind := context.AfterFunc(r.ctx, cancel)
	var work sync.WaitGroup
	r.detached = func() { unbind(); cancel(); work.Wait() }
	if r.backend.Extends {
		work.Go(func() { r.renew(ctx) })
	}
	work.Go(func() {
		if err := r.carry(ctx); ctx.Err() == nil {
			r.failure = err
			r.conn.Close()
			cancel()
		}
	})
}

func (r *instance) detach() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.detached != nil {
		r.detached()
		r.detached = nil
	}
}

// carry opens one channel after another, and returns when a new one would not help.
func (r *instance) carry(ctx context.Context) error {
	for lastWorked, failures := time.Now(), 0; ; failures++ {
		worked, err := r.channel(ctx)
		if worked {
			lastWorked, failures = time.Now(), 0
		}
		wait := min(50*time.Millisecond<<min(failures, 5), time.Second)
		if limited, ok := errors.AsType[*sandboxes.RateLimitError](err); ok {
			wait = max(wait, min(limited.RetryAfter, patience))
		}
		if errors.Is(err, link.ErrEnded) || errors.Is(err, ErrGone) ||
			failures > 0 && time.Since(lastWorked) > patience || !sleep(ctx, wait) {
			return err
		}
	}
}

// channel runs one relay, and carries the link over it until it fails. It reports
// whether the channel worked in both directions.
func (r *instance) channel(ctx context.Context) (worked bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var spool string
	if r.backend.NoStdin {
		spool = path.Join(r.backend.Dir, "sluice-input-"+rand.Text())
	}
	slow := time.AfterFunc(execTimeout, cancel)
	output, err := r.vendor.Exec(ctx, link.Command(r.agent, path.Join(r.backend.Dir, "sluice-supervisor"), spool))
	if slow.Stop(); err != nil {
		return false, err
	}
	hangUp := sync.OnceFunc(func() { cancel(); output.Close() })
	defer context.AfterFunc(ctx, hangUp)()

	var said []byte
	channel := link.Channel{Lines: output, Break: hangUp, Other: func(line []byte) {
		said = append(said, line[:min(len(line), max(500-len(said), 0))]...)
	}}
	sent := 0
	channel.Send = func(lines []byte) (err error) {
		if spool == "" {
			err = output.(Sender).Send(ctx, lines)
		} else {
			err = r.vendor.Upload(ctx, link.Spooled(spool, sent), slices.Concat(lines, []byte(link.SpoolEnd)))
		}
		if err != nil {
			// If the relay has ended, the last of its output says why.
			sleep(ctx, 200*time.Millisecond)
			return err
		}
		sent++
		return nil
	}
	heard, err := r.conn.Carry(channel)
	if len(said) > 0 {
		err = fmt.Errorf("%w: the instance said %q", err, said)
	}
	return heard && sent > 0, err
}
