package credentials

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"
)

const (
	callTimeout = 30 * time.Second
	maxReply    = 16 << 20
)

// HTTPClient returns a client for [GitHub] that follows no redirect, since
// go-github would add the token to whatever host it names.
func HTTPClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     whole{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// whole reads and closes each reply at once, because go-github leaves the body of an error open.
type whole struct{ next http.RoundTripper }

func (w whole) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(request.Context(), callTimeout)
	defer cancel()
	reply, err := w.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, reply.Body, maxReply))
	if err != nil {
		return nil, err
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	return reply, nil
}
