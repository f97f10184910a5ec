// Package httpapi serves the contract over HTTP, by Connect and in a plain form for curl. It is a client of the
// pipeline: each call goes to NATS under the caller's own login, so it can do nothing that the caller could not.
//
// It has no generated Connect handlers. A body goes to NATS as it came, so a mistake gets the same words
// and audit record either way, and a new method needs only its line in service.proto. A generated client
// must use binary protobuf, since the JSON is not protojson.
package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxCall bounds any call. An execution that outlasts it goes on, and can be followed.
const maxCall = 24 * time.Hour

// An API answers HTTP callers.
type API struct {
	logins
	auth     *httpauth.Authenticator
	tenantOf func(name string) string
}

// New returns an API. tenantOf gives the tenant of a login that names none, or "".
func New(auth *httpauth.Authenticator, tenantOf func(name string) string) *API {
	return &API{logins: logins{open: map[[sha256.Size]byte]*login{}}, auth: auth, tenantOf: tenantOf}
}

// Mount adds the API's routes.
func (a *API) Mount(routes *http.ServeMux) {
	for path, handler := range connectHandlers() {
		routes.Handle(path, a.Serve(weigh(handler)))
	}
	routes.Handle("/v1/", a.Serve(http.HandlerFunc(noRoute)))
	routes.Handle("POST /v1/{operation}", a.Serve(weigh(plain(call))))
	routes.Handle("POST /v1/objects", a.Serve(plain(upload)))
	routes.Handle("PUT /v1/objects", a.Serve(plain(upload)))
	routes.Handle("GET /v1/objects/{object}", a.Serve(plain(download)))
	routes.Handle("GET /v1/objects", a.Serve(plain(listObjects)))
	routes.Handle("DELETE /v1/objects/{object}", a.Serve(plain(deleteObject)))
}

func noRoute(w http.ResponseWriter, r *http.Request) {
	httpauth.Fail(w, r, httpauth.Errorf(connect.CodeNotFound,
		"there is no such route: POST JSON to /v1/run or another operation, PUT a file to /v1/objects, or GET /v1/objects/NAME"))
}

type loginKey struct{}

func loginOf(ctx context.Context) *login { return ctx.Value(loginKey{}).(*login) }

// CallerOf returns the caller of a context from [API.Enter] or [API.Serve].
func CallerOf(ctx context.Context) *Caller { return &loginOf(ctx).Caller }

// Enter logs in with an API key or, if that is empty, with the request's name and password or none. The context is the
// request's, with its [Caller], and also ends when the key is revoked or expires. If there is no error, call leave once
// the request is answered. An error is a [connect.Error] that the caller may see.
func (a *API) Enter(r *http.Request, key string) (_ context.Context, leave func(), err error) {
	var l *login
	var release func()
	if key != "" {
		l, release, err = a.enterWithToken(r, key)
	} else {
		l, release, err = a.enter(r)
	}
	if err == nil && !l.room.TryAcquire(callWeight) {
		err = connect.NewError(connect.CodeResourceExhausted, errBusy)
	}
	if err != nil {
		if release != nil {
			release()
		}
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithValue(r.Context(), loginKey{}, l), maxCall)
	stop := context.AfterFunc(l.Connected, cancel)
	return ctx, func() {
		stop()
		cancel()
		l.room.Release(callWeight)
		release()
	}, nil
}

// Serve logs the caller in before any of the body is read, and keeps other sites' pages out.
func (a *API) Serve(next http.Handler) http.Handler {
	return httpauth.Protect(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, leave, err := a.Enter(r, httpauth.TokenOf(r))
		if err != nil {
			// A browser gets no challenge, or it would prompt for the password on behalf of whichever page made
			// the request.
			if connect.CodeOf(err) == connect.CodeUnauthenticated && r.Header.Get("Origin") == "" {
				w.Header().Set("WWW-Authenticate", `Basic realm="Sluice", charset="UTF-8"`)
			}
			httpauth.Fail(w, r, err)
			return
		}
		defer leave()
		next.ServeHTTP(w, r.WithContext(ctx))
	}))
}

// explain is the function of that name for a call that may have lost its login.
func (l *login) explain(err error) error {
	if err != nil && l.Conn.IsClosed() {
		return errLoginEnded
	}
	return explain(err)
}

// weigh counts a body that is read into memory against the login's allowance.
func weigh(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := &weighedBody{ReadCloser: r.Body, room: loginOf(r.Context()).room}
		defer func() { body.room.Release(body.read) }()
		r.Body = body
		next.ServeHTTP(w, r)
	})
}

// explain gives an error its code, and words that say what to do.
func explain(err error) error {
	if refusal, ok := errors.AsType[*sluice.Refusal](err); ok {
		code, known := map[sluicev1.Status]connect.Code{
			sluicev1.Status_STATUS_NOT_FOUND: connect.CodeNotFound,
			sluicev1.Status_STATUS_INVALID:   connect.CodeInvalidArgument,
			sluicev1.Status_STATUS_DENIED:    connect.CodeResourceExhausted,
		}[refusal.Status]
		if known {
			return connect.NewError(code, refusal)
		}
	}
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrMaxPayload):
		return httpauth.Errorf(connect.CodeInvalidArgument,
			"the request is larger than the NATS server's max_payload: send large files to /v1/objects")
	case errors.Is(err, context.Canceled):
		return connect.NewError(connect.CodeCanceled, err)
	case errors.Is(err, context.DeadlineExceeded):
		return httpauth.Errorf(connect.CodeDeadlineExceeded,
			"the call took too long. An execution goes on all the same: ask for it by its id")
	}
	return httpauth.Errorf(connect.CodeUnavailable, "Sluice is not answering: send the same request again, with the same id (%w)", err)
}

// Weigh counts a body that is read into memory against the allowance of the login from [API.Enter], and bounds its size.
func Weigh(next http.Handler) http.Handler { return weigh(next) }
