package intercept

import (
	"crypto/x509"
	"testing"
)

func TestAContinuedAuthorityIsTrustedAsTheFirstWas(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	first, err := Continue(nil)
	must(err)
	saved, err := first.Marshal()
	must(err)
	second, err := Continue(saved)
	must(err)
	issued, err := second.Issue("example.com")
	must(err)
	leaf, err := x509.ParseCertificate(issued.Certificate[0])
	must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(first.PEM())
	_, err = leaf.Verify(x509.VerifyOptions{DNSName: "example.com", Roots: roots})
	must(err)
}
