package previews_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

const (
	// token is what testdata/leaky.py tries to leak, and granted a secret that only its value gives away.
	token   = "ghp" + "_" + "k7Qm2Xv9Lp4Rt8Zw3Nb6" + "Hc1Yd5Fg0Js7Ua2E"
	granted = "seven swans a-swimming"
	masked  = "before [REDACTED:github-pat] after"
)

var previewRules = map[string]string{
	"brief.rego": `package sluice.admission
accept_soft_limits := true
previews contains {"lifetime_seconds": 3600}
previews contains {"lifetime_seconds": 1} if input.request.user == "brief"
previews contains {"lifetime_seconds": 600, "ports": [9000]} if input.request.user == "narrow"`,
	"cards.rego": `package sluice.release
block if { input.destination == "preview"; input.category == "card" }`,
}

// A site is a deployment in three parts, and a viewer of it. The viewer reaches a
// front that holds neither the session nor the DLP stage.
type site struct {
	*servertest.Server
	dlp    *servertest.Server
	viewer *http.Client
	url    string
}

func newSite(t *testing.T) *site {
	options := servertest.Options(t)
	options.Stages = []string{broker.Admission, broker.Analysis, broker.Dispatch}
	options.PolicyDir = servertest.Policy(t, previewRules)
	options.Config.Previews.URL = "http://*.preview.test"
	secret := egress.SecretConfig{Name: "API_KEY", Tenants: []string{"*"}, ValueFile: filepath.Join(t.TempDir(), "key"), Variable: true}
	must(t, os.WriteFile(secret.ValueFile, []byte(granted), 0o600))
	options.Config.Access.Secrets = []egress.SecretConfig{secret}
	options.Config.Dispatch.DLPWait = config.Duration(10 * time.Second)
	s := &site{Server: servertest.Start(t, options)}
	s.dlp = servertest.Start(t, s.Join(broker.DLP))

	if result := s.turn(t, &sluice.Request{Session: "early", Expose: []int32{8000}}); !strings.Contains(result.String(), "previews.url") {
		t.Errorf("with no front: %v", result)
	}
	options = s.Join(broker.Admission)
	options.HTTP = "127.0.0.1:0"
	front := servertest.Start(t, options).HTTPAddr().String()
	transport := &http.Transport{DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", front)
	}}
	t.Cleanup(transport.CloseIdleConnections)
	s.viewer = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	s.url = s.serve(t, "leaky")
	return s
}

func (s *site) turn(t *testing.T, request *sluice.Request) *sluice.Result {
	t.Helper()
	result, err := s.Client.Run(t.Context(), request)
	must(t, err)
	return result
}

// serve starts testdata/leaky.py in a new session, and returns its URL without the last slash.
func (s *site) serve(t *testing.T, session string) string {
	t.Helper()
	program, err := os.ReadFile("testdata/leaky.py")
	must(t, err)
	result := s.turn(t, &sluice.Request{
		Session: session, Expose: []int32{8000}, Secrets: []string{"API_KEY"}, Language: "bash", Code: "python3 leaky.py &",
		Files: []*sluicev1.File{{Path: "leaky.py", Content: &sluicev1.File_Base64{Base64: program}}},
	})
	if len(result.Previews) != 1 || !regexp.MustCompile(`^http://[a-z2-7]{26}\.preview\.test/$`).MatchString(result.Previews[0].Url) {
		t.Fatalf("got %v", result)
	}
	url := strings.TrimSuffix(result.Previews[0].Url, "/")
	s.awaitStatus(t, url+"/plain", http.StatusOK)
	return url
}

type answer struct {
	status int
	header http.Header
	body   string
}

// ask sends a request with headers given as name and value.
func (s *site) ask(t *testing.T, method, url string, body io.Reader, headers ...string) answer {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, body)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := s.viewer.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

func (s *site) get(t *testing.T, url string, headers ...string) answer {
	t.Helper()
	return s.ask(t, http.MethodGet, url, nil, headers...)
}

func (s *site) awaitStatus(t *testing.T, url string, status int) {
	t.Helper()
	await(t, fmt.Sprint(url, " answers ", status), func() bool { return s.get(t, url).status == status })
}

