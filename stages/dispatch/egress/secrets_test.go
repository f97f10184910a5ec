package egress_test

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

func worldWithSecret(t *testing.T) (w *world, secret string) {
	w = newWorld(t, `secrets: [{name: API_KEY, tenants: [default], hosts: [api.example.test]}]`)
	secret = "key" + rand.Text()
	w.config.Secrets[0].ValueFile = w.file("\uFEFF" + secret + "\r\n")
	return w, secret
}

func withSecret(grant egress.Grant) egress.Grant {
	grant.Secrets = []string{"API_KEY"}
	return grant
}

func TestASecretGoesOnlyToItsOwnHosts(t *testing.T) {
	w, secret := worldWithSecret(t)
	own, other := w.witness(api), w.witness("https://other.example.test")
	r := w.open(withSecret(tunneled("*.example.test"))) // its host is inspected all the same
	w.has(strings.Join(r.session.Env(), "\n"), "API_KEY=sluice-placeholder")
	w.lacks(fmt.Sprintf("%s %s", r.session.Env(), r.session.Files()), secret)
	if !slices.Contains(r.secrets, secret) {
		t.Error("the secret was not announced before the run")
	}

	w.has(r.get(api, "Authorization: Bearer sluice-placeholder"), "200")
	w.has(own.String(), "Authorization: Bearer "+secret)
	w.lacks(own.String(), "placeholder")
	w.has(r.get("https://other.example.test"), "200")
	w.lacks(other.String(), secret)
	w.has(r.get("http://api.example.test:443/"), "403", "only over HTTPS")

	w.must(os.WriteFile(w.config.Secrets[0].ValueFile, []byte("rotated-"+secret[5:]), 0o600))
	w.lacks(r.get(api), "rotated")
	w.has(own.String(), "Bearer rotated-")
	w.lacks(fmt.Sprint(r.close()), secret[5:])
}

func TestASecretNeedsItsGrantAndItsTenant(t *testing.T) {
	w, secret := worldWithSecret(t)
	host := w.witness(api)
	w.has(w.open(inspected("api.example.test")).get(api), "200")
	w.has(w.open(withSecret(egress.Grant{})).get(api), "Forbidden")
	w.lacks(host.String(), secret)
	if _, err := w.tryOpen("other", withSecret(egress.Grant{})); err == nil {
		t.Error("another tenant was given the secret")
	}
	w.must(os.Remove(w.config.Secrets[0].ValueFile))
	_, err := w.tryOpen("default", withSecret(egress.Grant{}))
	w.has(fmt.Sprint(err), "API_KEY", "cannot be read")
	w.lacks(fmt.Sprint(err), w.config.Secrets[0].ValueFile)
}

func TestACredentialDoesNotFollowARedirect(t *testing.T) {
	w, secret := worldWithSecret(t)
	w.serve(api, http.RedirectHandler("https://other.example.test/next", http.StatusTemporaryRedirect))
	other := w.witness("https://other.example.test")
	w.has(w.open(withSecret(inspected("*.example.test"))).get(api), "GET other.example.test/next")
	w.lacks(other.String(), secret)
}

func TestACredentialDoesNotComeBack(t *testing.T) {
	w, secret := worldWithSecret(t)
	w.config.Secrets[0].Header = "X-Api-Key"
	w.serve(api, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("X-Api-Key")
		w.Header().Set("X-Echo", key)
		w.Header().Set("X-"+key, "in a name")
		switch r.URL.Path {
		case "/split":
			for _, c := range key {
				fmt.Fprintf(w, "%c", c)
				w.(http.Flusher).Flush()
			}
		case "/base64":
			fmt.Fprint(w, base64.StdEncoding.EncodeToString([]byte(key)))
		case "/range":
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(key))
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			fmt.Fprint(z, key)
			z.Close()
		case "/brotli":
			w.Header().Set("Content-Encoding", "br")
		}
	}))
	r := w.open(withSecret(inspected("api.example.test")))
	for _, path := range []string{"/split", "/base64", "/range", "/gzip"} {
		reply := r.get(api+path, "Range: bytes=0-15", "Accept-Encoding: gzip, br")
		w.has(reply, "200", "X-Echo: [REDACTED:secret]", "\n[REDACTED:secret]")
		w.lacks(strings.ToUpper(reply), secret[3:12], strings.ToUpper(base64.StdEncoding.EncodeToString([]byte(secret[:15]))))
	}
	w.has(r.get(api+"/brotli"), "502")
}

func TestAVariableSecretIsHandedOverAndAnnounced(t *testing.T) {
	t.Setenv("TEST_DB_PASSWORD", "correct horse")
	r := newWorld(t, `secrets: [{name: DB_PASSWORD, tenants: ["*"], value_env: TEST_DB_PASSWORD, variable: true}]`).
		open(egress.Grant{Secrets: []string{"DB_PASSWORD"}})
	if !slices.Contains(r.session.Env(), "DB_PASSWORD=correct horse") || !slices.Equal(r.secrets, []string{"correct horse"}) {
		t.Errorf("env %q, announced %q", r.session.Env(), r.secrets)
	}
}

func TestAMaskedReplyGainsQuotesOnlyInYAML(t *testing.T) {
	w, secret := worldWithSecret(t)
	w.serve(api, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("Content-Type", r.Header.Get("Accept"))
		fmt.Fprintf(out, "error: %s\n", secret)
	}))
	r := w.open(withSecret(inspected("api.example.test")))
	w.has(r.get(api, "Accept: text/plain"), "error: [REDACTED")
	w.has(r.get(api, "Accept: application/yaml"), `error: "[REDACTED`)
}
