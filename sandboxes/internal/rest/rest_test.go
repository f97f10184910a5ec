package rest

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

func TestRetries(t *testing.T) {
	post := Request{Method: http.MethodPost}
	for name, test := range map[string]struct {
		request       Request
		status        int // of the first reply; zero hangs up
		header, value string
		calls         int32
		retryAfter    time.Duration
	}{
		"a read after 502":                {request: Request{Method: http.MethodGet}, status: 502, calls: 2},
		"a create after 502":              {request: post, status: 502, calls: 1},
		"a create with no reply":          {request: post, calls: 1},
		"a repeatable call with no reply": {request: Request{Method: http.MethodPost, Repeatable: true}, calls: 2},
		"a bad request":                   {request: Request{Method: http.MethodGet}, status: 400, calls: 1},
		"a redirect":                      {request: post, status: 307, header: "Location", value: "/elsewhere", calls: 1},
		"a short wait":                    {request: post, status: 429, header: "Retry-After", value: "0.01", calls: 2},
		"a long wait": {
			request: post, status: 429, header: "Retry-After-Create", value: "30", calls: 1, retryAfter: 30 * time.Second,
		},
		"an absurd wait": {
			request: post, status: 429, header: "Retry-After", value: "1e300", calls: 1, retryAfter: time.Hour,
		},
		"a wait until a date": {
			request: post, status: 429, header: "Retry-After", value: "Fri, 01 Jan 2100 00:00:00 GMT", calls: 1, retryAfter: time.Hour,
		},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if calls.Add(1) > 1 {
					return
				} else if test.status == 0 {
					panic(http.ErrAbortHandler)
				}
				w.Header().Set(test.header, test.value)
				w.WriteHeader(test.status)
			}))
			defer server.Close()
			_, err := Client{Base: server.URL}.Do(t.Context(), test.request, nil)
			if calls.Load() != test.calls || errors.Is(err, sandboxes.ErrUnavailable) != (test.calls == 1) {
				t.Errorf("got %v after %d calls, want %d", err, calls.Load(), test.calls)
			}
			limited, ok := errors.AsType[*sandboxes.RateLimitError](err)
			if ok != (test.retryAfter > 0) || ok && limited.RetryAfter != test.retryAfter {
				t.Errorf("got %v, want a wait of %v", err, test.retryAfter)
			}
		})
	}
}

func TestErrorsExplainAndHoldNoKey(t *testing.T) {
	for _, body := range []string{`{"message": "no to %s"}`, `{"error": "no to %s"}`, `{"error": {"code": "x", "message": "no to %s"}}`} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, body, r.Header.Get("Key"))
		}))
		_, err := Client{
			Base: server.URL, Header: http.Header{"Key": {"hunter2"}}, Secrets: []string{"hunter2"},
		}.Do(t.Context(), Request{}, nil)
		if server.Close(); Status(err) != http.StatusForbidden || !strings.HasSuffix(err.Error(), `"no to [REDACTED:key]"`) {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestPagesThatGoInACircle(t *testing.T) {
	got, err := Pages(func(cursor string) ([]string, string, error) { return []string{cursor}, "again", nil })
	if len(got) != 2 || !errors.Is(err, sandboxes.ErrUnavailable) {
		t.Errorf("got %q, %v", got, err)
	}
}
