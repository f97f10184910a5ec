package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// call requires the status of a request, whose headers are names and values, and returns the reply.
func call(t *testing.T, status int, method, url, body string, headers ...string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		t.Fatalf("%s %s: want %d, got %s %s, %v", method, url, status, response.Status, reply, err)
	}
	return string(reply)
}

type ticket struct {
	ID    string `json:"sandboxID"`
	Token string `json:"envdAccessToken"`
}

func ticketIn(t *testing.T, reply string) (sandbox ticket) {
	t.Helper()
	must(t, json.Unmarshal([]byte(reply), &sandbox))
	return sandbox
}

func (s ticket) headers() []string {
	return []string{"E2b-Sandbox-Id", s.ID, "X-Access-Token", s.Token}
}

// signed returns the path and query of a URL that lets anyone read a file.
func (s ticket) signed(path string) string {
	sum := sha256.Sum256([]byte(path + ":read::" + s.Token))
	return "/files?" + url.Values{"path": {path}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}}.Encode()
}

func TestATokenIsGoodOnAnyReplicaForOneSandboxUntilItsKeyIsRevoked(t *testing.T) {
	t.Parallel()
	o := options(t)
	settings, err := config.Load(file(t, fmt.Sprintf("tenants:\n  acme: {users: [{name: ann, password_file: %[1]q}]}\n"+
		"  other: {users: [{name: bob, password_file: %[1]q}]}", file(t, "a-password-of-some-length"))))
	must(t, err)
	o.Config.Tenants = settings.Tenants
	first := servertest.Start(t, o)
	one, two := first.HTTPURL(), servertest.Start(t, first.Join(broker.Admission)).HTTPURL()
	admin := adminapi.New(first.Admin)
	newKey := func(tenant, caller string) *adminv1.Key {
		key, err := admin.CreateKey(t.Context(), &adminv1.NewKey{Tenant: tenant, Caller: caller})
		must(t, err)
		return key
	}
	owner, colleague, stranger := newKey("acme", "owner"), newKey("acme", "colleague"), newKey("other", "stranger")

	call(t, 401, "POST", one+"/v2/sandboxes", "{}", "X-API-Key", "e2b_00")
	create := func(server string) ticket {
		return ticketIn(t, call(t, 201, "POST", server+"/v2/sandboxes", "{}", "X-API-Key", owner.Secret, "Idempotency-Key", "once"))
	}
	sandbox := create(one)
	if again := create(two); again != sandbox {
		t.Errorf("one idempotency key made %v and %v", sandbox, again)
	}
	call(t, 200, "POST", one+"/files?path=a.txt", "hello", sandbox.headers()...)
	if got := call(t, 200, "GET", two+sandbox.signed("a.txt"), "", "Sec-Fetch-Site", "cross-site"); got != "hello" {
		t.Errorf("the signed URL gave %q", got)
	}
	call(t, 403, "GET", two+"/files?path=a.txt", "", append(sandbox.headers(), "Sec-Fetch-Site", "cross-site")...)
	call(t, 401, "POST", two+sandbox.signed("a.txt"), "a signature to read")
	call(t, 401, "GET", two+strings.Replace(sandbox.signed("a.txt"), "a.txt", "b.txt", 1), "")

	// A token is no key, and opens no other sandbox. Another tenant sees nothing.
	next := ticketIn(t, call(t, 201, "POST", one+"/v2/sandboxes", "{}", "X-API-Key", owner.Secret))
	call(t, 401, "GET", two+"/health", "", ticket{next.ID, sandbox.Token}.headers()...)
	call(t, 401, "GET", two+"/v2/sandboxes", "", "X-API-Key", sandbox.Token)
	call(t, 404, "POST", two+"/v2/sandboxes/"+sandbox.ID+"/connect", "{}", "X-API-Key", stranger.Secret)

	// What a colleague can read of the session holds neither the owner's key nor a token.
	conn := servertest.Connect(t, broker.Remote{URL: first.URL(), Key: colleague.Secret}, "client")
	session, err := sluice.New(conn, "acme").Session(t.Context(), sandbox.ID)
	must(t, err)
	if session.Caller != "key:owner" || strings.Contains(session.String(), owner.Secret) || len(session.Annotations) == 0 {
		t.Errorf("the session is %v", session)
	}
	for _, value := range session.Annotations {
		call(t, 401, "GET", two+"/health", "", ticket{sandbox.ID, value}.headers()...)
	}

	shared := ticketIn(t, call(t, 200, "POST", two+"/v2/sandboxes/"+sandbox.ID+"/connect", "{}", "X-API-Key", colleague.Secret))
	_, err = admin.RevokeKey(t.Context(), &adminv1.KeyRef{Id: owner.Id})
	must(t, err)
	for _, server := range []string{one, two} {
		call(t, 401, "GET", server+"/files?path=a.txt", "", sandbox.headers()...)
		call(t, 401, "GET", server+sandbox.signed("a.txt"), "")
		call(t, 200, "GET", server+shared.signed("a.txt"), "")
	}
}
