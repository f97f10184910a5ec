package preview

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// stallTimeout is how long a viewer may take over one write, and over sending a request's body.
	stallTimeout = 2 * time.Minute
	// maxRequests bounds one preview's open requests in one front. Those beyond its number of connections wait
	// their turn.
	maxRequests = 512
)

// A Front is the reverse proxy that serves every preview to browsers.
type Front struct {
	base      Base
	transport *http.Transport
	conn      *nats.Conn
	life      context.Context
	stop      context.CancelFunc

	mu       sync.Mutex
	inFlight map[string]int
}

// NewFront returns a front for the domain of a base. Close it after use.
func NewFront(conn *nats.Conn, base Base) *Front {
	f := &Front{conn: conn, base: base, inFlight: map[string]int{}}
	f.life, f.stop = context.WithCancel(context.Background())
	f.transport = &http.Transport{
		DisableCompression:  true,
		MaxConnsPerHost:     maxTunnels - 8,
		MaxIdleConnsPerHost: 6,
		IdleConnTimeout:     20 * time.Second,
		WriteBufferSize:     32 << 10,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			id, _, _ := strings.Cut(address, ":")
			return dial(f.life, conn, id)
		},
	}
	return f
}

// Offer tells the workers that ask where browsers reach this front.
func (f *Front) Offer(base Base) error {
	sub, err := f.conn.QueueSubscribe(BaseSubject, "front", func(msg *nats.Msg) { _ = msg.Respond([]byte(base)) })
	if err != nil {
		return err
	}
	context.AfterFunc(f.life, func() { _ = sub.Unsubscribe() })
	return f.conn.Flush()
}

// Close ends every connection to a worker.
func (f *Front) Close() { f.stop() }

// ServeHTTP answers a request to a host that the base claims.
func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if !f.Forward(w, r, strings.TrimSuffix(host, f.base.suffix())) {
		refuse(w, r, errGone)
	}
}

// Forward answers a request from the preview of a token. If there is none, it writes nothing and reports false.
func (f *Front) Forward(w http.ResponseWriter, r *http.Request, token string) (found bool) {
	if !tokenForm.MatchString(token) {
		return false
	}
	if !f.enter(token) {
		refuse(w, r, errBusy)
		return true
	}
	defer f.leave(token)
	scheme, _, _ := strings.Cut(string(f.base), ":")
	if r.TLS != nil {
		scheme = "https"
	}
	origin := scheme + "://" + strings.ToLower(r.Host)
	control := http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // The connection may serve another host next, or be gone.
	if r.ContentLength != 0 {
		_ = control.SetReadDeadline(time.Now().Add(stallTimeout))
	}
	found = true
	proxy := httputil.ReverseProxy{
		Transport: f.transport, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			found = !errors.Is(err, errGone)
			if found {
				refuse(w, r, err)
			}
		},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", ID(token), ""
			p.Out.URL.RawQuery = p.In.URL.RawQuery // Pass the query on unchanged, for the program to parse.
			p.Out.Header.Set(ViewerHeader, (&url.URL{Host: r.RemoteAddr}).Hostname())
			Reorigin(p.Out.Header, origin, Self, "Origin", "Referer")
		},
		ModifyResponse: func(response *http.Response) error {
			_ = control.SetReadDeadline(time.Time{})
			Reorigin(response.Header, Self, origin, "Location")
			confine(response.Header)
			return nil
		},
	}
	proxy.ServeHTTP(deadlineWriter{w, control}, r)
	return found
}

// enter counts a request as open, unless its preview already has too many.
func (f *Front) enter(token string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inFlight[token] == maxRequests {
		return false
	}
	f.inFlight[token]++
	return true
}

func (f *Front) leave(token string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inFlight[token]--
	if f.inFlight[token] == 0 {
		delete(f.inFlight, token)
	}
}

// Reorigin replaces one origin with another in the headers named.
func Reorigin(header http.Header, from, to string, names ...string) {
	for _, name := range names {
		if rest, ok := strings.CutPrefix(header.Get(name), from); ok && (rest == "" || strings.ContainsAny(rest[:1], "/?#")) {
			header.Set(name, to+rest)
		}
	}
}

// confine sets a response's headers so that it cannot affect another host, is not cached beyond its preview, and
// does not leak its URL.
func confine(header http.Header) {
	for _, name := range []string{
		"Alt-Svc", "Clear-Site-Data", "Nel", "Report-To", "Strict-Transport-Security", "Expires", "Cdn-Cache-Control",
		"Surrogate-Control",
	} {
		header.Del(name)
	}
	for name := range header {
		if strings.HasPrefix(name, "X-Accel-") || name == "X-Sendfile" { // A proxy in front of this one would obey them.
			delete(header, name)
		}
	}
	for i, cookie := range header["Set-Cookie"] {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "domain")
		})
		header["Set-Cookie"][i] = strings.Join(parts[:1+len(attributes)], ";")
	}
	header.Set("Cache-Control", "no-store")
	header.Set("Origin-Agent-Cluster", "?1")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Robots-Tag", "noindex, nofollow")
}

func refuse(w http.ResponseWriter, _ *http.Request, err error) {
	confine(w.Header())
	switch {
	case errors.Is(err, errGone):
		http.Error(w, "Sluice: there is no such preview. It may have expired, or its session may have ended.", http.StatusNotFound)
	case errors.Is(err, errBusy):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Sluice: this preview has too many connections.", http.StatusServiceUnavailable)
	default:
		http.Error(w, "Sluice: the connection to the preview's worker was lost.", http.StatusBadGateway)
	}
}

// A deadlineWriter sets a deadline on each write, to give up on a viewer that has stopped reading.
type deadlineWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (p deadlineWriter) Write(data []byte) (int, error) {
	_ = p.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return p.ResponseWriter.Write(data)
}

func (p deadlineWriter) Unwrap() http.ResponseWriter { return p.ResponseWriter }
