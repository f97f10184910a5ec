package intake

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/execution/control"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// startWait is how long a call waits for its program to start.
	startWait = 20 * time.Second
	// workerWait is how long it then waits for the worker's answer.
	workerWait = control.Patience + 5*time.Second
)

func (f *Server) input(c call) (proto.Message, error) {
	r := new(sluicev1.InputRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckInput(r))); err != nil {
		return nil, err
	}
	return f.pass(c, r.Id, control.Input, r)
}

func (f *Server) signal(c call) (proto.Message, error) {
	r := new(sluicev1.SignalRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("id", r.Id))); err != nil {
		return nil, err
	}
	if _, _, err := request.Signal(r.Signal); err != nil {
		return nil, invalid(err)
	}
	return f.pass(c, r.Id, control.Signal, r)
}

func (f *Server) resize(c call) (proto.Message, error) {
	r := new(sluicev1.ResizeRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("id", r.Id)), invalid(request.CheckWindow("", r.Rows, r.Cols))); err != nil {
		return nil, err
	}
	return f.pass(c, r.Id, control.Resize, r)
}

// pass sends a call to the worker that runs an execution's program, and waits for that to start if it has not.
func (f *Server) pass(c call, id, operation string, r proto.Message) (proto.Message, error) {
	data, err := proto.Marshal(r)
	if err != nil {
		return nil, err
	}
	msg := &nats.Msg{Subject: control.Subject(c.tenant, id, operation), Data: data, Header: nats.Header{control.CallerHeader: {c.caller}}}
	for began := time.Now(); ; {
		reply := new(sluicev1.ControlResponse)
		missed := f.askWorker(msg, reply)
		if missed == nil {
			return reply, nil
		}
		x, err := f.Store.Journal.Head(c, c.tenant, id)
		switch {
		case err != nil:
			return nil, missing(err, "execution")
		case x.Done():
			return nil, control.Ended()
		case !errors.Is(missed, nats.ErrNoResponders):
			return nil, control.Refuse(sluicev1.Status_STATUS_ERROR, "no-answer",
				"the execution's worker did not answer, so this may or may not have reached the program")
		case x.Step == pipeline.StepHeld:
			return nil, control.Refuse(sluicev1.Status_STATUS_ERROR, "held",
				"the execution is waiting for approval, and nothing was sent: send this again once it has started")
		case time.Since(began) > startWait:
			return nil, control.Refuse(sluicev1.Status_STATUS_ERROR, "not-running",
				"the program has not been running for the last %s, and nothing was sent: send this again", startWait)
		}
		select {
		case <-time.After(min(max(time.Since(began)/8, 5*time.Millisecond), 500*time.Millisecond)):
		case <-f.open.Done():
			return nil, control.Refuse(sluicev1.Status_STATUS_ERROR, "unavailable", "the server is stopping, and nothing was sent")
		}
	}
}

func (f *Server) askWorker(msg *nats.Msg, reply proto.Message) error {
	ctx, cancel := context.WithTimeout(f.open, workerWait)
	defer cancel()
	msg.Reply = control.AnswerSubject(rand.Text())
	return rpc.Ask(ctx, f.Store.Conn, msg, reply)
}

func (f *Server) listProcesses(c call) (proto.Message, error) {
	r, list := new(sluicev1.ProcessesRequest), new(sluicev1.ProcessesResponse)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("session", r.Session))); err != nil {
		return nil, err
	}
	record, _, err := f.Store.Sessions.Get(c, c.tenant, r.Session)
	switch {
	case err != nil:
		return nil, err
	case record == nil:
		return nil, missing(store.ErrNotFound, "session")
	case record.Holder == "": // Nothing runs in a session that has no sandbox.
		return list, nil
	}
	if f.askWorker(&nats.Msg{Subject: control.ListSubject(record.Holder), Data: []byte(record.Generation)}, list) != nil {
		return nil, control.Refuse(sluicev1.Status_STATUS_ERROR, "no-answer", "the worker of session %s did not answer: ask again", r.Session)
	}
	return list, nil
}
