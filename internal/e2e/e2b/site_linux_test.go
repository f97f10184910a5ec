package e2b

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/preview"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

const domain = "sandboxes.test"

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func file(tb testing.TB, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "file")
	must(tb, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func options(tb testing.TB) server.Options {
	tb.Helper()
	o := servertest.Options(tb)
	o.HTTP = "127.0.0.1:0"
	return o
}

func onGVisor(tb testing.TB) server.Options {
	tb.Helper()
	o := options(tb)
	o.Config.Dispatch.Backends, o.Config.Dispatch.Runsc = []string{"gvisor"}, testenv.Tool(tb, "runsc")
	return o
}

// byURL returns the variables that point an SDK at a server that has no users.
func byURL(s *servertest.Server) []string {
	return []string{"E2B_API_KEY=any", "E2B_API_URL=" + s.HTTPURL(), "E2B_SANDBOX_URL=" + s.HTTPURL(), "E2B_VOLUME_API_URL=" + s.HTTPURL()}
}

// withDomain gives a server a wildcard certificate, and returns the variables that point an SDK at its domain.
func withDomain(tb testing.TB, o *server.Options, port int) []string {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	sign := func(subject, issuer *x509.Certificate) string {
		subject.NotBefore, subject.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, subject, issuer, key.Public(), key)
		must(tb, err)
		return file(tb, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	}
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	trusted := sign(authority, authority)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(tb, err)
	o.Config.HTTP.CertFile = sign(&x509.Certificate{Subject: pkix.Name{CommonName: domain}, DNSNames: []string{"*." + domain}}, authority)
	o.Config.HTTP.KeyFile = file(tb, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	// No other process is in this network namespace, so a fixed port is free.
	o.HTTP = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	withPort := net.JoinHostPort(domain, strconv.Itoa(port))
	o.Config.Previews.URL = preview.Base("https://*." + withPort)
	return []string{"E2B_DOMAIN=" + withPort, "SSL_CERT_FILE=" + trusted, "NODE_EXTRA_CA_CERTS=" + trusted}
}

// sdks returns the folder in which E2B's SDKs are installed.
func sdks(tb testing.TB) string {
	tb.Helper()
	dir := filepath.Join(testenv.Root(tb), ".tools", "e2b")
	if _, err := os.Stat(filepath.Join(dir, "installed")); err != nil {
		tb.Fatal("this test needs E2B's SDKs: run `make tools`")
	}
	return dir
}

// run runs a program with these variables and no others, and returns what it printed.
func run(tb testing.TB, env []string, args ...string) string {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), args[0], args[1:]...)
	cmd.Env = append([]string{"SDKS=" + sdks(tb)}, env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		tb.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func python(tb testing.TB, env []string, args ...string) string {
	tb.Helper()
	return run(tb, env, append([]string{filepath.Join(sdks(tb), "bin", "python"), "-B"}, args...)...)
}
