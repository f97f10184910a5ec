package egress_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/egress/intercept"
)

// planted is what the scanner of most tests refuses, wherever it stands.
const planted = "PLANTED+SECRET"

func findPlanted(data []byte) (egress.Verdict, error) {
	if n := bytes.Count(data, []byte(planted)); n > 0 {
		return egress.Verdict{Refused: true, Findings: []egress.Finding{{Class: "planted", Action: "redact", Count: n}}}, nil
	}
	return egress.Verdict{}, nil
}

func locatePlanted(text []byte) (all []scan.Finding) {
	for _, at := range regexp.MustCompile(regexp.QuoteMeta(planted)).FindAllIndex(text, -1) {
		all = append(all, scan.Finding{Class: "planted", Action: scan.Redact, Offset: int64(at[0]), Length: int64(len(planted))})
	}
	return all
}

// A world is a made-up internet. Its names resolve to documentation addresses,
// and its dialer takes those to the test's own loopback servers and nowhere else.
type world struct {
	// root gives its sandboxes root.
	root bool
	testing.TB
	config egress.Config
	ca     *intercept.Authority
	// judge stands for policy. Nil allows every call.
	judge func(access.Call) ([]string, error)
	// unaudited makes the announcement of some calls fail.
	unaudited func(access.Call) bool
	// scan stands for DLP.
	scan func([]byte) (egress.Verdict, error)
	find func(text []byte) []scan.Finding

	mu               sync.Mutex
	names            map[string]netip.Addr
	listeners        map[netip.Addr]string
	lookups, dialled []string
}

func newWorld(tb testing.TB, config string) *world {
	w := &world{
		TB:        tb,
		scan:      findPlanted,
		find:      locatePlanted,
		config:    parseConfig(tb, config),
		names:     map[string]netip.Addr{},
		listeners: map[netip.Addr]string{},
	}
	var err error
	w.ca, err = intercept.NewAuthority()
	w.must(err)
	w.config.Egress.CAFile = w.file(string(w.ca.PEM()))
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) file(content string) string {
	path := filepath.Join(w.TempDir(), "file")
	w.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// place puts a loopback listener at every port of a name.
func (w *world) place(name string, listener net.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	addr := netip.AddrFrom4([4]byte{203, 0, 113, byte(len(w.listeners) + 1)})
	w.names[name], w.listeners[addr] = addr, listener.String()
}

// serve serves a handler at a URL such as https://api.example.test.
func (w *world) serve(origin string, handler http.Handler) {
	scheme, name, _ := strings.Cut(origin, "://")
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if scheme == "https" {
		cert, err := w.ca.Issue(name)
		w.must(err)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*cert}}
		server.StartTLS()
	} else {
		server.Start()
	}
	w.Cleanup(server.Close)
	w.place(name, server.Listener.Addr())
}

// listen serves each connection to a new loopback port.
func (w *world) listen(serve func(net.Conn)) net.Addr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.must(err)
	w.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return listener.Addr()
}

func (w *world) resolve(_ context.Context, host string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups = append(w.lookups, host)
	if addr, ok := w.names[host]; ok {
		return []netip.Addr{addr}, nil
	}
	return nil, errors.New("no such host")
}

func (w *world) dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	w.mu.Lock()
	w.dialled = append(w.dialled, addr.String())
	listener, ok := w.listeners[addr.Addr()]
	w.mu.Unlock()
	if !ok {
		return nil, errors.New("nothing is there")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", listener)
}

// untouched fails the test if any name was looked up or any address dialled.
func (w *world) untouched() {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.lookups)+len(w.dialled) > 0 {
		w.Errorf("looked up %v and dialled %v", w.lookups, w.dialled)
	}
}

// A run is one execution's session, and all that the session has told it.
type run struct {
	*world
	session *egress.Session
	proxy   net.Addr
	box     sandboxes.Sandbox

	log     sync.Mutex
	records []egress.Record
	// announced holds the ids of the calls that were announced.
	announced []string
	secrets   []string
	scans     []string
}

func (w *world) open(grant egress.Grant) *run {
	w.Helper()
	r, err := w.tryOpen("default", grant)
	w.must(err)
	return r
}

func (w *world) tryOpen(tenant string, grant egress.Grant) (*run, error) {
	gateway, err := egress.New(w.config, egress.Options{Resolve: w.resolve, Dial: w.dial})
	w.must(err)
	r := &run{world: w}
	r.session, err = gateway.Open(context.Background(), egress.Execution{
		Tenant: tenant, ID: "test", Grant: grant, Inspect: r.inspect, Locate: r.locate, Sift: r.sift,
		Judge: func(_ context.Context, call access.Call) ([]string, error) {
			if w.judge == nil {
				return nil, nil
			}
			return w.judge(call)
		},
		Announce: r.announce, Record: r.record,
		OnSecret: func(_, value string) { r.note(func() { r.secrets = append(r.secrets, value) }) },
	})
	if err != nil {
		return nil, err
	}
	r.proxy = w.listen(r.session.Serve)
	w.Cleanup(func() { r.session.Close() })
	return r, nil
}

