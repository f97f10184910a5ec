package cluster

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

const (
	authorityCert = "ca.crt"
	authorityKey  = "ca.key"
)

func (f *Folder) createAuthority() error {
	return writeCertificate(f.path(authorityCert), f.path(authorityKey), nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sluice cluster authority"}, NotAfter: time.Now().AddDate(20, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Renew gives each node a new certificate, good for two years. A node shows it to
// clients and to the other nodes, which admit no one without one.
func (f *Folder) Renew() error {
	authority, err := tls.LoadX509KeyPair(f.path(authorityCert), f.path(authorityKey))
	if err != nil {
		return fmt.Errorf("the certificate authority: %w", err)
	}
	trusted, err := os.ReadFile(f.path(authorityCert))
	if err != nil {
		return err
	}
	for _, node := range f.Nodes {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: node.Name},
			NotAfter:              time.Now().AddDate(2, 0, 0),
			BasicConstraintsValid: true,
			KeyUsage:              x509.KeyUsageDigitalSignature,
			ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}
		for _, name := range append([]string{node.Host}, node.Aliases...) {
			if address := net.ParseIP(name); address != nil {
				template.IPAddresses = append(template.IPAddresses, address)
			} else {
				template.DNSNames = append(template.DNSNames, name)
			}
		}
		dir := f.NodeDir(node)
		if err := errors.Join(
			writeCertificate(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), &authority, template),
			writeFile(filepath.Join(dir, authorityCert), trusted),
		); err != nil {
			return err
		}
	}
	return nil
}

// writeCertificate makes a key and its certificate, which signs itself if there is no authority.
func writeCertificate(certPath, keyPath string, authority *tls.Certificate, template *x509.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	parent, signer := template, crypto.PrivateKey(key)
	if authority != nil {
		parent, signer = authority.Leaf, authority.PrivateKey
	}
	template.NotBefore = time.Now().Add(-time.Hour) // This allows for clock skew.
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return errors.Join(
		writeFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
		writeFile(certPath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
	)
}
