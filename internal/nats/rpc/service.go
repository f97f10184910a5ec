package rpc

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// backlog is how many messages may wait for their goroutine to be started.
const backlog = 1 << 16

// A Service answers each message in a goroutine of its own. A panic ends only that goroutine.
type Service struct {
	conn          *nats.Conn
	subscriptions []*nats.Subscription
	// messages ends with nil.
	messages chan *nats.Msg
	ended    sync.Once
	busy     sync.WaitGroup
}

// Serve subscribes to a subject in a queue group, and returns once the NATS server has the subscription.
func Serve(conn *nats.Conn, subject, group string, answer func(*nats.Msg)) (*Service, error) {
	return ServeInOrder(conn, subject, group, nil, func(msg *nats.Msg) func() {
		return func() { answer(msg) }
	})
}

// ServeInOrder is [Serve] in two steps. It calls begin with one message after another, as they arrive, and then
// answer, unless that is nil, in a goroutine. begin also gets every message to the overheard subjects, even those
// that another member of the group will answer. Such a copy has no [nats.Subscription.Queue], and comes first.
func ServeInOrder(conn *nats.Conn, subject, group string, overheard []string, begin func(*nats.Msg) (answer func())) (*Service, error) {
	// Subscriptions keep their order among each other only on one channel.
	s := &Service{conn: conn, messages: make(chan *nats.Msg, backlog)}
	own, err := conn.ChanQueueSubscribe(subject, group, s.messages)
	if err != nil {
		return nil, err
	}
	s.subscriptions = append(s.subscriptions, own)
	for _, subject := range overheard {
		copies, err := conn.ChanSubscribe(subject, s.messages)
		if err != nil {
			return nil, err
		}
		s.subscriptions = append(s.subscriptions, copies)
	}
	s.busy.Go(func() {
		for msg := <-s.messages; msg != nil; msg = <-s.messages {
			s.start(begin, msg)
		}
	})
	return s, conn.Flush()
}

func (s *Service) start(begin func(*nats.Msg) func(), msg *nats.Msg) {
	defer Recover(new(error))
	if answer := begin(msg); answer != nil {
		s.busy.Go(func() {
			defer Recover(new(error))
			answer()
		})
	}
}

// Stop takes no new messages.
func (s *Service) Stop() {
	for _, subscription := range s.subscriptions {
		_ = subscription.Drain() // It fails only if the connection or the subscription is closed.
	}
}

// Wait stops, and returns when every message taken has been answered.
func (s *Service) Wait() {
	s.ended.Do(func() {
		s.Stop()
		_ = s.conn.FlushTimeout(time.Second) // If the server cannot be reached, no more messages come either.
		s.messages <- nil
	})
	s.busy.Wait()
}

// ErrPanic takes the place of a handler's panic.
var ErrPanic = errors.New("this call met a fault in Sluice, and the server's log has the details")

// Recover logs a panic and sets err to [ErrPanic]. It must be deferred.
func Recover(err *error) {
	if cause := recover(); cause != nil { // Its value could quote a request, so only its type is logged.
		slog.Error("a handler panicked", "type", fmt.Sprintf("%T", cause), "stack", string(debug.Stack()))
		*err = ErrPanic
	}
}
