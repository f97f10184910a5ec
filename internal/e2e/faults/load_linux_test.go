package faults

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// A witness is a server that each program calls first, so it counts their starts.
// It answers with a secret, which the program prints with the one it was granted.
type witness struct {
	host             string
	granted, fetched string
	mu               sync.Mutex
	calls            map[string]int
}

func newWitness(t *testing.T) *witness {
	w := &witness{granted: rand.Text(), fetched: "ghp_" + (rand.Text() + rand.Text())[:36], calls: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.calls[path.Base(r.URL.Path)]++
		fmt.Fprintln(out, w.fetched)
	}))
	t.Cleanup(server.Close)
	w.host = server.Listener.Addr().String()
	return w
}

func (w *witness) starts(id string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[id]
}

// request prints each secret in two writes, with a pause between them for a fault to fall in.
func (w *witness) request(n int) *sluice.Request {
	id := fmt.Sprint("run-", n)
	return &sluice.Request{Id: id, Language: "python", Network: []string{
		w.host,
	}, Secrets: []string{"GRANTED"}, Retry: n%5 == 0, Code: fmt.Sprintf(`import os, socket, time
proxy = socket.create_connection(("127.0.0.1", 3128))
proxy.sendall(b"GET http://%s/%s HTTP/1.1\r\nHost: %[1]s\r\nConnection: close\r\n\r\n")
for secret in proxy.makefile("rb").read().split()[-1], os.environb[b"GRANTED"]:
    os.write(1, b"%[2]s " + secret[:20])
    time.sleep(0.03)
    os.write(1, secret[20:] + b"\n")
`, w.host, id)}
}

// leaks reports whether data holds the start or the end of a secret, plain or in base64.
func (w *witness) leaks(data []byte) bool {
	for _, secret := range []string{w.granted, w.fetched} {
		for _, part := range []string{secret[:20], secret[len(secret)-20:]} {
			found := bytes.Contains(data, []byte(part))
			for shift := range 3 {
				found = found || bytes.Contains(data, base64.StdEncoding.AppendEncode(nil, []byte(part[shift:shift+18])))
			}
			if found {
				return true
			}
		}
	}
	return false
}

// An outcome is an accepted request, and the result that its client was first given.
type outcome struct {
	request *sluice.Request
	result  *sluice.Result
}

// A load is a number of clients that each send one request after another.
type load struct {
	t               *testing.T
	next, succeeded atomic.Int64
	events          atomic.Int64
	stopping        atomic.Bool
	clients         sync.WaitGroup
	mu              sync.Mutex
	// turns are the outcomes in sessions.
	outcomes, turns []outcome
}

func (s *site) client() *nats.Conn {
	return servertest.Connect(s.t, s.As("default"), "client", nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))
}

func startLoad(t *testing.T, s *site, w *witness) *load {
	l := &load{t: t}
	_, err := s.client().Subscribe(wire.EventSubject("default", "*"), func(msg *nats.Msg) {
		l.events.Add(1)
		if w.leaks(msg.Data) {
			t.Errorf("a client was sent a secret: %s", msg.Data)
		}
	})
	check(t, err)
	for range 12 {
		client := sluice.New(s.client(), "default")
		l.clients.Go(func() {
			for !l.stopping.Load() {
				request := w.request(int(l.next.Add(1)))
				if err := l.send(client, request); err != nil && t.Context().Err() == nil {
					t.Errorf("%s: %v", request.Id, err)
					l.stopping.Store(true)
				}
			}
		})
	}
	t.Cleanup(func() { l.stopping.Store(true); l.clients.Wait() })
	return l
}

func (l *load) send(client *sluice.Client, request *sluice.Request) error {
	result, err := l.await(client, request)
	if err != nil {
		return err
	}
	if result.Status == sluicev1.Status_STATUS_SUCCEEDED {
		l.succeeded.Add(1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes = append(l.outcomes, outcome{request, result})
	return nil
}

// await submits a request until it is accepted. From then on it only asks for the
// result, so that an execution that was lost cannot be made anew.
func (l *load) await(client *sluice.Client, request *sluice.Request) (*sluice.Result, error) {
	accepted, began := false, time.Now()
	for ; l.t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(l.t.Context(), 5*time.Second)
		var result *sluice.Result
		var err error
		if accepted {
			result, err = client.Wait(ctx, request.Id)
		} else {
			result, err = client.Submit(ctx, request)
		}
		cancel()
		switch status := result.GetStatus(); {
		case time.Since(began) > patience:
			return result, fmt.Errorf("no final result; the last answer was %v, %w", result, err)
		case err != nil, status == sluicev1.Status_STATUS_ERROR && result.AcceptedAt == nil:
		case result.AcceptedAt == nil && !accepted && ruleOf(result) == store.RuleFull:
		case status == sluicev1.Status_STATUS_ACCEPTED:
			accepted = true
		case result.AcceptedAt == nil:
			return result, fmt.Errorf("accepted is %v, and the answer is %v", accepted, result)
		case status.Final():
			return result, nil
		}
	}
	return nil, l.t.Context().Err()
}

func (l *load) sent() int { return int(l.next.Load()) }

// leastProgress is how many executions show that the site works.
const leastProgress = 15

// progress waits until more executions have succeeded.
func (l *load) progress() { l.succeed(max(leastProgress, min(*executions/50, 400))) }

func (l *load) succeed(count int) {
	goal := l.succeeded.Load() + int64(count)
	eventually(l.t, "the cluster to work again", func() bool { return l.succeeded.Load() >= goal || l.stopping.Load() })
}

func (l *load) finish() []outcome {
	l.stopping.Store(true)
	l.clients.Wait()
	if l.events.Load() == 0 {
		l.t.Error("no live event came, so none was checked")
	}
	return l.outcomes
}
