package httpapi

import (
	"context"
	"net/http"
)

// ServeMessages is [API.Serve] for a handler that reads each body into memory.
func (a *API) ServeMessages(next http.Handler) http.Handler { return a.Serve(weigh(next)) }

// Holder returns a function that keeps a caller's connection open beyond its requests, until release is called. The
// context is one from [API.Enter]. Call the function only during one of that caller's requests.
func (a *API) Holder(ctx context.Context) (hold func() (release func())) {
	l := loginOf(ctx)
	return func() func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		l.users++
		return func() { a.release(l.ID, l) }
	}
}