func (s *site) dial(t *testing.T, url string) *websocket.Conn {
	t.Helper()
	options := &websocket.DialOptions{HTTPClient: s.viewer, Subprotocols: []string{"other", "chat"}}
	conn, _, err := websocket.Dial(t.Context(), url+"/socket", options) //nolint:bodyclose // The library owns it.
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return conn
}

func TestPreviews(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	owner, err := s.Embedded().Connect(broker.Owner)
	must(t, err)
	defer owner.Close()
	var mu sync.Mutex
	var carried []byte
	_, err = owner.Subscribe("sluice.preview.*.tunnel.>", func(msg *nats.Msg) {
		mu.Lock()
		defer mu.Unlock()
		carried = append(append(carried, msg.Subject...), msg.Data...)
	})
	must(t, errors.Join(err, owner.Flush()))

	t.Run("bodies", s.bodies)
	t.Run("headers", s.headers)
	t.Run("what the program is asked", s.asked)
	t.Run("a large exchange", s.large)
	t.Run("events", s.events)
	t.Run("WebSockets", s.sockets)
	t.Run("the whole domain is the previews'", s.domain)
	t.Run("connections are bounded", s.connections)
	t.Run("endings", s.endings)
	t.Run("a new policy cuts what the old one scans", s.newPolicy)
	t.Run("with no DLP stage", func(t *testing.T) {
		s.dlp.Close()
		if got := s.get(t, s.url+"/plain"); got.status != http.StatusServiceUnavailable || strings.Contains(got.body, "before") {
			t.Errorf("got %+v", got)
		}
	})

	t.Run("a halt ends it", func(t *testing.T) {
		must(t, exec.Command(testenv.Sluice(t), "halt", "default", "--server", s.URL(), "--data", s.DataDir).Run())
		s.awaitStatus(t, s.url+"/plain", http.StatusNotFound)
	})

	audit, err := exec.Command(testenv.Sluice(t), "audit", "export", "--server", s.URL(), "--data", s.DataDir).Output()
	must(t, err)
	for _, record := range []string{
		`"outcome":"opened".*"session":"leaky"`, `"outcome":"expired"`, `"outcome":"closed".*"session":"second"`,
		`"outcome":"refused".*block card`,
		`"outcome":"served".*"found":"redact github-pat 1".*"request":"GET /gzip".*"viewer":"127.0.0.1"`,
		`"outcome":"ended".*"request":"GET /socket"`,
	} {
		if !regexp.MustCompile(`"kind":"preview",` + record).Match(audit) {
			t.Errorf("the audit log has no %s", record)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if !bytes.Contains(carried, []byte(masked)) {
		t.Error("the tap saw no response")
	}
	for _, secret := range []string{token[4:20], granted, s.url[len("http://"):][:26]} {
		if bytes.Contains(carried, []byte(secret)) || bytes.Contains(audit, []byte(secret)) {
			t.Errorf("%q crossed to the front, or is in the audit log", secret)
		}
	}
}

func (s *site) bodies(t *testing.T) {
	for path, want := range map[string]answer{
		"/plain":   {status: 200, body: masked},
		"/gzip":    {status: 200, body: masked},
		"/deflate": {status: 200, body: masked},
		"/secret":  {status: 200, body: "[REDACTED:"},
		"/missing": {status: 404},
		"/zip":     {status: 403, body: "class github-pat"},
		"/card":    {status: 403, body: "class card"},
		"/brotli":  {status: 502, body: "Content-Encoding"},
		"/bomb":    {status: 502, body: "at most 64 MiB"},
		"/part":    {status: 502, body: "range"},
		"/cut":     {status: 502, body: "whole HTTP response"},
		"/garbage": {status: 502, body: "whole HTTP response"},
	} {
		got := s.get(t, s.url+path, "Accept-Encoding", "gzip, br")
		if got.status != want.status || !strings.Contains(got.body, want.body) ||
			got.header.Get("Content-Encoding") != "" || got.header.Get("Content-Length") != fmt.Sprint(len(got.body)) {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}

func (s *site) headers(t *testing.T) {
	got := s.get(t, s.url+"/headers").header
	for name, want := range map[string]string{
		"X-Debug":         masked,
		"Set-Cookie":      "a=b; Path=/",
		"Clear-Site-Data": "",
		"Cache-Control":   "no-store",
		"Referrer-Policy": "same-origin",
	} {
		if got.Get(name) != want {
			t.Errorf("%s is %q, want %q", name, got.Get(name), want)
		}
	}
	if got := s.get(t, s.url+"/moved"); got.status != http.StatusFound || got.header.Get("Location") != s.url+"/plain" {
		t.Errorf("a redirect: %+v", got)
	}
}

func (s *site) asked(t *testing.T) {
	const path = "/asked?a=1;b=%2F"
	var got map[string]string
	must(t, json.Unmarshal([]byte(s.get(t, s.url+path, "Range", "bytes=0-9", "Accept-Encoding",
		"br", "Origin", s.url, "Referer", s.url+"/from", "Cookie", "a=b").body), &got))
	for name, want := range map[string]string{
		"path": path, "Host": "localhost:8000", "Origin": "http://localhost:8000", "Referer": "http://localhost:8000/from",
		"Cookie": "a=b", "Accept-Encoding": "identity", "Range": "", preview.ViewerHeader: "",
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
	if got := s.get(t, s.url+"/asked", "Origin",
		"http://elsewhere.test").body; !strings.Contains(got, `"Origin": "http://elsewhere.test"`) {
		t.Errorf("a foreign origin must show: %s", got)
	}
}

func (s *site) large(t *testing.T) {
	var text strings.Builder
	for i := 0; text.Len() < 1<<20; i++ {
		fmt.Fprintf(&text, "this is line %d\n", i)
	}
	if got := s.ask(t, http.MethodPost, s.url+"/", strings.NewReader(text.String())); got.body != text.String() {
		t.Errorf("%d bytes came back as %d, with status %d", text.Len(), len(got.body), got.status)
	}
}

func (s *site) events(t *testing.T) {
	response, err := s.viewer.Get(s.url + "/events")
	must(t, err)
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	first, err := events.ReadString('\n')
	must(t, err)
	s.get(t, s.url+"/go-on")
	if rest, err := io.ReadAll(events); err != nil || first+string(rest) != "data: first\n\ndata: [REDACTED:github-pat]\n\n" {
		t.Errorf("got %q, then %q, %v", first, rest, err)
	}
}

func say(t *testing.T, conn *websocket.Conn, word string) (string, error) {
	t.Helper()
	must(t, conn.Write(t.Context(), websocket.MessageText, []byte(word)))
	_, reply, err := conn.Read(t.Context())
	return string(reply), err
}

func (s *site) sockets(t *testing.T) {
	conn := s.dial(t, s.url)
	for word, want := range map[string]string{"hello": "hello", "": "", "token": masked} {
		if got, err := say(t, conn, word); got != want || err != nil || conn.Subprotocol() != "chat" {
			t.Errorf("%q: got %q, %v, speaking %q", word, got, err, conn.Subprotocol())
		}
	}
	for word, want := range map[string]websocket.CloseError{
		"bye":   {Code: 4000, Reason: masked},
		"zip":   {Code: websocket.StatusPolicyViolation, Reason: "class github-pat"},
		"large": {Code: websocket.StatusMessageTooBig},
	} {
		_, err := say(t, s.dial(t, s.url), word)
		if got, _ := errors.AsType[websocket.CloseError](err); got.Code != want.Code || !strings.Contains(got.Reason, want.Reason) {
			t.Errorf("%q: got %v", word, err)
		}
	}
}

func (s *site) domain(t *testing.T) {
	if got := s.get(t, "http://localhost/healthz"); got.status != http.StatusOK {
		t.Errorf("the listener's own host: %+v", got)
	}
	for _, host := range []string{preview.NewToken(), "short", "www." + s.url[len("http://"):][:26]} {
		got := s.get(t, "http://"+host+".preview.test/healthz")
		if got.status != http.StatusNotFound || !strings.Contains(got.body, "no such preview") {
			t.Errorf("%s: got %+v", host, got)
		}
	}
}

func (s *site) connections(t *testing.T) {
	url := s.serve(t, "crowded")
	opened := 0
	for ; opened < 100; opened++ {
		options := &websocket.DialOptions{HTTPClient: s.viewer, Subprotocols: []string{"chat"}}
		conn, response, err := websocket.Dial(t.Context(), url+"/socket", options) //nolint:bodyclose // The library owns it.
		if err != nil {
			if response == nil || response.StatusCode != http.StatusServiceUnavailable {
				t.Errorf("past the limit: %v", err)
			}
			break
		}
		defer conn.CloseNow() //nolint:errcheck // It is only cleaning up.
	}
	if got := s.get(t, s.url+"/plain"); opened < 56 || opened > 64 || got.status != http.StatusOK {
		t.Errorf("%d opened, and another preview answers %+v", opened, got)
	}
}

func (s *site) endings(t *testing.T) {
	url := s.serve(t, "second")
	again := s.turn(t, &sluice.Request{Session: "second", Secrets: []string{"API_KEY"}, Expose: []int32{8000, 9000}}).Previews
	if len(again) != 2 || again[0].Url != url+"/" || again[1].Url == again[0].Url || url == s.url {
		t.Fatalf("each port of each session has its own lasting URL: %v", again)
	}
	if got := s.get(t, again[1].Url); got.status != http.StatusBadGateway || !strings.Contains(got.body, "listens on port 9000") {
		t.Errorf("a closed port: %+v", got)
	}

	conn := s.dial(t, url)
	left := s.turn(t, &sluice.Request{Session: "second", Secrets: []string{"API_KEY"}, User: "narrow"}).Previews
	if len(left) != 1 || left[0].Port != 9000 {
		t.Errorf("under a narrower policy: %v", left)
	}
	if _, _, err := conn.Read(t.Context()); err == nil {
		t.Error("a WebSocket outlived its preview")
	}
	s.awaitStatus(t, url+"/plain", http.StatusNotFound)
	_, err := s.Client.CloseSession(t.Context(), "second")
	must(t, err)
	s.awaitStatus(t, again[1].Url, http.StatusNotFound)

	brief := s.turn(t, &sluice.Request{Session: "early", User: "brief", Expose: []int32{8000}}).Previews[0].Url
	s.awaitStatus(t, brief, http.StatusNotFound)
	if anew := s.turn(t, &sluice.Request{Session: "early", Expose: []int32{8000}}).Previews; anew[0].Url == brief {
		t.Error("an expired URL came back")
	}
}

func (s *site) newPolicy(t *testing.T) {
	url := s.serve(t, "rejudged")
	conn := s.dial(t, url)
	turn := func() *sluice.Result { return s.turn(t, &sluice.Request{Session: "rejudged"}) }
	events, err := s.viewer.Get(url + "/events")
	must(t, err)
	defer events.Body.Close()
	before := turn().PolicyRevision
	if got, err := say(t, conn, "hello"); got != "hello" {
		t.Fatalf("under the same policy: got %q, %v", got, err)
	}

	bundle, err := policies.Load(servertest.Policy(t, previewRules))
	must(t, err)
	maps.DeleteFunc(bundle, func(name string, _ []byte) bool { return strings.HasSuffix(name, "_test.rego") })
	bundle["more.rego"] = []byte("package sluice.release\nblock if input.tenant == \"strict\"")
	packed, err := bundle.Pack()
	must(t, err)
	_, err = adminapi.New(s.Admin).PushPolicy(t.Context(), &adminv1.PolicyPush{Bundle: packed})
	must(t, err)
	await(t, "a turn has the new policy", func() bool { return turn().PolicyRevision != before })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = events.Body.Close() })()
	_, _, socketErr := conn.Read(ctx)
	if _, streamErr := io.ReadAll(events.Body); socketErr == nil || streamErr == nil || ctx.Err() != nil {
		t.Errorf("the WebSocket ended with %v, and the stream with %v", socketErr, streamErr)
	}
	if got, err := say(t, s.dial(t, url), "hello"); got != "hello" {
		t.Errorf("a new WebSocket: got %q, %v", got, err)
	}
}
