// Package signing keeps Ed25519 keys in files, and signs the revisions of policy and plugins with them.
package signing

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// CreateKey writes a new private key as PEM. It never replaces a file.
func CreateKey(path string) (ed25519.PrivateKey, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	// Linking a finished file into place means that no reader sees half a key.
	file, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), file.Sync(), file.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(file.Name(), path); errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s: %w", path, fs.ErrExist)
	} else if err != nil {
		return nil, err
	}
	return key, nil
}

// ReadKey reads a private key from a PEM file.
func ReadKey(path string) (ed25519.PrivateKey, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 private key in PEM: `sluice keygen FILE` makes one", path)
}

// Public returns the public half of a key, as configuration names it.
func Public(key ed25519.PrivateKey) string {
	return base64.StdEncoding.EncodeToString(key.Public().(ed25519.PublicKey))
}

// CheckPublic reports whether text is a public key.
func CheckPublic(text string) error {
	if key, err := base64.StdEncoding.DecodeString(text); err != nil || len(key) != ed25519.PublicKeySize {
		return errors.New("not a public key as `sluice keygen` prints it")
	}
	return nil
}

func statement(kind, digest string) []byte {
	return fmt.Appendf(nil, "sluice %s 1\n%s\n", kind, digest)
}

// Sign vouches for the policy or plugin with a digest.
func Sign(key ed25519.PrivateKey, kind, digest string) string {
	return base64.StdEncoding.EncodeToString(ed25519.Sign(key, statement(kind, digest)))
}

// Trusted is a list of public keys. If it is empty, no signature is required.
type Trusted []string

// Verify returns an error unless a trusted key made the signature.
func (t Trusted) Verify(kind, digest, signature string) error {
	if len(t) == 0 {
		return nil
	}
	if signature == "" {
		return fmt.Errorf("this server requires a signed %s: push it with --key FILE", kind)
	}
	decoded, _ := base64.StdEncoding.DecodeString(signature)
	for _, text := range t {
		key, _ := base64.StdEncoding.DecodeString(text)
		if len(key) == ed25519.PublicKeySize && ed25519.Verify(key, statement(kind, digest), decoded) {
			return nil
		}
	}
	return fmt.Errorf("the %s is not signed by a key that this server trusts", kind)
}
