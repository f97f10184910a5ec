// Package rest is the HTTP client that the providers' drivers share. It retries
// what is safe to retry, and keeps keys out of errors.
package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

const (
	attempts = 3
	// maxWait is the longest Retry-After that is waited out. Past it, another back
	// end serves the caller better.
	maxWait = 2 * time.Second
	// callTimeout bounds one attempt of [Client.Do].
	callTimeout = 2 * time.Minute
	maxReply    = 16 << 20
	maxPages    = 1000
)

// A Client calls one API. It is safe for concurrent use, and may be copied.
type Client struct {
	// Base has no final slash.
	Base string
	// Header goes with every request.
	Header http.Header
	// Secrets are removed from errors.
	Secrets []string
	// Classify, if set, says what a refusal means in this API: one of the errors
	// of package sandboxes, or any other. Nil leaves it to the status.
	Classify func(*Error) error
}

// A Request is one call.
type Request struct {
	Method string
	// Path follows [Client.Base], and is already escaped.
	Path   string
	Query  url.Values
	Header http.Header
	// JSON, if set, is encoded as the body. Otherwise Body is sent.
	JSON any
	Body []byte
	// Repeatable says that a POST does no harm if it arrives twice. Without it,
	// only a POST that was certainly not acted on is sent again.
	Repeatable bool
}

var client = &http.Client{
	// Redirects are not followed: net/http would pass on a key that is in a provider's own header.
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Transport: &http.Transport{
		Proxy:       http.ProxyFromEnvironment,
		DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		MaxIdleConnsPerHost: 32, IdleConnTimeout: 30 * time.Second,
	},
}

// Do makes a call and decodes its JSON reply into reply, unless that is nil.
func (c Client) Do(ctx context.Context, r Request, reply any) (http.Header, error) {
	response, err := c.retry(ctx, r, func(request *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		response, err := client.Do(request.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
		response.Body = io.NopCloser(bytes.NewReader(body))
		return response, err
	})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if reply != nil && json.NewDecoder(response.Body).Decode(reply) != nil {
		return nil, fmt.Errorf("%w: %s %s: the reply is not the JSON that was expected", sandboxes.ErrUnavailable, r.Method, r.Path)
	}
	return response.Header, nil
}

// Open makes a call and returns a successful reply unread, with no timeout.
func (c Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	return c.retry(ctx, r, client.Do)
}

func (c Client) retry(ctx context.Context, r Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		request, err := c.build(ctx, r)
		if err != nil {
			return nil, c.unreachable(r, err)
		}
		again := r.Repeatable || r.Method != http.MethodPost
		wait := 50*time.Millisecond<<attempt + rand.N(100*time.Millisecond)

		response, err := send(request)
		switch {
		case err == nil && response.StatusCode/100 == 2:
			return response, nil
		case err == nil:
			refusal := c.refusal(r, response)
			var limited *sandboxes.RateLimitError
			if err = refusal; errors.As(err, &limited) {
				again, wait = true, max(wait, limited.RetryAfter)
			} else {
				//nolint:errorlint // An error that only wraps this one has a more exact meaning.
				again = again && refusal.Status >= 500 && refusal.meaning == sandboxes.ErrUnavailable
				wait = max(wait, refusal.RetryAfter)
			}
		default:
			var failed *net.OpError
			again = again || errors.As(err, &failed) && failed.Op == "dial"
			err = c.unreachable(r, err)
		}
		if ctx.Err() == nil && (!again || attempt == attempts || wait > maxWait) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(wait):
		}
	}
}

func (c Client) build(ctx context.Context, r Request) (_ *http.Request, err error) {
	header := http.Header{"User-Agent": {"sluice"}}
	if r.JSON != nil {
		header.Set("Content-Type", "application/json")
		if r.Body, err = json.Marshal(r.JSON); err != nil {
			return nil, err
		}
	}
	maps.Copy(header, c.Header)
	maps.Copy(header, r.Header)
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodGet), c.Base+r.Path, bytes.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	request.Header, request.URL.RawQuery = header, r.Query.Encode()
	return request, nil
}

// Pages gathers a list. It calls page with an empty cursor, and then with each
// one that page returns, up to an empty one.
func Pages[T any](page func(cursor string) (items []T, next string, err error)) (all []T, err error) {
	seen := map[string]bool{}
	for cursor := ""; !seen[cursor] && len(seen) < maxPages; {
		seen[cursor] = true
		var items []T
		items, cursor, err = page(cursor)
		if all = append(all, items...); err != nil || cursor == "" {
			return all, err
		}
	}
	return all, fmt.Errorf("%w: its list does not end", sandboxes.ErrUnavailable)
}
