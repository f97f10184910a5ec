package httpauth

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"
)

// signIn tries a password from a client, and returns how long that took.
func signIn(a *Authenticator, client, name, password string) (time.Duration, error) {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = client
	began := time.Now()
	attempt, err := a.Admit(r, name)
	if err == nil {
		_, err = attempt.Open(password)
	}
	return time.Since(began), err
}

func knowsRight(checked *atomic.Int32) *Authenticator {
	return &Authenticator{Connect: func(_, password string, _ ...nats.Option) (*nats.Conn, error) {
		checked.Add(1)
		if password != "right" {
			return nil, nats.ErrAuthorization
		}
		return new(nats.Conn), nil
	}}
}

func TestWrongPasswordsLockNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := knowsRight(new(atomic.Int32))
		began := time.Now()
		for range 40 {
			if _, err := signIn(a, "127.0.0.1:1", "ada", "wrong"); connect.CodeOf(err) != connect.CodeUnauthenticated {
				t.Fatal(err)
			}
		}
		if took := time.Since(began); took != 30*guessInterval {
			t.Errorf("40 guesses took %v", took)
		}
		for _, c := range []struct {
			client, name string
			delay        time.Duration
		}{
			{"127.0.0.2:1", "ada", 0}, {"127.0.0.1:2", "bob", 0}, {"127.0.0.1:2", "ada", guessInterval}, {"127.0.0.1:2", "ada", 0},
		} {
			if took, err := signIn(a, c.client, c.name, "right"); err != nil || took != c.delay {
				t.Errorf("%s from %s: after %v, %v", c.name, c.client, took, err)
			}
		}
	})
}

func TestParallelGuessesAreNoFaster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var checked atomic.Int32
		a := knowsRight(&checked)
		var guesses sync.WaitGroup
		for range 1000 {
			guesses.Go(func() { _, _ = signIn(a, "[::1]:1", "ada", "wrong") })
		}
		synctest.Wait()
		// Admit refuses too, or a cached connection would tell a right guess from a wrong one.
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = "[::2]:1"
		if _, err := a.Admit(r, "ada"); connect.CodeOf(err) != connect.CodeResourceExhausted {
			t.Errorf("another address of the same network: %v", err)
		}
		guesses.Wait()
		if want := freeGuesses + int32(maxDelay/guessInterval); checked.Load() != want {
			t.Errorf("%d guesses were checked, want %d", checked.Load(), want)
		}
	})
}

func TestOnlyATrustedProxyNamesTheClient(t *testing.T) {
	a := &Authenticator{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.1.0/24")}}
	for _, c := range [][3]string{
		{"127.0.0.5:1", "127.0.0.9", "127.0.0.5"},
		{"127.0.1.1:1", "127.0.0.8, 127.0.0.9", "127.0.0.9"},
		{"[::ffff:127.0.1.1]:1", "127.0.0.8,127.0.1.2", "127.0.0.8"},
		{"127.0.1.1:1", "unknown", "127.0.1.1"},
		{"127.0.1.1:1", "", "127.0.1.1"},
	} {
		r := &http.Request{RemoteAddr: c[0], Header: http.Header{"X-Forwarded-For": {c[1]}}}
		if got := a.clientOf(r).String(); got != c[2] {
			t.Errorf("from %s for %q: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}
