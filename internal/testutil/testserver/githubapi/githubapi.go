// Package githubapi stands in for GitHub's REST API, which tests cannot reach. It verifies an app's JWT, mints
// scoped tokens that a githost enforces, and keeps pull requests.
package githubapi

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
)

// The app is installed once, on every repository of Owner.
const (
	AppID        = "4242"
	Owner        = "acme"
	installation = "77"
)

// A Token is one that was minted. With no Repositories it opens them all.
type Token struct {
	Value        string
	Repositories []string
	Permissions  map[string]string
	Expires      time.Time
	Revoked      bool
}

// A PullRequest is one that was opened.
type PullRequest struct {
	Repository              string
	Title, Body, Head, Base string
	Draft                   bool
	URL                     string
}

// An API is the stand-in.
type API struct {
	// URL is the value for api_url.
	URL string
	// KeyFile holds the app's private key.
	KeyFile string

	host *githost.Host
	mux  *http.ServeMux

	mu          sync.Mutex
	lifetime    time.Duration
	ignoreScope bool
	limited     []func(http.ResponseWriter)
	tokens      []*Token
	pulls       []PullRequest
}

var appKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// New starts the API, and makes host accept its tokens and no others.
func New(tb testing.TB, host *githost.Host) *API {
	tb.Helper()
	key, err := appKey()
	if err != nil {
		tb.Fatal(err)
	}
	a := &API{KeyFile: filepath.Join(tb.TempDir(), "app.pem"), host: host, mux: http.NewServeMux(), lifetime: time.Hour}
	if err := os.WriteFile(a.KeyFile,
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600); err != nil {
		tb.Fatal(err)
	}
	a.handle("GET /repos/"+Owner+"/{repo}/installation", isApp, func(*http.Request) (int, any) {
		return http.StatusOK, map[string]any{"id": json.Number(installation)}
	})
	a.handle("POST /app/installations/"+installation+"/access_tokens", isApp, a.mint)
	a.handle("DELETE /installation/token", a.isLive, a.revoke)
	a.handle("GET /repos/"+Owner+"/{repo}", a.isLive, a.needs("metadata", "read", func(*http.Request) (int, any) {
		return http.StatusOK, map[string]any{"default_branch": "main"}
	}))
	a.handle("GET /repos/"+Owner+"/{repo}/pulls", a.isLive, a.needs("pull_requests", "read", a.listPulls))
	a.handle("POST /repos/"+Owner+"/{repo}/pulls", a.isLive, a.needs("pull_requests", "write", a.createPull))
	server := httptest.NewServer(a)
	tb.Cleanup(server.Close)
	a.URL = server.URL + "/api/v3"
	host.Authorize(func(token, repository string, write bool) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		name, ok := strings.CutPrefix(repository, Owner+"/")
		return ok && a.allows(token, name, "contents", map[bool]string{false: "read", true: "write"}[write])
	})
	return a
}

// ServeHTTP lets a test serve the same API elsewhere, as over TLS.
func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	http.StripPrefix("/api/v3", a.mux).ServeHTTP(w, r)
}

type endpoint func(*http.Request) (status int, reply any)

func (a *API) handle(pattern string, authentic func(token string) bool, serve endpoint) {
	a.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if len(a.limited) > 0 {
			a.limited[0](w)
			a.limited = a.limited[1:]
			return
		}
		status, reply := failure(http.StatusUnauthorized, "Bad credentials")
		if authentic(bearer(r)) {
			status, reply = serve(r)
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply)
	})
}

