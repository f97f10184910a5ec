package dispatch

import (
	"cmp"
	"context"
	"io"
	"strconv"

	"github.com/sluice-run/sluice/internal/execution/control"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// A liveInput is a program's standard input that stays open. Calls of `input` write to it, and the sandbox reads it.
type liveInput struct {
	process    *process
	transcript *release.Transcript
	// limit bounds all the input, since all is recorded.
	limit int64
	// pieces holds what the sandbox has yet to read. It is closed at the end of the input.
	pieces chan []byte
	unread []byte

	// writing is a lock, which guards the fields below.
	writing chan struct{}
	written int64
	closed  bool
	// audited is set once the audit log says that there is input.
	audited bool
}

func newLiveInput(p *process, transcript *release.Transcript) *liveInput {
	return &liveInput{
		process: p, transcript: transcript, limit: p.run.x.Result.Grant.OutputBytes,
		pieces: make(chan []byte, 1), writing: make(chan struct{}, 1),
	}
}

// write queues all of data or none of it.
func (in *liveInput) write(ctx context.Context, data []byte, last bool) error {
	select {
	case in.writing <- struct{}{}:
		defer func() { <-in.writing }()
	case <-ctx.Done():
		return in.stalled()
	}
	if len(data) > 0 {
		if err := in.admit(ctx, int64(len(data))); err != nil {
			return err
		}
		select {
		case in.pieces <- data:
			in.written += int64(len(data))
		case <-ctx.Done():
			return in.stalled()
		}
	}
	if last && !in.closed {
		in.closed = true
		close(in.pieces)
	}
	return nil
}

func (in *liveInput) admit(ctx context.Context, size int64) error {
	p := in.process
	switch {
	case p.ctx.Err() != nil:
		return control.Ended()
	case in.closed:
		return control.Refuse(sluicev1.Status_STATUS_INVALID, "input-closed", "the execution's standard input has been closed")
	case in.written+size > in.limit:
		return control.Refuse(sluicev1.Status_STATUS_DENIED, "input-limit",
			"this would pass the limit of %d bytes of live input, and nothing was sent: put large data in a file", in.limit)
	case in.written+size > assuredOutput:
		if refused := store.NoRoom(p.run.Store.Space.Await(ctx, p.run.calls.origin.Tenant, store.ForWork, size*4/3)); refused != nil {
			return refused
		}
	}
	if in.audited {
		return nil
	}
	err := p.note(ctx, control.Input, p.shown.Caller, "began", nil)
	in.audited = err == nil
	return err
}

func (in *liveInput) stalled() error {
	if in.process.ctx.Err() != nil {
		return control.Ended()
	}
	return control.Refuse(sluicev1.Status_STATUS_ERROR, "input-full",
		"the program has not read its input for %s, and none of this was sent: send it again", control.Patience)
}

// Read gives the sandbox the next piece, which is first added to the record.
func (in *liveInput) Read(p []byte) (int, error) {
	if len(in.unread) == 0 {
		var piece []byte
		select {
		case piece = <-in.pieces:
		case <-in.process.ctx.Done():
		}
		if piece == nil || !in.transcript.Add(piece) {
			return 0, io.EOF
		}
		in.unread = piece
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}

// finish completes the record, once the program has ended.
func (in *liveInput) finish() error {
	in.writing <- struct{}{}
	defer func() { <-in.writing }()
	p := in.process
	size, err := in.transcript.Close()
	if !in.audited {
		return err
	}
	details := map[string]string{"bytes": strconv.FormatInt(size, 10)}
	return cmp.Or(err, p.note(context.WithoutCancel(p.ctx), control.Input, p.shown.Caller, "ended", details))
}
