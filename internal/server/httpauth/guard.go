// Package httpauth is what the HTTP API and the console have in common: it keeps other sites' pages out, bounds
// slow peers, and has NATS check each login.
package httpauth

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"connectrpc.com/connect"
)

// stallTimeout is how long a peer may send nothing of a body, or take nothing of a reply.
const stallTimeout = 30 * time.Second

// Errorf returns an error that a caller may see.
func Errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

var errorWriter = connect.NewErrorWriter()

// Fail answers with an error in the caller's protocol. For plain HTTP that is a
// status, and JSON with a code and a message.
func Fail(w http.ResponseWriter, r *http.Request, err error) {
	_ = errorWriter.Write(w, r, err) // The caller has gone.
}

// Protect refuses a request that a page of another origin made, and ends one whose peer stalls.
func Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		defer func() { _ = control.SetWriteDeadline(time.Now().Add(stallTimeout)) }()
		if r.ContentLength != 0 {
			// net/http drains the body of a refused request, which needs a deadline too.
			_ = control.SetReadDeadline(time.Now().Add(stallTimeout))
			r = r.WithContext(r.Context())
			r.Body = &pacedBody{ReadCloser: r.Body, control: control}
		}
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
		if crossOrigin(r) {
			Fail(w, r, Errorf(connect.CodePermissionDenied, "a web page of another origin may not call Sluice"))
			return
		}
		next.ServeHTTP(pacedWriter{w, control}, r)
	})
}

// crossOrigin is stricter than [http.CrossOriginProtection], which lets every GET through.
func crossOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return r.Header.Get("Origin") != "" && (err != nil || origin.Host != r.Host)
}

type pacedBody struct {
	io.ReadCloser
	control *http.ResponseController
	err     error
}

func (b *pacedBody) Read(p []byte) (n int, _ error) {
	if b.err == nil {
		_ = b.control.SetReadDeadline(time.Now().Add(stallTimeout))
		if n, b.err = b.ReadCloser.Read(p); b.err == nil || errors.Is(b.err, io.EOF) {
			_ = b.control.SetReadDeadline(time.Time{}) // The time that the handler takes does not count against the peer.
		}
	}
	return n, b.err
}

type pacedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w pacedWriter) pace() (done func()) {
	_ = w.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return func() { _ = w.control.SetWriteDeadline(time.Time{}) }
}

func (w pacedWriter) Write(p []byte) (int, error) {
	defer w.pace()()
	return w.ResponseWriter.Write(p)
}

func (w pacedWriter) Flush() {
	defer w.pace()()
	_ = w.control.Flush() // The next write fails too.
}
