package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/mux"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// A reply is the agent's side of one operation.
type reply struct {
	*mux.Stream
	records wire.Reader
}

// call performs one operation. When the context ends it abandons the stream,
// and gives up on the whole sandbox if even that is stuck.
func (s *Sandbox) call(ctx context.Context, request []byte, handle func(*reply) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	defer s.unthrottle()()
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(s.machine.Grace):
			s.session.Close()
		}
	})()

	r, err := s.open(request)
	if err == nil {
		defer r.Close()
		defer context.AfterFunc(ctx, func() { r.Close() })()
		err = handle(r)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s *Sandbox) open(request []byte) (*reply, error) {
	stream, err := s.session.Open(request)
	if err != nil {
		return nil, lost(err)
	}
	return &reply{Stream: stream, records: wire.Reader{From: stream, Limit: wire.MaxReply}}, nil
}

// until passes records to handle up to the result, which it returns.
func (r *reply) until(handle func(wire.Kind, []byte) error) (result wire.Result, err error) {
	for {
		kind, payload, err := r.records.Next()
		if err != nil {
			return result, lost(err)
		}
		if kind == wire.KindResult {
			err := wire.Decode(payload, &result)
			return result, lost(err)
		}
		if err := handle(kind, payload); err != nil {
			return result, err
		}
	}
}

func (r *reply) result() (wire.Result, error) {
	return r.until(func(wire.Kind, []byte) error { return lost(wire.ErrMalformed) })
}

func (r *reply) success() error {
	result, err := r.result()
	if err != nil {
		return err
	}
	return faultError(result.Fault)
}

// lost marks a failure of the stream. It does not wrap the cause, which may be
// an io.EOF that a caller would take for success.
func lost(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", sandboxes.ErrLost, err.Error())
}

func faultError(fault wire.Fault) error {
	switch fault {
	case 0:
		return nil
	case wire.FaultDiskFull:
		return sandboxes.ErrDiskFull
	case wire.FaultRefused:
		return sandboxes.ErrRefused
	case wire.FaultNoFolder:
		return fmt.Errorf("%w: the working directory is not a folder in the sandbox", fs.ErrNotExist)
	case wire.FaultEnded:
		return sandboxes.ErrEnded
	case wire.FaultBadPath:
		return fmt.Errorf("%w: the name is too long, or a file, folder or link is in its way", fs.ErrInvalid)
	case wire.FaultTooManyFiles:
		return fmt.Errorf("%w: more than %d files match", fs.ErrInvalid, wire.MaxFiles)
	}
	return errors.New("the sandbox could not do as it was asked")
}
