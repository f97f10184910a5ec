package signing

import (
	"path/filepath"
	"testing"
)

func TestASignatureIsForOneKindAndDigest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	made, err := CreateKey(path)
	if err != nil {
		t.Fatal(err)
	}
	key, err := ReadKey(path)
	if err != nil {
		t.Fatal(err)
	}
	trusted, signature := Trusted{"not a key", Public(made)}, Sign(key, "policy", "sha256:a")
	if err := trusted.Verify("policy", "sha256:a", signature); err != nil {
		t.Fatal(err)
	}
	for _, other := range [][3]string{
		{"plugin", "sha256:a", signature},
		{"policy", "sha256:b", signature},
		{"policy", "sha256:a", ""},
		{"policy", "sha256:a", "?"},
	} {
		if trusted.Verify(other[0], other[1], other[2]) == nil {
			t.Errorf("%q was accepted", other)
		}
	}
}
