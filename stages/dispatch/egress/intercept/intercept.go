// Package intercept holds the TLS side of inspection: an authority that lives
// for one sandbox, and a reader of the name that a client asks for. It
// imports nothing of Sluice.
package intercept

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/textfile"
)

// HandshakeByte is the first byte that a TLS client sends.
const HandshakeByte = 0x16

// An Authority signs certificates that one sandbox trusts. Its keys are only
// ever in memory, or encrypted beside a saved sandbox.
type Authority struct {
	cert         *x509.Certificate
	key, leafKey *ecdsa.PrivateKey
}

// NewAuthority makes an authority with fresh keys.
func NewAuthority() (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := certificate("Sluice egress gateway")
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	return &Authority{cert, key, leafKey}, err
}

// Marshal returns the authority with its key, for [Continue].
func (a *Authority) Marshal() ([]byte, error) {
	key, err := a.key.Bytes()
	return append(key, a.cert.Raw...), err
}

// Continue returns a marshaled authority, or a new one if there is none or it is about to expire.
func Continue(marshaled []byte) (*Authority, error) {
	const keyBytes = 32
	a, err := NewAuthority()
	if err != nil || len(marshaled) < keyBytes {
		return a, err
	}
	cert, err := x509.ParseCertificate(marshaled[keyBytes:])
	if err != nil || time.Until(cert.NotAfter) < 24*time.Hour {
		return a, err
	}
	a.cert = cert
	a.key, err = ecdsa.ParseRawPrivateKey(elliptic.P256(), marshaled[:keyBytes])
	return a, err
}

// PEM returns the authority's certificate.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.cert.Raw})
}

// Issue returns a server certificate for names and addresses.
func (a *Authority) Issue(hosts ...string) (*tls.Certificate, error) {
	template := certificate("Sluice inspected host")
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, a.leafKey.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}, err
}

// certificate is dated well back, since a restored guest's clock may lag.
func certificate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().AddDate(0, 0, -30),
		NotAfter:              time.Now().AddDate(0, 0, 30),
		BasicConstraintsValid: true,
	}
}

// SystemRoots returns this machine's bundle of authorities, if it has one.
var SystemRoots = sync.OnceValue(func() []byte {
	for _, path := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		if data, err := os.ReadFile(path); err == nil {
			return Certificates(data)
		}
	}
	return nil
})

// Certificates returns the certificates of a PEM file, without any key that
// was kept beside them.
func Certificates(data []byte) []byte {
	var out []byte
	for block, rest := pem.Decode(textfile.Decode(data)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			out = append(out, pem.EncodeToMemory(block)...)
		}
	}
	return out
}

// ServerName reads a ClientHello, and returns the name that it asks for and all
// the bytes that were read.
func ServerName(r io.Reader) (name string, read []byte, err error) {
	var seen bytes.Buffer
	found := errors.New("found")
	err = tls.Server(readOnly{r: io.TeeReader(io.LimitReader(r, 128<<10), &seen)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, found
		},
	}).Handshake()
	if !errors.Is(err, found) {
		return "", nil, err
	}
	return name, seen.Bytes(), nil
}

// readOnly is as much of a connection as a handshake uses before it answers.
type readOnly struct {
	net.Conn
	r io.Reader
}

func (c readOnly) Read(p []byte) (int, error) { return c.r.Read(p) }
func (readOnly) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
