package web_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/browsertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

// TestWithNoUsers covers a server with no configuration, where a request with no login runs code.
func TestWithNoUsers(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.HTTP = server.HTTPAuto
	s := servertest.Start(t, options)
	browser, anyone := browsertest.Start(t), as(s, "")
	port := s.HTTPAddr().(*net.TCPAddr).Port

	t.Run("the link signs in once", func(t *testing.T) {
		anyone.want(t, "POST /console/api/status", "{}", http.StatusUnauthorized)
		anyone.want(t, "POST /console/api/sign-in", "{}", http.StatusUnauthorized)
		anyone.want(t, "POST /console/api/sign-in", `{"link": "GUESS"}`, http.StatusUnauthorized)
		page := browser.Open(t, s.ConsoleURL())
		page.Await("main", "Nothing has run yet")
		contains(t, page.Text(".who"), "sluice-admin")
		lacks(t, fmt.Sprint(page.Eval("location.href")), "link")
		shoot(t, page, "empty")
		for i, text := range []string{"Nothing is waiting", "is live", "Nothing finished", "the default policy", "The queues are empty"} {
			page.Press(fmt.Sprint(i + 2))
			page.Await("main", text)
		}
		wantNoProblems(t, page)

		// Even a mistake in the console's own script could not turn text into markup.
		contains(t, fmt.Sprint(page.Eval(`try { document.body.innerHTML = "<b>" } catch (e) { e.message }`)), "TrustedHTML")

		page.Click("#sign-out")
		page.Await("h1", "Sign in")
		page.Go(s.ConsoleURL())
		page.Await("[role=alert]", "has been used")
		shoot(t, page, "sign-in")
	})

	t.Run("other sites cannot call", func(t *testing.T) {
		const attempt = `fetch(%q, {method: "POST", mode: "no-cors", body: '{"id": "forged", "language": "bash", "code": "true"}'}).then(r => r.status)`
		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<p>elsewhere") }))
		defer site.Close()
		page := browser.Open(t, site.URL)
		page.Eval(fmt.Sprintf(attempt, s.HTTPURL()+"/v1/submit"))
		page.Go(strings.Replace(site.URL, "127.0.0.1", "other.test", 1))
		page.Eval(fmt.Sprintf(attempt, s.HTTPURL()+"/v1/submit"))
		// After DNS rebinding, the page and the server have one origin.
		page.Go(fmt.Sprintf("http://rebound.test:%d/healthz", port))
		if status := page.Eval(fmt.Sprintf(attempt, "/v1/submit")); status != 401.0 {
			t.Errorf("a rebound page got %v", status)
		}
		anyone.want(t, "GET /metrics", "", http.StatusOK)
		anyone.with("Host", "rebound.test").want(t, "GET /metrics", "", http.StatusForbidden)
		anyone.with("Origin", "null").want(t, "POST /v1/run", answer, http.StatusForbidden)
		anyone.with("Sec-Fetch-Site", "same-site").want(t, "GET /v1/objects/x", "", http.StatusForbidden)
		for _, header := range []string{"X-Forwarded-For", "X-Real-Ip", "Via"} {
			anyone.with(header, "192.0.2.1").want(t, "POST /v1/run", answer, http.StatusUnauthorized)
			anyone.with(header, "192.0.2.1").want(t, "GET /metrics", "", http.StatusForbidden)
		}
		anyone.want(t, "POST /v1/get", `{"id": "forged"}`, http.StatusOK, "not_found")

		// The same attempt works from the server's own origin, so the guard is what stopped it.
		page.Go(s.HTTPURL() + "/healthz")
		page.Eval(fmt.Sprintf(attempt, "/v1/submit"))
		anyone.with("Host", fmt.Sprint("localhost:", port)).want(t, "POST /v1/get",
			`{"id": "forged", "wait": "2m"}`, http.StatusOK, "succeeded", `"caller":"anonymous"`)
	})

	t.Run("off loopback, with TLS", func(t *testing.T) {
		// httptest has a certificate for 127.0.0.1, and a client that trusts it.
		lender := httptest.NewTLSServer(nil)
		defer lender.Close()
		key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
		must(t, err)
		options := s.Join(broker.Admission)
		options.HTTP = "0.0.0.0:0"
		options.Config.HTTP.CertFile = file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
		options.Config.HTTP.KeyFile = file(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
		exposed := servertest.Start(t, options)
		lacks(t, exposed.ConsoleURL(), "link")
		c := caller{base: fmt.Sprint("https://127.0.0.1:", exposed.HTTPAddr().(*net.TCPAddr).Port), client: lender.Client()}
		c.want(t, "GET /console/", "", http.StatusOK)
		c.want(t, "POST /v1/run", answer, http.StatusUnauthorized)
		c.name, c.password = "made", "up"
		c.want(t, "POST /v1/run", answer, http.StatusUnauthorized)
	})
}
