package operate

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

func newKey(t *testing.T, admin adminapi.Client, request *adminv1.NewKey) *adminv1.Key {
	t.Helper()
	key, err := admin.CreateKey(within(t), request)
	check(t, err)
	return key
}

func withKey(t *testing.T, remote broker.Remote, key string, options ...nats.Option) *nats.Conn {
	t.Helper()
	remote.Credentials, remote.Key = "", key
	return servertest.Connect(t, remote, "client", append(options, quiet, nats.ReconnectWait(10*time.Millisecond))...)
}

// post sends a body with headers, given as names and values. The reply closes when the test ends.
func post(t *testing.T, url, body string, headers ...string) (status int, reply io.Reader) {
	t.Helper()
	request, err := http.NewRequestWithContext(within(t), http.MethodPost, url, strings.NewReader(body))
	check(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	return response.StatusCode, response.Body
}

func mustAnswer(t *testing.T, url string, status int, part string, headers ...string) {
	t.Helper()
	got, reply := post(t, url+"/v1/run", `{"command": ["true"]}`, headers...)
	if body, _ := io.ReadAll(reply); got != status || !bytes.Contains(body, []byte(part)) {
		t.Errorf("got %d %s, want %d with %s", got, body, status, part)
	}
}

// testRevocation revokes a key that has a connection to each of some servers, and a stream over HTTP.
func testRevocation(t *testing.T, admin adminapi.Client, url, tenant string, servers ...broker.Remote) {
	key := newKey(t, admin, &adminv1.NewKey{Tenant: tenant, Caller: "ci"})
	kept := withKey(t, servers[0], newKey(t, admin, &adminv1.NewKey{Tenant: tenant, Caller: "ci"}).Secret, nats.NoReconnect())
	var conns []*nats.Conn
	for _, remote := range servers {
		conn := withKey(t, remote, key.Secret)
		if result := mustEcho(t, sluice.New(conn, tenant), "", "with a key"); result.Caller != "key:ci" {
			t.Errorf("the caller is %q", result.Caller)
		}
		conns = append(conns, conn)
	}
	_, reply := post(t, url+"/v1/stream", `{"id": "streamed", "command": ["sh", "-c", "echo begun; sleep 100"]}`, "X-API-Key", key.Secret)
	stream := bufio.NewReader(reply)
	_, err := stream.ReadString('\n')
	check(t, err)

	_, err = admin.RevokeKey(within(t), &adminv1.KeyRef{Id: key.Id})
	check(t, err)
	mustAnswer(t, url, http.StatusUnauthorized, "revoked", "X-API-Key", key.Secret)
	if rest, _ := io.ReadAll(stream); !bytes.Contains(rest, []byte("unauthenticated")) {
		t.Errorf("the stream ended with %s", rest)
	}
	for _, conn := range conns {
		eventually(t, "the connection to close", conn.IsClosed)
	}
	_, err = sluice.New(kept, tenant).Cancel(within(t), "streamed")
	check(t, err)
}

func testKeysOnACluster(t *testing.T, c *clustertest.Cluster) {
	options := joining(t, c.Remote, broker.Admission)
	options.HTTP = "127.0.0.1:0"
	replica := servertest.Start(t, options)
	var servers []broker.Remote
	for _, node := range c.Nodes {
		servers = append(servers, broker.Remote{URL: node.URL(), CAFile: c.Remote.CAFile})
	}
	testRevocation(t, adminapi.New(servertest.Connect(t, c.Remote, adminapi.Admin)), replica.HTTPURL(), "default", servers...)
}

func TestKeys(t *testing.T) {
	t.Parallel()
	password := filepath.Join(t.TempDir(), "password")
	check(t, os.WriteFile(password, []byte("a long enough password"), 0o600))
	options := servertest.Options(t)
	options.HTTP = "127.0.0.1:0"
	options.Config.Tenants = map[string]config.Tenant{"acme": {Users: []config.Login{{Name: "ci", PasswordFile: password}}}, "globex": {}}
	options.PolicyDir = servertest.Policy(t, map[string]string{"soft.rego": softLimits + `
deny contains "not this key" if input.caller.name == "key:barred"
`})
	s := servertest.Start(t, options)
	admin, remote, url := adminapi.New(s.Admin), broker.Remote{URL: s.URL()}, s.HTTPURL()
	operator := []string{"--server", s.URL(), "--data", options.DataDir}
	created := succeed(t, append([]string{"key", "create", "--tenant", "acme", "--caller", "ci"}, operator...)...)
	secret := regexp.MustCompile(`(?m)^e2b_[0-9a-f]{40}$`).FindString(created)

	t.Run("a key works over HTTP, for its tenant only", func(t *testing.T) {
		mustAnswer(t, url, http.StatusOK, `"caller":"key:ci"`, "X-API-Key", secret)
		mustAnswer(t, url, http.StatusOK, `"caller":"key:ci"`, "Authorization", "bearer "+secret)
		mustAnswer(t, url, http.StatusForbidden, "acme", "X-API-Key", secret, "Sluice-Tenant", "globex")
		mustAnswer(t, url, http.StatusUnauthorized, "is wrong", "X-API-Key", secret+"0")
		barred := newKey(t, admin, &adminv1.NewKey{Tenant: "globex", Caller: "barred"})
		mustAnswer(t, url, http.StatusOK, "not this key", "X-API-Key", barred.Secret)
	})
	t.Run("a stock NATS client can use a key, for requests only", func(t *testing.T) {
		refused := make(chan error, 1)
		conn, err := nats.Connect(s.URL(), nats.Token(secret), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			refused <- err
		}))
		check(t, err)
		defer conn.Close()
		mustEcho(t, sluice.New(conn, "acme"), "", "stock")
		mustBeRefused := func(what string, err error) {
			select {
			case err = <-refused:
			case <-within(t).Done():
			}
			if !errors.Is(err, nats.ErrPermissionViolation) {
				t.Errorf("%s: %v", what, err)
			}
		}
		for _, subject := range []string{adminapi.Subject("key-create"), wire.Subject("globex", "run"), wire.EventSubject("acme", "x")} {
			mustBeRefused(subject, conn.Publish(subject, nil))
		}
		for _, subject := range []string{">", "*.>", wire.Subject("acme", "run"), wire.TokenInbox("another key") + ".>"} {
			_, err := conn.SubscribeSync(subject)
			mustBeRefused(subject, err)
		}
	})
	t.Run("it is masked, audited, listed and not stored", func(t *testing.T) {
		result := finish(t, sluice.New(withKey(t, remote, secret), "acme"),
			&sluice.Request{Command: []string{"sh", "-c", "echo e2b_$0$1", secret[4:10], secret[10:]}})
		if result.Stdout != "[REDACTED:e2b-api-key]\n" {
			t.Errorf("it was printed as %q", result.Stdout)
		}
		id := regexp.MustCompile(`key (\w+) is`).FindStringSubmatch(created)[1]
		for _, args := range [][]string{{"key", "list"}, {"audit", "search", "--kind", "api-key", "--json"}} {
			if out := succeed(t, append(args, operator...)...); !strings.Contains(out, id) || !strings.Contains(out, "key:ci") {
				t.Errorf("%s: %s", args, out)
			}
		}
		check(t, filepath.WalkDir(options.DataDir, func(path string, entry fs.DirEntry, _ error) error {
			if content, _ := os.ReadFile(path); strings.HasSuffix(path, ".blk") && bytes.Contains(content, []byte(secret[4:])) {
				t.Errorf("%s holds the key", entry.Name())
			}
			return nil
		}))
	})
	t.Run("revoking closes its connections", func(t *testing.T) { testRevocation(t, admin, url, "acme", remote) })
	t.Run("so does its expiry", func(t *testing.T) {
		var conn *nats.Conn
		var key *adminv1.Key
		for lifetime := time.Second; conn == nil && lifetime < patience; lifetime *= 2 { // A slow machine may be too late.
			key = newKey(t, admin, &adminv1.NewKey{Tenant: "acme", Caller: "brief", Lifetime: durationpb.New(lifetime)})
			conn, _ = nats.Connect(s.URL(), sluice.APIKey(key.Secret), quiet, nats.NoReconnect())
		}
		eventually(t, "the connection to close", conn.IsClosed)
		eventually(t, "the expiry", func() bool { return time.Now().After(key.ExpiresAt.AsTime()) })
		mustAnswer(t, url, http.StatusUnauthorized, "expired", "X-API-Key", key.Secret)
	})
	t.Run("mistakes are named", func(t *testing.T) {
		for want, request := range map[string]*adminv1.NewKey{
			"no tenant":                {Tenant: "acne", Caller: "ci"},
			"name the key's tenant":    {Caller: "ci"},
			"cannot be a key's caller": {Tenant: "acme", Caller: "ci+admin"},
		} {
			if _, err := admin.CreateKey(within(t), request); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: %v", request, err)
			}
		}
		if out, code := command(t, append([]string{"key", "revoke", strings.Repeat("0", 16)}, operator...)...); code == 0 {
			t.Error(out)
		}
	})
}

func TestAServerWithNoUsersTakesAnyKeyFromThisMachine(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.HTTP = "127.0.0.1:0"
	s := servertest.Start(t, options)
	mustAnswer(t, s.HTTPURL(), http.StatusOK, `"caller":"anonymous"`, "X-API-Key", "anything")
	mustAnswer(t, s.HTTPURL(), http.StatusUnauthorized, "is wrong", "X-API-Key", "anything", "Via", "a proxy")
	key := newKey(t, adminapi.New(s.Admin), &adminv1.NewKey{Caller: "ci"})
	mustAnswer(t, s.HTTPURL(), http.StatusOK, `"caller":"key:ci"`, "X-API-Key", key.Secret, "Via", "a proxy")
}
