// Package caller says who sent a message, and serves subjects to those callers.
// It imports NATS and nothing of Sluice.
package caller

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// Anonymous is the name of a caller that did not log in.
const Anonymous = "anonymous"

// Of returns the authenticated name of a message's sender. The NATS server adds
// it when a message crosses into Sluice's account, in place of any that the
// sender wrote. A login "ada+approver" is the person "ada".
func Of(msg *nats.Msg) (string, error) {
	values := msg.Header.Values("Nats-Request-Info")
	if len(values) == 0 {
		return Anonymous, nil
	}
	var info struct {
		User    string `json:"user"`
		NameTag string `json:"name_tag"`
	}
	if len(values) > 1 || json.Unmarshal([]byte(values[0]), &info) != nil {
		return "", errors.New("the Nats-Request-Info header is the server's to set")
	}
	name, _, _ := strings.Cut(cmp.Or(info.NameTag, info.User, Anonymous), "+")
	return name, nil
}

// A Service answers each message in a goroutine of its own.
type Service struct {
	sub     *nats.Subscription
	mu      sync.Mutex
	stopped bool
	busy    sync.WaitGroup
}

// Serve shares a subject between the replicas in a group, and returns once the server knows.
func Serve(conn *nats.Conn, subject, group string, answer func(*nats.Msg)) (*Service, error) {
	s := new(Service)
	var err error
	s.sub, err = conn.QueueSubscribe(subject, group, func(msg *nats.Msg) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.stopped {
			s.busy.Go(func() { answer(msg) })
		}
	})
	if err != nil {
		return nil, err
	}
	return s, conn.Flush()
}

// Stop takes no new messages.
func (s *Service) Stop() { _ = s.sub.Drain() }

// Wait stops, and returns when every message taken has been answered.
func (s *Service) Wait() {
	s.Stop()
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.busy.Wait()
}
