package provider

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/link"
	"github.com/sluice-run/sluice/sandboxes/internal/remote"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

const (
	// createTimeout allows for a provider that has an image to pull.
	createTimeout = 10 * time.Minute
	// startTimeout bounds uploading and starting the agent, and also waking a paused instance.
	startTimeout  = 5 * time.Minute
	deleteTimeout = 20 * time.Second
	// headroomMB is for the provider's daemon, the supervisor and the agent.
	headroomMB = 128
)

// An instance is one instance, from its creation to its deletion.
type instance struct {
	backend *backend
	name    string
	vendor  Instance
	conn    *link.Conn
	// agent is the program's path in the instance.
	agent string
	// ctx ends at the instance's deadline, or at its release.
	ctx context.Context
	end context.CancelFunc

	ordered time.Time

	// mu guards detached, which is nil while no channel is kept open.
	mu       sync.Mutex
	detached func()
	// failure says why the link was given up. It is valid after detach.
	failure error
}

// rent creates an instance. A create that the caller gives up on is left to
// finish, since only its reply says for certain what there is to delete.
func (b *backend) rent(ctx context.Context, image string, spec sandboxes.Spec) (*instance, error) {
	lifetime := cmp.Or(spec.Lifetime, min(time.Hour, cmp.Or(b.Info().MaxLifetime, time.Hour)))
	deadline := time.Now().Add(lifetime)
	r := &instance{backend: b, name: strings.ToLower((rand.Text() + rand.Text())[:32]), conn: link.New(link.Host), ordered: time.Now()}
	r.ctx, r.end = context.WithDeadline(context.Background(), deadline)
	order := Order{Name: r.name, Image: image, Limits: spec.Limits, Lifetime: r.term(), Tags: map[string]string{
		Marker: "1", tagName: r.name, tagOwner: b.dir.ID, tagExpires: strconv.FormatInt(deadline.Unix(), 10),
	}}
	order.Limits.MemoryMB += headroomMB
	if most := b.Info().MaxMemoryMB; most > 0 {
		order.Limits.MemoryMB = min(order.Limits.MemoryMB, most)
	}

	created := make(chan error)
	b.work.Go(func() {
		err := r.create(order)
		select {
		case created <- err:
		case <-ctx.Done():
			if err == nil {
				_ = r.release() // a sweep tries again
			}
		}
	})
	select {
	case err := <-created:
		return r, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (r *instance) create(order Order) (err error) {
	b := r.backend
	ctx, cancel := context.WithTimeout(b.ctx, createTimeout)
	defer cancel()
	b.want(r.name, true)
	if b.NameIsID {
		err = os.WriteFile(r.record(), []byte(r.name), 0o600)
	}
	if err == nil {
		r.vendor, err = b.Driver.Create(ctx, order)
	}
	if err != nil {
		r.end()
		b.want(r.name, false)
		var limited *sandboxes.RateLimitError
		if !errors.Is(err, sandboxes.ErrFull) && !errors.As(err, &limited) && rest.Status(err) != http.StatusUnauthorized {
			b.doubt()
		}
		return err
	}
	if err := os.WriteFile(r.record(), []byte(r.vendor.ID()), 0o600); err != nil {
		return errors.Join(err, r.release())
	}
	// At the deadline the sandbox is lost, whatever the provider does about it.
	context.AfterFunc(r.ctx, func() { r.conn.Close() })
	return nil
}

// record names the file that holds the instance's id until it has been deleted.
func (r *instance) record() string { return filepath.Join(r.backend.dir.Path, r.name) }

// term is the lifetime to ask of the provider now, in whole seconds.
func (r *instance) term() time.Duration {
	deadline, _ := r.ctx.Deadline()
	left := max((time.Until(deadline) + time.Second - 1).Truncate(time.Second), time.Second)
	if r.backend.Extends {
		return min(left, r.backend.lease)
	}
	return left
}

// renew extends the lease until the context ends. Several tries fit in one lease.
func (r *instance) renew(ctx context.Context) {
	every := r.backend.lease / 5
	// The first lease has been running since it was asked for, however slow the start was.
	for wait := every - time.Since(r.ordered); sleep(ctx, wait); wait = every {
		bounded, cancel := context.WithTimeout(ctx, 2*every)
		_ = r.vendor.(Extender).Extend(bounded, r.term()) // if they all fail, the link reports the loss
		cancel()
	}
}

// release deletes the instance.
func (r *instance) release() error {
	r.end()
	r.detach()
	defer r.backend.want(r.name, false)
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	if err := r.backend.delete(ctx, r.vendor.ID()); err != nil {
		return err
	}
	return os.RemoveAll(r.record())
}

// A pausable is a sandbox that is also a [sandboxes.Pauser].
type pausable struct {
	*remote.Sandbox
	instance *instance
}

// Pause implements [sandboxes.Pauser].
func (p pausable) Pause(ctx context.Context) error {
	r := p.instance
	r.detach()
	err := r.vendor.(Pauser).Pause(ctx)
	if err == nil {
		return nil
	}
	// It may have paused all the same.
	waking, cancel := context.WithTimeout(r.ctx, deleteTimeout)
	defer cancel()
	if p.Unpause(waking) != nil {
		r.attach()
	}
	return lost(err)
}

// Unpause implements [sandboxes.Pauser].
func (p pausable) Unpause(ctx context.Context) error {
	r := p.instance
	if r.ctx.Err() != nil {
		return lost(ErrGone)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := r.vendor.(Pauser).Resume(ctx, r.term()); err != nil {
		return lost(err)
	}
	r.attach()
	return nil
}

func lost(err error) error {
	if errors.Is(err, ErrGone) {
		return fmt.Errorf("%w: %w", sandboxes.ErrLost, ErrGone)
	}
	return err
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
