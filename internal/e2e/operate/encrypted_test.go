package operate

import (
	"archive/zip"
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

func TestEncryptedBackups(t *testing.T) {
	t.Parallel()
	options := timeless(t)
	options.Stages = []string{broker.Admission}
	source, dir := servertest.Start(t, options), t.TempDir()
	content := make([]byte, 300<<10) // Several of age's chunks.
	rand.Read(content)
	object, err := source.Client.Upload(within(t), bytes.NewReader(content))
	check(t, err)
	write := func(name string, text []byte) string {
		check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		return filepath.Join(dir, name)
	}
	newKey := func(name string) (*age.HybridIdentity, string) {
		identity, err := age.GenerateHybridIdentity()
		check(t, err)
		return identity, write(name, []byte("# A comment.\r\n"+identity.String()+"\r\n"))
	}
	first, firstFile := newKey("first.key")
	second, secondFile := newKey("second.key")
	_, otherFile := newKey("other.key")
	backup := func(name string, flags ...string) []string {
		return append([]string{"backup", filepath.Join(dir, name), "--server", source.URL(), "--data", source.DataDir}, flags...)
	}
	verify := func(name string, flags ...string) []string {
		return append([]string{"restore", filepath.Join(dir, name), "--check"}, flags...)
	}

	succeed(t, backup("plain")...)
	succeed(t, backup("keyed", "--recipient", first.Recipient().String(),
		"--recipients-file", write("second.pub", []byte(second.Recipient().String())))...)
	succeed(t, backup("phrased", "--passphrase-file", write("phrase", []byte("open sesame\n")))...)
	succeed(t, verify("keyed", "--identity", otherFile, "--identity", firstFile)...)
	succeed(t, verify("phrased", "--passphrase-file", write("same", []byte("open sesame")))...)

	keyed, err := os.ReadFile(filepath.Join(dir, "keyed"))
	check(t, err)
	plain, err := os.ReadFile(filepath.Join(dir, "plain"))
	check(t, err)
	if sample := content[1000:1020]; !bytes.Contains(plain, sample) || bytes.Contains(keyed, sample) {
		t.Error("the upload must show in the plain backup, and only there")
	}
	decrypted, err := age.Decrypt(bytes.NewReader(keyed), first)
	check(t, err)
	archive, err := io.ReadAll(decrypted)
	check(t, err)
	_, err = zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(t, err)

	write("cut", keyed[:len(keyed)-100])
	keyed[len(keyed)/2]++
	write("flipped", keyed)
	for want, args := range map[string][]string{
		"is encrypted: give --identity":   verify("keyed"),
		"the private key of none of them": verify("keyed", "--identity", otherFile),
		"encrypted with a passphrase":     verify("phrased", "--identity", firstFile),
		"is not encrypted":                verify("plain", "--identity", firstFile),
		"damaged, or was cut short":       verify("cut", "--identity", firstFile),
		"the file is damaged":             verify("flipped", "--identity", firstFile),
		"starts with AGE-SECRET-KEY-":     verify("keyed", "--identity", filepath.Join(dir, "second.pub")),
		"has a private key":               backup("refused", "--recipients-file", firstFile),
		"starts with age1":                backup("refused", "--recipient", ""),
		"a passphrase on one line":        backup("refused", "--passphrase-file", write("empty", nil)),
		"would not be encrypted":          backup("refused", "--passphrase-file", ""),
	} {
		if out, code := command(t, args...); code == 0 || !strings.Contains(out, want) || strings.Contains(out, first.String()) {
			t.Errorf("want %q, got exit %d: %s", want, code, out)
		}
	}
	if left, _ := filepath.Glob(filepath.Join(dir, ".sluice-*")); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}

	options = timeless(t)
	options.Stages = []string{broker.Admission}
	succeed(t, "restore", filepath.Join(dir, "keyed"), "--identity", secondFile, "--data", options.DataDir)
	var downloaded bytes.Buffer
	check(t, servertest.Start(t, options).Client.Download(within(t), object, &downloaded))
	if !bytes.Equal(downloaded.Bytes(), content) {
		t.Error("the upload has changed")
	}
}

// The file is what the last release of format 1 made of the data folder of that name.
func TestABackupOfFormat1Restores(t *testing.T) {
	t.Parallel()
	_, held := openFolder(t, "testdata/data/format-1")
	options := timeless(t)
	succeed(t, "restore", "testdata/backups/format-1.zip", "--data", options.DataDir)
	restored := servertest.Start(t, options)
	checkContents(t, restored.Client, restored.Admin, held)
}
