package web_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const answer = `{"language": "python", "code": "print(6 * 7)"}`

func TestAPI(t *testing.T) {
	t.Parallel()
	options := withUsers(t, "")
	options.PolicyDir = policy(t)
	s := servertest.Start(t, options)
	for name, test := range map[string]func(*testing.T, *servertest.Server){
		"curl":             curlWorks,
		"the same JSON":    sameAsNATS,
		"tenants":          tenantsStayApart,
		"streams":          streamsAreLive,
		"objects":          objectsGoBothWays,
		"sessions":         sessionsWork,
		"Connect":          connectWorks,
		"bad input":        badInput,
		"guessing":         guessingLocksNobodyOut,
		"a joined process": joinedLendsNothing,
	} {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func curlWorks(t *testing.T, s *servertest.Server) {
	curl := func(path string, args ...string) string {
		t.Helper()
		out, err := exec.Command(testenv.Tool(t, "curl"),
			append(args, "-sS", "--noproxy", "*", "-u", "build:"+password, s.HTTPURL()+path)...).CombinedOutput()
		if err != nil {
			t.Fatalf("curl %s: %v: %s", path, err, out)
		}
		return string(out)
	}
	contains(t, curl("/v1/run", "-d", answer), `"stdout":"42\n"`, `"caller":"build"`)
	contains(t, curl("/v1/run", "--data-binary", "@"+file(t, "\ufeff"+answer+"\r\n")), `"stdout":"42\n"`)
	contains(t, curl("/sluice.v1.SluiceService/Run", "--json", answer), `"status":"succeeded"`, `"stdout":"42\n"`)
	got := curl("/v1/stream", "-N", "-H", "Accept: text/plain", "-d", `{"id": "text", "language": "bash", "code": "printf half; exit 3"}`)
	if want := "half\nsluice: failed, with exit code 3 (id text)\n"; got != want {
		t.Errorf("want %q, got %q", want, got)
	}
	name := decode(t, curl("/v1/objects", "-T", file(t, "up and down")))["object"]
	if got := curl(fmt.Sprint("/v1/objects/", name)); got != "up and down" {
		t.Errorf("downloaded %q", got)
	}
}

func sameAsNATS(t *testing.T, s *servertest.Server) {
	conn := servertest.Connect(t, broker.Remote{URL: s.URL(), Credentials: file(t, "build:"+password)}, "client")
	for _, call := range [][2]string{
		{"run", `{"id": "same", "language": "bash", "code": "echo hi", "timeout": "2m"}`},
		{"get", `{"id": "same"}`},
		{"replay", `{"id": "same"}`},
		{"get", `{"id": "never"}`}, {"run", `{"timout": 1}`}, {"run", `{`}, {"list", `{"limit": 501}`}, {"rnu", `{}`},
	} {
		got := as(s, "build").want(t, "POST /v1/"+call[0], call[1], http.StatusOK)
		want, err := conn.RequestWithContext(t.Context(), "sluice.v1.acme."+call[0], []byte(call[1]))
		must(t, err)
		if got != string(want.Data)+"\n" {
			t.Errorf("%s:\nHTTP %s\nNATS %s", call, got, want.Data)
		}
	}
}

func tenantsStayApart(t *testing.T, s *servertest.Server) {
	build, notebook := as(s, "build"), as(s, "notebook")
	build.with("Nats-Request-Info", `{"user":"notebook"}`).want(t, "POST /v1/run",
		`{"id": "own", "language": "bash", "code": "true"}`, http.StatusOK, `"caller":"build"`)
	as(s, "coding-agent").want(t, "POST /v1/get", `{"id": "own"}`, http.StatusOK, `"succeeded"`)
	notebook.want(t, "POST /v1/get", `{"id": "own"}`, http.StatusOK, `"not_found"`)
	notebook.want(t, "POST /v1/follow", `{"id": "own"}`, http.StatusOK, `"not_found"`)
	notebook.with("Sluice-Tenant", "acme").want(t, "POST /v1/get", `{"id": "own"}`, http.StatusForbidden, "not a client of tenant")
	as(s, "platform").with("Sluice-Tenant", "acme").want(t, "POST /v1/run", answer, http.StatusForbidden, "operator")
	as(s, "").want(t, "POST /v1/run", answer, http.StatusUnauthorized, "curl -u")
	as(s, "").with("Authorization", "Digest x").want(t, "POST /v1/run", answer, http.StatusUnauthorized, "Basic")
	as(s, "").with("Authorization", "Bearer x").want(t, "POST /v1/run", answer, http.StatusUnauthorized, "API key is wrong")
	build.password = "wrong" // The right one has a connection open by now.
	build.want(t, "POST /v1/run", answer, http.StatusUnauthorized, "wrong")
}

func streamsAreLive(t *testing.T, s *servertest.Server) {
	build := as(s, "build")
	code := fmt.Sprintf("import time\nprint(%q %q, 'and more.', flush=True)\ntime.sleep(600)", token[0], token[1])
	response := build.open(t, http.MethodPost, "/v1/stream",
		strings.NewReader(encode(t, object{"id": "live", "language": "python", "code": code, "timeout": "10m"})))
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() && lines.Text() == "{}" {
		t.Log("kept alive")
	}
	contains(t, lines.Text(), `{"event":{"seq":1,`)
	build.want(t, "POST /v1/cancel", `{"id": "live"}`, http.StatusOK) // The event came while the program slept.
	var last string
	for lines.Scan() {
		last = lines.Text()
	}
	must(t, lines.Err())
	contains(t, last, `{"result":{"id":"live","status":"canceled"`)
	text := build.with("Accept", "text/plain").want(t, "POST /v1/follow", `{"id": "live"}`, http.StatusOK, "[REDACTED:", "sluice: canceled")
	lacks(t, text, token[1])
	build.want(t, "POST /v1/stream", `{"languag": "bash"}`, http.StatusOK, `{"result":`, `"invalid"`, `did you mean \"language\"`)
	build.want(t, "POST /v1/stream", `{"language": "bash", "code": "id", "labels": {"team": "payments"}}`, http.StatusOK, `"status":"held"`)
}

func objectsGoBothWays(t *testing.T, s *servertest.Server) {
	build, content := as(s, "build"), strings.Repeat("a line of an upload.\n", 70_000)
	stored := decode(t, build.want(t, "PUT /v1/objects", content, http.StatusOK,
		fmt.Sprintf(`"size":%d`, len(content)), fmt.Sprintf("%x", sha256.Sum256([]byte(content)))))
	result := decode(t, build.want(t, "POST /v1/run", encode(t, object{
		"language":  "bash",
		"code":      "tr a-z A-Z <in.txt >out.html",
		"files":     []object{{"path": "in.txt", "object": stored["object"]}},
		"artifacts": []string{"out.html"},
	}), http.StatusOK, `"succeeded"`))
	path := fmt.Sprint("/v1/objects/", result["artifacts"].([]any)[0].(object)["object"])
	response := build.open(t, http.MethodGet, path, nil)
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	must(t, err)
	if string(got) != strings.ToUpper(content) {
		t.Errorf("downloaded %d other bytes", len(got))
	}
	contains(t, fmt.Sprint(response.Header), "application/octet-stream", "attachment", "nosniff", "sandbox")
	as(s, "notebook").want(t, "GET "+path, "", http.StatusNotFound)
	as(s, "notebook").want(t, "DELETE "+path, "", http.StatusNotFound)
	name := strings.TrimPrefix(path, "/v1/objects/")
	build.want(t, "GET /v1/objects", "", http.StatusOK, name)
	build.want(t, "DELETE "+path, "", http.StatusOK, name)
	build.want(t, "GET "+path, "", http.StatusNotFound)
	lacks(t, build.want(t, "POST /v1/inventory", "{}", http.StatusOK, fmt.Sprint(stored["object"])), name)
	empty := decode(t, build.want(t, "POST /v1/objects", "", http.StatusOK, `"size":0`))
	if got := build.want(t, fmt.Sprint("GET /v1/objects/", empty["object"]), "", http.StatusOK); got != "" {
		t.Errorf("an empty object holds %q", got)
	}
}

func sessionsWork(t *testing.T, s *servertest.Server) {
	build := as(s, "build").with("Content-Type", "application/json")
	build.want(t, "POST /v1/run", `{"session": "sums", "language": "python", "code": "x = 6"}`, http.StatusOK, `"succeeded"`)
	build.want(t, "POST /v1/stream",
		`{"session": "sums", "language": "python", "code": "print(x * 7)", "snapshot": "kept"}`, http.StatusOK, `"stdout":"42\n"`)
	build.want(t, "POST /v1/sessions", "{}", http.StatusOK, `"sums"`)
	build.want(t, "POST /sluice.v1.SluiceService/Snapshots", "{}", http.StatusOK, `"kept"`)
	build.want(t, "POST /sluice.v1.SluiceService/Discard", `{"snapshot": "kept"}`, http.StatusOK)
	build.want(t, "POST /sluice.v1.SluiceService/Close", `{"session": "sums"}`, http.StatusOK)
	lacks(t, build.want(t, "POST /sluice.v1.SluiceService/Sessions", "{}", http.StatusOK)+build.want(t,
		"POST /v1/snapshots", "{}", http.StatusOK), "sums", "kept", "reasons")
}

func connectWorks(t *testing.T, s *servertest.Server) {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	base := s.HTTPURL() + "/sluice.v1.SluiceService/"
	ask := func(name string) *connect.Request[sluicev1.Request] {
		r := connect.NewRequest(&sluicev1.Request{Language: "bash", Code: "echo 42"})
		(&http.Request{Header: r.Header()}).SetBasicAuth(name, password)
		return r
	}
	for protocol, option := range map[string]connect.ClientOption{
		"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(),
	} {
		client := &http.Client{Transport: transport}
		run := connect.NewClient[sluicev1.Request, sluicev1.Result](client, base+"Run", option)
		result, err := run.CallUnary(t.Context(), ask("build"))
		must(t, err)
		contains(t, result.Msg.Stdout, "42")
		if _, err := run.CallUnary(t.Context(), ask("nobody")); connect.CodeOf(err) != connect.CodeUnauthenticated {
			t.Errorf("%s: an unknown name got %v", protocol, err)
		}
		updates, err := connect.NewClient[sluicev1.Request, sluicev1.Update](client,
			base+"Stream", option).CallServerStream(t.Context(), ask("build"))
		must(t, err)
		var output string
		var last *sluicev1.Result
		for updates.Receive() {
			output = output + string(updates.Msg().GetEvent().GetData())
			last = updates.Msg().GetResult()
		}
		must(t, updates.Err())
		if output != "42\n" || last.GetStatus() != sluicev1.Status_STATUS_SUCCEEDED {
			t.Errorf("%s: streamed %q and %v", protocol, output, last)
		}
	}
}

func badInput(t *testing.T, s *servertest.Server) {
	build, huge := as(s, "build"), strings.Repeat(" ", request.MaxBytes+1)
	build.want(t, "POST /v1/run", huge, http.StatusBadRequest, "/v1/objects")
	build.with("Content-Type", "application/json").want(t, "POST /sluice.v1.SluiceService/Run", huge, http.StatusBadRequest, "/v1/objects")
	for _, operation := range []string{"events.x", "%3E", "run%20reply", "run%0D%0APUB"} {
		build.want(t, "POST /v1/"+operation, "{}", http.StatusNotFound, "the operation")
	}
	build.with("Sluice-Tenant", "acme.>").want(t, "POST /v1/run", answer, http.StatusBadRequest, "Sluice-Tenant")
	build.want(t, "GET /v1/run", "", http.StatusNotFound, "POST JSON")
	build.want(t, "GET /v1/objects/a.b", "", http.StatusBadRequest, "object")
	build.with("Content-Type", "multipart/form-data; boundary=x").want(t, "POST /v1/objects", "--x--", http.StatusBadRequest, "curl -T")
	for range 50 { // Each refusal gives back the room that it took.
		build.want(t, "POST /v1/run", huge, http.StatusBadRequest)
	}
}

func guessingLocksNobodyOut(t *testing.T, s *servertest.Server) {
	right, wrong := as(s, "guessed"), as(s, "guessed")
	right.want(t, "POST /v1/list", "{}", http.StatusOK)
	wrong.password = "guess"
	for range 10 {
		wrong.want(t, "POST /v1/list", "{}", http.StatusUnauthorized)
	}
	right.want(t, "POST /v1/list", "{}", http.StatusOK)
	as(s, "notebook").want(t, "POST /v1/list", "{}", http.StatusOK)
}

func joinedLendsNothing(t *testing.T, s *servertest.Server) {
	login, err := os.ReadFile(filepath.Join(broker.CredentialsDir(s.DataDir), "admission.login"))
	must(t, err)
	options := s.Join(broker.Admission)
	options.Remote = broker.Remote{URL: strings.Replace(s.URL(), "//", "//"+strings.TrimSpace(string(login))+"@", 1)}
	joined := servertest.Start(t, options)
	as(joined, "notebook").want(t, "POST /v1/run", answer, http.StatusOK, `"caller":"notebook"`)
	as(joined, "").want(t, "POST /v1/run", answer, http.StatusUnauthorized)
	as(joined, "nobody").want(t, "POST /v1/run", answer, http.StatusUnauthorized)

	worker := as(servertest.Start(t, s.Join(broker.DLP)), "build")
	worker.want(t, "GET /healthz", "", http.StatusOK)
	worker.want(t, "POST /v1/run", answer, http.StatusNotFound)
}
