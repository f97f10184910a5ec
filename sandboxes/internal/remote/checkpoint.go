package remote

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// Checkpoint implements [sandboxes.Checkpointer].
func (s *Sandbox) Checkpoint(ctx context.Context, to io.Writer) error {
	if s.machine.Checkpoint == nil {
		return fmt.Errorf("%w: saving memory", sandboxes.ErrUnsupported)
	}
	defer s.unthrottle()()
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if s.commands.any() {
		// A copy would have nobody to give its output to.
		return fmt.Errorf("%w: saving memory while a command is running", sandboxes.ErrUnsupported)
	}
	// A copy will talk to another host, so no frame may be half-way. The second
	// pause follows any that crossed with the first.
	err := s.pause(ctx)
	if err == nil {
		err = s.pause(ctx)
	}
	if err == nil {
		err = s.machine.Checkpoint(ctx, to)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 6*s.machine.Grace)
	defer cancel()
	if failed := s.wake(ctx, wire.Wake{}); failed != nil {
		s.session.Close()
		return errors.Join(err, lost(failed))
	}
	return err
}

func (s *Sandbox) pause(ctx context.Context) error {
	return s.call(ctx, wire.Encode(wire.KindPause, struct{}{}), func(r *reply) error {
		if err := r.success(); err != nil {
			return err
		}
		// The agent's last word is to close this stream.
		if _, _, err := r.records.Next(); !errors.Is(err, io.EOF) {
			return lost(wire.ErrMalformed)
		}
		return nil
	})
}

func (s *Sandbox) wake(ctx context.Context, request wire.Wake) error {
	return s.call(ctx, wire.Encode(wire.KindWake, request), (*reply).success)
}

// Reconnect is [Connect] for a machine that was started from a checkpoint.
func Reconnect(ctx context.Context, m Machine, spec sandboxes.Spec, template sandboxes.Template) (*Sandbox, error) {
	return connect(ctx, m, spec, template, func(s *Sandbox) error {
		s.rest.allowed.Store(true)
		return s.wake(ctx, wire.Wake{Copy: true})
	})
}
