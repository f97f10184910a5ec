package intake

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

func (f *Server) run(c call) (proto.Message, error) {
	refused := new(sluicev1.Result)
	r, err := f.validate(c, refused)
	if err != nil {
		return refused, err
	}
	w, err := c.share.waits.add(f.Store.Journal, c.tenant, r.Id, true)
	if errors.Is(err, errNoWait) {
		return f.tooManyWaits(c, "run")
	} else if err != nil {
		return refused, err
	}
	defer w.stop()
	// A request that is sent again while it is awaited needs no second write.
	if known := w.latest(); known == nil || known.RequestDigest != request.Digest(r.Request) {
		x, err := f.accept(c, r, refused)
		if err != nil {
			return refused, err
		}
		w.saw(x)
	}
	return f.wait(f.open, c, w, func(x *pipeline.Execution) bool { return x.Done() || x.Step == pipeline.StepHeld }), nil
}

func (f *Server) submit(c call) (proto.Message, error) {
	refused := new(sluicev1.Result)
	r, err := f.validate(c, refused)
	if err != nil {
		return refused, err
	}
	x, err := f.accept(c, r, refused)
	switch {
	case err != nil:
		return refused, err
	case x.Done():
		return x.Result, nil
	}
	return &sluicev1.Receipt{Id: r.Id, Status: sluicev1.Status_STATUS_ACCEPTED, Session: x.Result.Session, Turn: x.Result.Turn}, nil
}

// A draft is a valid request, and the shape that it asked for before defaults were filled in.
type draft struct {
	*sluicev1.Request
	asked sessions.Shape
	// fresh says that the id was made here, so the request cannot have been sent before.
	fresh bool
}

// validate returns the request in the form that is stored. It notes the id in
// refused as soon as it knows it.
func (f *Server) validate(c call, refused *sluicev1.Result) (r draft, err error) {
	r.Request = new(sluicev1.Request)
	if err = c.read(r.Request); err == nil {
		r.asked = sessions.ShapeOf(r.Request)
		err = invalid(request.Normalize(r.Request, func(string) ([]sandboxes.Language, error) { return f.languagesOf(c, r.Request) }))
	}
	if request.CheckName("id", r.Id) == nil {
		refused.Id = r.Id
	}
	if err != nil {
		f.noteRefusal(c, "invalid")
		return r, err
	}
	if r.Id == "" {
		r.Id, r.fresh = strings.ToLower(rand.Text()), true
		refused.Id = r.Id
	}
	return r, nil
}

// accept returns once the request is on disk, or finds that it already was.
func (f *Server) accept(c call, d draft, refused *sluicev1.Result) (*pipeline.Execution, error) {
	r := d.Request
	refused.Session = r.Session
	x := &pipeline.Execution{Entry: &sluicev1.Entry{
		Tenant: c.tenant, Actor: c.caller, Request: r, RequestDigest: request.Digest(r),
		Result: &sluicev1.Result{
			Id:         r.Id,
			ExitCode:   -1,
			Caller:     c.caller,
			User:       r.User,
			Labels:     r.Labels,
			AcceptedAt: timestamppb.Now(),
			Timings:    new(sluicev1.Timings),
		},
	}}
	x.Advance(audit.KindAccepted, pipeline.StepAdmission)
	err := f.admissible(c, r, refused)
	if err == nil {
		err = f.commit(c, x, d)
	}
	switch {
	case err == nil:
		f.Observer.Accepted(x, c.msg.Header)
		return x, nil
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, invalid(fmt.Errorf("the request is too near the NATS server's max_payload of %d bytes: send large files with `upload`",
			f.Store.Conn.MaxPayload()))
	}
	// A request that was accepted before gets its result, whatever has changed since.
	earlier, headErr := f.Store.Journal.Head(c, c.tenant, r.Id)
	switch {
	case headErr != nil:
		if refused, ok := errors.AsType[*refusal.Error](err); ok {
			f.noteRefusal(c, refused.Rule)
		}
		return nil, err
	case earlier.RequestDigest != x.RequestDigest:
		return nil, refuse(sluicev1.Status_STATUS_INVALID, "id", "id %q already belongs to a different request: use a new id", r.Id)
	}
	return earlier, nil
}

// executionBytes is about what an execution stores besides its request and output: its entries and audit records.
const executionBytes = 12 << 10

func (f *Server) admissible(c call, r *sluicev1.Request, refused *sluicev1.Result) error {
	if f.Ledger.Backlog(c.tenant) >= f.MaxBacklog {
		refused.RetryAfter = durationpb.New(5 * time.Second)
		return refuse(sluicev1.Status_STATUS_DENIED, "queue-full",
			"tenant %s already has %d executions waiting or running: try again in 5s", c.tenant, f.MaxBacklog)
	}
	if err := f.Store.Space.Allow(c, c.tenant, store.ForRequest, int64(proto.Size(r))+executionBytes); err != nil {
		return err
	}
	for i, file := range r.Files {
		if file.GetObject() == "" {
			continue
		}
		if _, err := f.Store.Objects.Stat(c, c.tenant, file.GetObject()); errors.Is(err, store.ErrNotFound) {
			return invalid(fmt.Errorf("files[%d].object: there is no complete object %q; an upload ends with \"last\": true",
				i, file.GetObject()))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// noteRefusal audits a request that was never accepted. The message is left out,
// since it can quote the request.
func (f *Server) noteRefusal(c call, rule string) {
	f.Observer.Refused(c.tenant, rule)
	c.share.refusals.Record(&sluicev1.Note{Tenant: c.tenant, Actor: c.caller, Outcome: rule})
}
