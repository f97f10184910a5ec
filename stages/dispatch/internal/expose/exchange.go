package expose

import (
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

// An exchange is one request and its answer.
type exchange struct {
	*Preview
	w     http.ResponseWriter
	r     *http.Request
	terms Terms
	dlp   *release.Client
	// judged ends when the gate's policy revision is no longer the preview's.
	judged context.Context
	// begun means that the viewer has been sent the start of an answer.
	begun bool
}

// An httpError is an answer in place of the program's. Its text holds nothing that the program chose.
type httpError struct {
	status int
	text   string
}

func (r httpError) Error() string { return r.text }

func (p *Preview) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !p.pace.Allow() {
		w.Header().Set("Retry-After", "1")
		http.Error(w, fmt.Sprintf("Sluice: a preview takes at most %d requests a second.", perSecond), http.StatusTooManyRequests)
		return
	}
	p.mu.Lock()
	terms, reign := p.terms, p.reign
	p.mu.Unlock()
	x := &exchange{Preview: p, w: w, r: r, terms: terms, dlp: terms.NewClient(), judged: reign}
	serve := x.forward
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		serve = x.socket
	}
	if err := serve(r.Context()); err != nil && !x.begun && r.Context().Err() == nil {
		why := x.explain(err)
		_ = x.record("refused", why.status, "reason", why.text) // Nothing of the program's leaves, recorded or not.
		http.Error(w, "Sluice: "+why.text+".", why.status)
	} else if err != nil {
		panic(http.ErrAbortHandler) // A cut answer must not look whole.
	}
}

// explain never quotes an error, which may quote the program.
func (x *exchange) explain(err error) httpError {
	if why, ok := errors.AsType[httpError](err); ok {
		return why
	}
	switch {
	case errors.Is(err, release.ErrBlocked):
		return withheld(release.Verdict{Found: x.dlp.Found()})
	case errors.Is(err, release.ErrUnavailable):
		return httpError{http.StatusServiceUnavailable, "the DLP stage gave no decision, so the response is withheld"}
	case errors.Is(err, sandboxes.ErrRefused):
		return httpError{http.StatusBadGateway, fmt.Sprintf("nothing in the session listens on port %d", x.Port)}
	case errors.As(err, new(*http.MaxBytesError)):
		return errLargeRequest
	case errors.Is(err, context.DeadlineExceeded):
		return httpError{http.StatusGatewayTimeout, fmt.Sprintf("the program did not finish its response in %v", answerWithin)}
	}
	return httpError{http.StatusBadGateway, "the program did not give a whole HTTP response"}
}

var errLargeRequest = httpError{http.StatusRequestEntityTooLarge, fmt.Sprintf("a request's body may be at most %d MiB", maxBody>>20)}

func withheld(verdict release.Verdict) httpError {
	return httpError{http.StatusForbidden, "the response is withheld: " + verdict.Why()}
}

// origin is what the program sees as its own.
func (x *exchange) origin() string { return "http://localhost:" + strconv.Itoa(x.Port) }

// inward returns the viewer's headers as the program gets them. It is asked for the
// whole of a plain body, since a part or a packed one would hide what it holds.
func (x *exchange) inward() http.Header {
	header := x.r.Header.Clone()
	access.DropHopByHop(header)
	for _, name := range []string{preview.ViewerHeader, "Range", "If-Range", "Expect"} {
		header.Del(name)
	}
	header.Set("Accept-Encoding", "identity")
	preview.Reorigin(header, preview.Self, x.origin(), "Origin", "Referer")
	return header
}

func (x *exchange) forward(ctx context.Context) error {
	if x.r.ContentLength > maxBody {
		return errLargeRequest
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(answerWithin, func() { cancel(context.DeadlineExceeded) })
	defer deadline.Stop()

	request := x.r.Clone(ctx)
	request.URL.Scheme = "http"
	request.URL.Host = strings.TrimPrefix(x.origin(), "http://")
	request.Host = ""
	request.RequestURI = ""
	request.Header = x.inward()
	if x.r.ContentLength != 0 {
		request.Body = http.MaxBytesReader(nil, x.r.Body, maxBody)
	}
	response, err := x.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if status := response.StatusCode; status < http.StatusOK || status == http.StatusPartialContent {
		return httpError{http.StatusBadGateway, "the program answered with a range or an upgrade that was not asked for"}
	}
	body, err := decoded(response)
	if err != nil {
		return err
	}
	defer body.Close()
	header, err := x.outward(ctx, response.Header)
	if err != nil {
		return err
	}
	if kind, _, _ := mime.ParseMediaType(header.Get("Content-Type")); kind == "text/event-stream" || kind == "application/x-ndjson" {
		deadline.Stop()
		defer context.AfterFunc(x.judged, func() { cancel(nil) })()
		return x.stream(ctx, response.StatusCode, header, body)
	}
	safe, err := x.screen(ctx, &bounded{body, maxBody})
	if err != nil {
		return err
	}
	defer safe.Close()
	if x.r.Method != http.MethodHead {
		header.Set("Content-Length", strconv.FormatInt(safe.Size(), 10))
	}
	if err := x.begin(response.StatusCode, header, "bytes", strconv.FormatInt(safe.Size(), 10)); err != nil {
		return err
	}
	_, err = io.Copy(x.w, safe.Reader())
	return err
}

// stream relays a body that has no end in sight, as a program's output is.
func (x *exchange) stream(ctx context.Context, status int, header http.Header, body io.Reader) error {
	if err := x.begin(status, header); err != nil {
		return err
	}
	out := &flusher{ResponseWriter: x.w}
	_, err := out.Write(nil)
	if err == nil {
		err = x.dlp.Relay(ctx, destination, out, body)
	}
	return errors.Join(err, x.record("ended", status, "bytes", strconv.FormatInt(out.written, 10)))
}

type flusher struct {
	http.ResponseWriter
	written int64
}

func (f *flusher) Write(data []byte) (int, error) {
	n, err := f.ResponseWriter.Write(data)
	f.written += int64(n)
	return n, errors.Join(err, http.NewResponseController(f.ResponseWriter).Flush())
}

// begin records an answer, and only then starts it.
func (x *exchange) begin(status int, header http.Header, details ...string) error {
	if err := x.record("served", status, details...); err != nil {
		return err
	}
	for name, values := range header {
		x.w.Header()[name] = values
	}
	x.begun = true
	x.w.WriteHeader(status)
	return nil
}

// record writes an audit record, with more details as pairs of name and value.
func (x *exchange) record(outcome string, status int, more ...string) error {
	details := map[string]string{"viewer": x.r.Header.Get(preview.ViewerHeader), "status": strconv.Itoa(status)}
	// The program's pages choose what is asked for.
	details["request"] = x.dlp.Text(context.WithoutCancel(x.life), x.r.Method+" "+x.r.URL.Path)
	for pair := range slices.Chunk(more, 2) {
		details[pair[0]] = pair[1]
	}
	var found []string
	for _, detection := range x.dlp.Found() {
		found = append(found, fmt.Sprintf("%s %s %d", detection.Action, detection.Class, detection.Count))
	}
	if found != nil {
		details["found"] = strings.Join(found, ", ")
	}
	if x.note(x.life, x.terms, outcome, details) != nil {
		return httpError{http.StatusServiceUnavailable, "an audit record could not be written, so the response is withheld"}
	}
	return nil
}
