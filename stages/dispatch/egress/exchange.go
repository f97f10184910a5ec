package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/internal/scan/known"
	masking "github.com/sluice-run/sluice/internal/scan/mask"
)

// An exchange is a call that arrived as an HTTP request.
type exchange struct {
	*call
	w http.ResponseWriter
	r *http.Request
	// answered is set once a status has been sent, and hijacked once the
	// connection has stopped being HTTP.
	answered, hijacked bool
	// settled says that no record of the exchange is to be waited for.
	settled func()
}

// describe fills in the call from the bare request, for the record of one that
// is refused early.
func (x *exchange) describe() {
	x.Call.Method, x.Call.Host, x.Call.Path = x.r.Method, x.r.Host, x.r.URL.EscapedPath()
	x.written = x.r.Host
	if x.r.Method == http.MethodConnect {
		x.Call.Kind = access.KindTunnel
	}
	if e, err := target.ParseEndpoint(x.r.Host, 80); err == nil {
		x.aim(e)
	}
}

func (c *call) aim(e target.Endpoint) { c.Call.Host, c.Call.Port = e.Host, e.Port }

// fail tells the program why. Git shows a plain-text body, and npm a header.
func (x *exchange) fail(err error) {
	if x.hijacked {
		return
	}
	if x.answered {
		// Ending the reply in good order would pass a part off as the whole.
		panic(http.ErrAbortHandler)
	}
	r, status := asRefusal(err), http.StatusForbidden
	switch r.Rule {
	case RuleUpstream:
		status = http.StatusBadGateway
	case RuleProtocol:
		status = http.StatusBadRequest
	}
	message := "sluice: " + x.respell(r.Message)
	x.w.Header().Set("Sluice-Rule", r.Rule)
	x.w.Header().Set("Npm-Notice", message)
	if strings.HasPrefix(x.r.Header.Get("Accept"), lfsMediaType) {
		_ = x.replyLFS(status, map[string]string{"message": message})
		return
	}
	http.Error(x.w, message, status)
}

// reply sends an answer of the gateway's own.
func (x *exchange) reply(status int, contentType string, body []byte) error {
	x.w.Header().Set("Content-Type", contentType)
	x.w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	x.w.WriteHeader(status)
	x.answered = true
	_, err := x.w.Write(body)
	return err
}

// hijack accepts a CONNECT. The reader holds whatever the client has sent since.
func (x *exchange) hijack() (net.Conn, *bufio.Reader, error) {
	conn, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	x.hijacked = true
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	_, err = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	return conn, bufio.NewReader(io.MultiReader(bytes.NewReader(early), conn)), err
}

// readBody returns the request's body, which takes from the session's memory
// allowance until release is called. With unzip, a gzip coding is undone.
func (x *exchange) readBody(unzip bool) (body []byte, release func(), err error) {
	s, size := x.session, x.r.ContentLength
	if size == 0 {
		return nil, func() {}, nil
	}
	limit := s.gateway.maxBody
	tooLarge := refuse(RuleLimit,
		"a request's body is scanned before it is sent, and may have at most %d MiB (egress.max_body_mb)", limit>>20)
	if size > limit {
		return nil, nil, tooLarge
	}
	var r io.Reader = meter{s, x.r.Body, &x.BytesOut}
	switch coding := contentCoding(x.r.Header); {
	case coding == "gzip" && unzip:
		if r, err = gzip.NewReader(r); err != nil {
			return nil, nil, refuse(RuleProtocol, "the request's body is not valid gzip")
		}
		size = -1
	case coding != "" && coding != "gzip":
		return nil, nil, refuse(RuleDLP, "a body with Content-Encoding %q cannot be scanned; send it plain or with gzip", coding)
	}
	if size < 0 {
		size = limit
	}
	if err := s.bodies.Acquire(x.r.Context(), size); err != nil {
		return nil, nil, err
	}
	body, err = io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(body)) > limit {
		err = tooLarge
	}
	if err != nil {
		s.bodies.Release(size)
		return nil, nil, err
	}
	// A body of unknown length keeps only what it turned out to need.
	s.bodies.Release(size - int64(len(body)))
	return body, func() { s.bodies.Release(int64(len(body))) }, nil
}

// contentCoding returns every coding of a body, or "" if it has none.
func contentCoding(h http.Header) string {
	if coding := strings.ToLower(strings.Join(h.Values("Content-Encoding"), ",")); coding != "identity" {
		return coding
	}
	return ""
}

// relay passes a host's reply to the program as it arrives. With mask, the
// session's secrets are taken out of it.
func (x *exchange) relay(resp *http.Response, mask bool) error {
	x.Status = resp.StatusCode
	access.DropHopByHop(resp.Header)
	var out io.WriteCloser = flusher{x.w}
	if mask {
		if contentCoding(resp.Header) != "" {
			return refuse(RuleUpstream,
				"the host used a content coding that was not asked for, so its reply cannot be checked for credentials")
		}
		resp.Header = x.session.values.maskHeader(resp.Header)
		if x.r.Method != http.MethodHead {
			resp.Header.Del("Content-Length")
		}
		out = x.session.values.masker().NewWriterWith(out, known.Options{YAML: yamlOf(resp.Header)})
	}
	x.w.Header()["Content-Type"] = nil // or the server would guess one
	maps.Copy(x.w.Header(), resp.Header)
	x.w.WriteHeader(resp.StatusCode)
	x.answered = true
	if resp.ContentLength < 0 {
		_ = http.NewResponseController(x.w).Flush() // a stream may be slow to begin
	}
	if err := pump(out, meter{x.session, resp.Body, &x.BytesIn}); err != nil {
		return err
	}
	return out.Close()
}

// yamlOf says whether a reply may be YAML, in which a marker needs quotes. Other text must not gain any.
func yamlOf(h http.Header) masking.YAML {
	if strings.Contains(strings.ToLower(h.Get("Content-Type")), "yaml") {
		return masking.YAMLAnywhere
	}
	return masking.NoYAML
}

var pumpBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func pump(w io.Writer, r io.Reader) error {
	buffer := pumpBuffers.Get().(*[128 << 10]byte)
	defer pumpBuffers.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, r, buffer[:])
	return err
}

// flusher sends each write on at once, so that streamed replies stay live.
type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}

func (flusher) Close() error { return nil }