func failure(status int, message string) (int, any) {
	return status, map[string]string{"message": message}
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// isApp checks a JWT as GitHub documents: RS256, the app's id, ten minutes at most.
func isApp(jwt string) bool {
	parts := strings.Split(jwt, ".")
	if len(parts) != 3 {
		return false
	}
	var fields struct {
		Alg, Iss string
		Iat, Exp int64
	}
	for _, part := range parts[:2] {
		if data, err := base64.RawURLEncoding.DecodeString(part); err != nil || json.Unmarshal(data, &fields) != nil {
			return false
		}
	}
	key, _ := appKey()
	signature, _ := base64.RawURLEncoding.DecodeString(parts[2])
	digest, now := sha256.Sum256([]byte(parts[0]+"."+parts[1])), time.Now().Unix()
	return rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, digest[:], signature) == nil &&
		fields.Alg == "RS256" && fields.Iss == AppID && fields.Iat <= now && now < fields.Exp && fields.Exp <= now+600
}

func (a *API) live(value string) *Token {
	for _, t := range a.tokens {
		if t.Value == value && !t.Revoked && time.Now().Before(t.Expires) {
			return t
		}
	}
	return nil
}

func (a *API) isLive(value string) bool { return a.live(value) != nil }

func (a *API) allows(value, name, permission, level string) bool {
	t := a.live(value)
	return t != nil && (len(t.Repositories) == 0 || slices.Contains(t.Repositories, name)) &&
		(t.Permissions[permission] == level || t.Permissions[permission] == "write")
}

func (a *API) needs(permission, level string, serve endpoint) endpoint {
	return func(r *http.Request) (int, any) {
		if !a.allows(bearer(r), r.PathValue("repo"), permission, level) {
			return failure(http.StatusForbidden, "Resource not accessible by integration")
		}
		return serve(r)
	}
}

func (a *API) mint(r *http.Request) (int, any) {
	t := &Token{}
	if err := json.NewDecoder(r.Body).Decode(t); err != nil {
		return failure(http.StatusBadRequest, err.Error())
	}
	if a.ignoreScope {
		t = &Token{}
	}
	if len(t.Permissions) == 0 {
		t.Permissions = map[string]string{"contents": "write", "metadata": "read", "pull_requests": "write", "administration": "write"}
	}
	t.Value, t.Expires = "test"+rand.Text(), time.Now().Add(a.lifetime)
	a.tokens = append(a.tokens, t)
	var repositories []map[string]string
	for _, name := range t.Repositories {
		repositories = append(repositories, map[string]string{"name": name, "full_name": Owner + "/" + name})
	}
	return http.StatusCreated, map[string]any{
		"token": t.Value, "expires_at": t.Expires, "permissions": t.Permissions, "repositories": repositories,
	}
}

func (a *API) revoke(r *http.Request) (int, any) {
	a.live(bearer(r)).Revoked = true
	return http.StatusNoContent, nil
}

func (a *API) listPulls(r *http.Request) (int, any) {
	list := []map[string]string{}
	for _, pr := range a.pulls {
		if pr.Repository == Owner+"/"+r.PathValue("repo") && Owner+":"+pr.Head == r.FormValue("head") && pr.Base == r.FormValue("base") {
			list = append(list, map[string]string{"html_url": pr.URL})
		}
	}
	return http.StatusOK, list
}

func (a *API) createPull(r *http.Request) (int, any) {
	pr := PullRequest{Repository: Owner + "/" + r.PathValue("repo")}
	if err := json.NewDecoder(r.Body).Decode(&pr); err != nil {
		return failure(http.StatusBadRequest, err.Error())
	}
	exists := func(branch string) bool { return a.host.Ref(pr.Repository, "refs/heads/"+branch) != "" }
	if pr.Title == "" || !exists(pr.Head) || !exists(pr.Base) || slices.ContainsFunc(a.pulls, func(o PullRequest) bool {
		return o.Repository == pr.Repository && o.Head == pr.Head && o.Base == pr.Base
	}) {
		return failure(http.StatusUnprocessableEntity, "Validation Failed")
	}
	pr.URL = fmt.Sprintf("%s/%s/pull/%d", a.host.URL, pr.Repository, len(a.pulls)+1)
	a.pulls = append(a.pulls, pr)
	return http.StatusCreated, map[string]string{"html_url": pr.URL}
}
