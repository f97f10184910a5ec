package intake

import (
	"context"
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
	"github.com/sluice-run/sluice/internal/execution/control"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

const (
	// A tenant may ask one replica for so many file operations a second, after a burst.
	fileRate, fileBurst = 1000, 10_000
	// fileBytes is about what an operation's audit records store.
	fileBytes = 2 << 10
	// fileTimeout is a little more than the time that a holder gives an operation.
	fileTimeout = 11 * time.Minute
	// holderWait is how long an operation waits for its session to have a worker, and holderPoll how often it looks.
	holderWait, holderPoll = 90 * time.Second, 10 * time.Millisecond
)

func init() {
	for name := range request.FileOperations {
		operations["fs."+name] = func(f *Server, c call) (proto.Message, error) { return f.fileOperation(c, name) }
	}
}

// A fileOperation is judged here, and carried out by its session's holder. It has no entries in the journal, only notes.
type fileOperation struct {
	*Server
	call    call
	name    string
	request *sluicev1.FileRequest
	id      string
	// admitted is set once policy has been asked, for the session of one generation.
	admitted *innerv1.FileCall
}

func (f *Server) fileOperation(c call, name string) (proto.Message, error) {
	o := &fileOperation{Server: f, call: c, name: name, request: new(sluicev1.FileRequest), id: "fs-" + strings.ToLower(rand.Text())}
	ctx, cancel := context.WithTimeout(f.open, fileTimeout)
	defer cancel()
	answer, err := o.serve(ctx)
	refused, isRefusal := errors.AsType[*refusal.Error](err)
	if isRefusal {
		answer = &innerv1.FileAnswer{Response: sessions.FileRefusal(refused)}
	} else if err != nil {
		return nil, err
	}
	if o.admitted == nil {
		f.noteRefusal(c, refused.Rule)
	} else if err := o.audit(audit.KindFile, answer); err != nil { // Nothing is released without its record.
		return nil, err
	}
	return answer.Response, nil
}

func (o *fileOperation) serve(ctx context.Context) (*innerv1.FileAnswer, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	for giveUp, wait := time.Now().Add(holderWait), holderPoll; time.Now().Before(giveUp); wait = min(2*wait, time.Second) {
		record, err := o.session(ctx)
		if err != nil {
			return nil, err
		}
		if record.GetSession().GetOpenedAt() != nil && o.admitted == nil {
			if denied, err := o.admit(ctx, record); denied != nil || err != nil {
				return denied, err
			}
		}
		if record.GetHolder() == "" {
			if err := o.wake(ctx, giveUp); err != nil {
				return nil, err
			}
			continue
		}
		if answer, err := o.ask(ctx, record.Holder); err != nil || !answer.Gone {
			return answer, err
		}
		time.Sleep(wait) // It is being paused, or its worker has died and that is not recorded yet.
	}
	return nil, sessions.Refuse(sluicev1.Status_STATUS_ERROR, "unavailable", "session %s has no worker yet: try again", o.request.Session)
}

func (o *fileOperation) validate() error {
	c, r := o.call, o.request
	if err := c.read(r); err != nil {
		return err
	}
	if err := request.NormalizeFileRequest(o.name, r); err != nil {
		return invalid(err)
	}
	if !c.share.files.Allow() {
		refused := refusal.New(sluicev1.Status_STATUS_DENIED, "admission", "busy",
			"tenant %s may ask for %d file operations a second: try again in 1s", c.tenant, fileRate)
		refused.RetryAfter = time.Second
		return refused
	}
	if object := r.GetObject(); object != "" {
		if _, err := o.Store.Objects.Stat(c, c.tenant, object); errors.Is(err, store.ErrNotFound) {
			return invalid(fmt.Errorf("object: there is no complete object %q; an upload ends with \"last\": true", object))
		} else if err != nil {
			return err
		}
	}
	return o.Store.Space.Allow(c, c.tenant, store.ForRequest, fileBytes)
}

// session returns the session's record, which is nil if the operation is to open it.
func (o *fileOperation) session(ctx context.Context) (*innerv1.SessionRecord, error) {
	name := o.request.Session
	record, _, err := o.Store.Sessions.Get(ctx, o.call.tenant, name)
	exists := record != nil
	if exists && err == nil {
		exists, err = o.Sessions.Exists(ctx, o.call.tenant, record)
	}
	switch {
	case err != nil:
		return nil, err
	case o.request.Watch != "" && record.GetHolder() == "":
		return nil, sessions.WatchEnded("its session was paused or has ended")
	case o.admitted != nil && record.GetGeneration() != o.admitted.Entry.Turn.Generation:
		return nil, sessions.Closed(name)
	case !exists && o.name != "write" && o.name != "mkdir":
		return nil, missing(store.ErrNotFound, "session")
	case !exists:
		return nil, nil
	}
	if over := sessions.Over(record, name, record.Generation); over != nil {
		return nil, over
	}
	return record, nil
}

// bareTurn returns a turn that does nothing but need the session's sandbox.
func (o *fileOperation) bareTurn() *sluicev1.Request {
	r := o.request
	return &sluicev1.Request{Id: o.id, Session: r.Session, User: r.User, Labels: r.Labels, Timeout: durationpb.New(time.Second)}
}

// admit asks policy. It returns an answer only if the operation is denied.
func (o *fileOperation) admit(ctx context.Context, record *innerv1.SessionRecord) (*innerv1.FileAnswer, error) {
	c, r, turn := o.call, o.request, o.bareTurn()
	sessions.Inherit(turn, record)
	if r.Root && !turn.Root {
		return nil, refuse(sluicev1.Status_STATUS_DENIED, "root", "session %s has no root: its first turn must ask for that", r.Session)
	}
	entry := &sluicev1.Entry{
		Tenant: c.tenant, Turn: &sluicev1.Turn{Generation: record.Generation, OpenedAt: record.Session.OpenedAt},
		Result: &sluicev1.Result{
			Id: o.id, Caller: c.caller, User: r.User, Labels: turn.Labels, Session: r.Session, Turn: record.Session.Turns + 1,
			AcceptedAt: timestamppb.Now(),
		},
	}
	o.admitted = &innerv1.FileCall{Operation: o.name, Request: r, Entry: entry, Turn: turn}
	deny, err := o.AdmitFileOperation(ctx, o.name, entry, request.AsTurn(turn, o.name, r))
	switch {
	case err != nil:
		return nil, err
	case len(deny) > 0:
		return &innerv1.FileAnswer{Response: &sluicev1.FileResponse{Status: sluicev1.Status_STATUS_DENIED, Reasons: deny}}, nil
	case request.ChangesFiles(o.name): // Nothing is changed without its record.
		return nil, o.audit(audit.KindFileStart, nil)
	}
	return nil, nil
}

// wake has a turn open or resume the session, and returns once that has a holder. Operations that need the same share one.
func (o *fileOperation) wake(ctx context.Context, giveUp time.Time) error {
	c := o.call
	_, err, _ := o.waking.Do(fmt.Sprintf("%s %s %q %q", c.tenant, o.request.Session, c.caller, o.request.User), func() (any, error) {
		turn := draft{Request: o.bareTurn(), fresh: true}
		turn.Existing = o.admitted != nil // It must not open another, if that one has just been closed.
		turn.Id = "fs-" + strings.ToLower(rand.Text())
		if err := request.Normalize(turn.Request, func(string) ([]sandboxes.Language, error) { return nil, nil }); err != nil {
			return nil, invalid(err)
		}
		if _, err := o.accept(c, turn, new(sluicev1.Result)); err != nil {
			return nil, err
		}
		return nil, o.awaitHolder(ctx, turn.Id, giveUp)
	})
	return err
}

// awaitHolder does not wait for the turn's end, since another may be running before it.
func (o *fileOperation) awaitHolder(ctx context.Context, turn string, giveUp time.Time) error {
	for began := time.Now(); time.Now().Before(giveUp); time.Sleep(max(holderPoll, time.Since(began)/10)) {
		x, err := o.Store.Journal.Head(ctx, o.call.tenant, turn)
		if err != nil {
			return err
		}
		record, _, err := o.Store.Sessions.Get(ctx, o.call.tenant, o.request.Session)
		switch result := x.Result; {
		case err != nil:
			return err
		case x.Done() && len(result.Reasons) > 0:
			why := result.Reasons[0]
			refused := refusal.New(result.Status, why.Stage, why.Rule, "%s", why.Message)
			refused.RetryAfter = result.RetryAfter.AsDuration()
			return refused
		case x.Done() && result.Status != sluicev1.Status_STATUS_SUCCEEDED:
			return sessions.Refuse(result.Status, "not-resumed",
				"the turn that was to wake session %s is %s", result.Session, result.Status.Name())
		case x.Done() || record.GetHolder() != "":
			return nil
		case result.Status == sluicev1.Status_STATUS_HELD:
			return refuse(sluicev1.Status_STATUS_DENIED, "needs-approval",
				"the turn %s, which wakes the session, waits for an approver", turn)
		}
	}
	return nil
}

// ask passes the operation to a holder, and waits for as long as that has the session.
func (o *fileOperation) ask(ctx context.Context, holder string) (*innerv1.FileAnswer, error) {
	data, err := proto.Marshal(o.admitted)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(time.Second, func() { o.stopIfMoved(ctx, cancel, holder) }).Stop()
	answer := new(innerv1.FileAnswer)
	msg := &nats.Msg{Subject: sessions.FileSubject(holder), Reply: control.AnswerSubject(o.id), Data: data}
	err = rpc.Ask(ctx, o.Store.Conn, msg, answer)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return &innerv1.FileAnswer{Gone: true}, nil
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, invalid(fmt.Errorf("the request is too near the NATS server's max_payload of %d bytes: send large files with `upload`",
			o.Store.Conn.MaxPayload()))
	case err != nil:
		return nil, sessions.Refuse(sluicev1.Status_STATUS_INTERRUPTED, "lost",
			"the worker of session %s did not answer, and the operation may have had its effect", o.request.Session)
	}
	return answer, nil
}

// stopIfMoved calls stop a while after the session has left its holder, which answers first if it is alive.
func (o *fileOperation) stopIfMoved(ctx context.Context, stop func(), holder string) {
	for tick, moved := time.Tick(2*time.Second), false; ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		if moved {
			stop()
		}
		record, _, err := o.Store.Sessions.Get(ctx, o.call.tenant, o.request.Session)
		moved = err == nil && record.GetHolder() != holder
	}
}