func (r *run) note(f func()) {
	r.log.Lock()
	defer r.log.Unlock()
	f()
}

func (r *run) announce(record egress.Record) error {
	if r.unaudited != nil && r.unaudited(record.Call) {
		return io.ErrShortWrite
	}
	r.note(func() { r.announced = append(r.announced, record.ID) })
	return nil
}

// record also checks, for every test, that no call went through unannounced.
func (r *run) record(record egress.Record) {
	r.note(func() {
		r.records = append(r.records, record)
		if record.Allowed && record.Credential == nil && record.Reason == "" && !slices.Contains(r.announced, record.ID) {
			r.Errorf("a call was made with no announcement: %+v", record)
		}
	})
}

func (r *run) inspect(_ context.Context, destination, _ string, content io.Reader) (egress.Verdict, error) {
	data, err := io.ReadAll(content)
	r.note(func() { r.scans = append(r.scans, fmt.Sprintf("%s: %.300s", destination, data)) })
	if err != nil {
		return egress.Verdict{}, err
	}
	return r.scan(data)
}

func (r *run) locate(_ context.Context, path string, text []byte) ([]scan.Finding, func([]scan.Finding), error) {
	r.note(func() { r.scans = append(r.scans, "locate: "+path) })
	return r.find(text), func([]scan.Finding) {}, nil
}

func (r *run) sift(_ context.Context, texts [][]byte) (hasFindings []bool, err error) {
	r.note(func() { r.scans = append(r.scans, "sift") })
	for _, text := range texts {
		hasFindings = append(hasFindings, len(r.find(text)) > 0)
	}
	return hasFindings, nil
}

// close ends the session and returns its records.
func (r *run) close() []egress.Record {
	r.Helper()
	r.must(r.session.Close())
	return r.records
}

// refused ends the session, and fails the test unless it recorded a refusal
// under the rule whose reason has the words.
func (r *run) refused(rule, words string) {
	r.Helper()
	if !slices.ContainsFunc(r.close(), func(record egress.Record) bool {
		return record.Allowed == (rule == egress.RuleUpstream) && record.Rule == rule && strings.Contains(record.Reason, words)
	}) {
		r.Errorf("no refusal under %q with %q in %+v", rule, words, r.records)
	}
}

// client returns a client that uses the session as a program would.
func (r *run) client() *http.Client {
	roots := x509.NewCertPool()
	for _, file := range r.session.Files() {
		roots.AppendCertsFromPEM(file.Content)
	}
	transport := &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: r.proxy.String()}),
		TLSClientConfig: &tls.Config{RootCAs: roots},
	}
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

// call makes a request, and returns the reply as "status\nheaders\nbody" or the
// error. Headers are given as "Name: value".
func (r *run) call(method, url, body string, headers ...string) string {
	r.Helper()
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	r.must(err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
		if name == "Host" {
			req.Host = value
		}
	}
	resp, err := r.client().Do(req)
	if err != nil {
		return "error: " + err.Error()
	}
	defer resp.Body.Close()
	var reply strings.Builder
	fmt.Fprintln(&reply, resp.StatusCode)
	r.must(resp.Header.Write(&reply))
	if _, err := io.Copy(&reply, resp.Body); err != nil {
		return "error: " + err.Error()
	}
	return reply.String()
}

func (r *run) get(url string, headers ...string) string {
	r.Helper()
	return r.call(http.MethodGet, url, "", headers...)
}

// raw sends bytes to the proxy and returns all that comes back.
func (r *run) raw(request string) string {
	r.Helper()
	conn, err := net.Dial("tcp", r.proxy.String())
	r.must(err)
	defer conn.Close()
	_, err = io.WriteString(conn, request)
	r.must(err)
	reply, _ := io.ReadAll(conn)
	return string(reply)
}

// has fails the test unless text holds each of the parts.
func (w *world) has(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("missing %q in:\n%s", part, text)
		}
	}
}

// lacks fails the test if text holds any of the parts.
func (w *world) lacks(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			w.Errorf("found %q in:\n%.2000s", part, text)
		}
	}
}

// A witness is a host that keeps each request, and says it back.
type witness struct {
	mu   sync.Mutex
	seen strings.Builder
}

func (h *witness) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	h.mu.Lock()
	defer h.mu.Unlock()
	out := io.MultiWriter(&h.seen, w)
	fmt.Fprintf(out, "%s %s%s\n", r.Method, r.Host, r.RequestURI)
	_ = r.Header.Write(out)
	_, _ = out.Write(body)
}

func (h *witness) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.seen.String()
}

func (w *world) witness(origin string) *witness {
	h := &witness{}
	w.serve(origin, h)
	return h
}

func inspected(patterns ...string) (grant egress.Grant) {
	for _, pattern := range patterns {
		grant.Hosts = append(grant.Hosts, egress.Host{Pattern: pattern, Inspect: true})
	}
	return grant
}

func tunneled(pattern string) egress.Grant {
	return egress.Grant{Hosts: []egress.Host{{Pattern: pattern}}}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
