package httpapi

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

const (
	// maxWait is a little more than the longest that `get` waits.
	maxWait = 65 * time.Minute
	// callWait bounds the other operations, whose replica may have died.
	callWait = 5 * time.Minute
	// keepAlive is below the idle limit of common proxies.
	keepAlive = 15 * time.Second
)

// A message is a body that is passed on as it came, so that its faults get the
// same words, and the same audit record, as on NATS.
type message struct {
	format wire.Format
	data   []byte
}

// relay sends a message to one of the tenant's subjects, and returns the reply.
func (l *login) relay(ctx context.Context, operation string, m message) ([]byte, error) {
	patience := callWait
	if operation == "get" {
		patience = maxWait
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := l.Conn.RequestMsgWithContext(ctx, &nats.Msg{
		Subject: wire.Subject(l.Tenant, operation), Data: m.data, Header: nats.Header{"Content-Type": {string(m.format)}},
	})
	if err != nil {
		return nil, l.explain(err)
	}
	return reply.Data, nil
}

// call answers an operation that has one reply.
func (l *login) call(ctx context.Context, operation string, m message) ([]byte, error) {
	request := new(sluicev1.Request)
	if operation != "run" || m.format.Unmarshal(m.data, request) != nil {
		return l.relay(ctx, operation, m)
	}
	// The client asks again if the replica that it reached dies during the run.
	result, err := l.Client.Run(ctx, request)
	if err != nil {
		return nil, l.explain(err)
	}
	return m.format.Marshal(result)
}

// streams are the operations that HTTP has in place of a subscription.
var streams = map[string]func(*login, context.Context, message, func(*sluicev1.Event) error) (*sluicev1.Result, error){
	"stream": func(l *login, ctx context.Context, m message, each func(*sluicev1.Event) error) (*sluicev1.Result, error) {
		request := new(sluicev1.Request)
		if m.format.Unmarshal(m.data, request) != nil {
			return l.refusal(ctx, "run", m)
		}
		return l.Client.Stream(ctx, request, each)
	},
	"follow": func(l *login, ctx context.Context, m message, each func(*sluicev1.Event) error) (*sluicev1.Result, error) {
		request := new(sluicev1.FollowRequest)
		if m.format.Unmarshal(m.data, request) != nil {
			return l.refusal(ctx, "get", m)
		}
		return l.Client.Follow(ctx, request.Id, each)
	},
}

// refusal sends an invalid message on, so that the pipeline says what is wrong with it.
func (l *login) refusal(ctx context.Context, operation string, m message) (*sluicev1.Result, error) {
	reply, err := l.relay(ctx, operation, m)
	if err != nil {
		return nil, err
	}
	result := new(sluicev1.Result)
	return result, m.format.UnmarshalReply(reply, result)
}

// stream sends an execution's events and then its result, one update at a time.
func (l *login) stream(ctx context.Context, operation string, m message, send func(*sluicev1.Update) error) error {
	var sending sync.Mutex
	inTurn := func(update *sluicev1.Update) error {
		sending.Lock()
		defer sending.Unlock()
		return send(update)
	}
	ctx, stop := context.WithCancel(ctx)
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for tick := time.Tick(keepAlive); ; {
			select {
			case <-tick:
				_ = inTurn(new(sluicev1.Update)) // If the caller has gone, the context ends too.
			case <-ctx.Done():
				return
			}
		}
	})
	result, err := streams[operation](l, ctx, m, func(event *sluicev1.Event) error {
		return inTurn(&sluicev1.Update{Update: &sluicev1.Update_Event{Event: event}})
	})
	stop()
	pinging.Wait()
	if err != nil {
		return l.explain(err)
	}
	return send(&sluicev1.Update{Update: &sluicev1.Update_Result{Result: result}})
}
