package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/sluice-run/sluice/internal/textfile"
)

// ageMark is how every file in age's format starts.
const ageMark = "age-encryption.org/"

// A Lock says who can read a backup. With nothing set, the backup is not encrypted.
type Lock struct {
	// Recipients are public keys of age, and RecipientFiles have one on each line.
	Recipients, RecipientFiles []string
	PassphraseFile             string
}

// Encrypt returns a writer that encrypts to out as it goes. Close it to finish the file; out stays open.
func (l Lock) Encrypt(out io.Writer) (io.WriteCloser, error) {
	recipients, err := l.parse()
	if err != nil {
		return nil, err
	}
	if len(recipients) == 0 {
		return plain{out}, nil
	}
	encrypted, err := age.Encrypt(out, recipients...)
	if err != nil {
		return nil, fmt.Errorf("cannot encrypt: %w", err)
	}
	return encrypted, nil
}

type plain struct{ io.Writer }

func (plain) Close() error { return nil }

func (l Lock) parse() (recipients []age.Recipient, err error) {
	add := func(source string, text []byte) error {
		if bytes.Contains(text, []byte("AGE-SECRET-KEY-")) {
			return fmt.Errorf("%s has a private key: give its public key, which `age-keygen -y` prints", source)
		}
		parsed, err := age.ParseRecipients(bytes.NewReader(text)) //nolint:staticcheck // Operators' X25519 keys must work too.
		if err != nil {
			return fmt.Errorf("%s: %w; a public key of age starts with age1", source, err)
		}
		recipients = append(recipients, parsed...)
		return nil
	}
	for _, key := range l.Recipients {
		if err := add("--recipient", []byte(key)); err != nil {
			return nil, err
		}
	}
	for _, path := range l.RecipientFiles {
		text, err := textfile.Read(path)
		if err == nil {
			err = add(path, text)
		}
		if err != nil {
			return nil, err
		}
	}
	if l.PassphraseFile == "" {
		return recipients, nil
	}
	passphrase, err := readPassphrase(l.PassphraseFile)
	if err != nil {
		return nil, err
	}
	recipient, err := age.NewScryptRecipient(passphrase)
	return append(recipients, recipient), err
}

func readPassphrase(path string) (string, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", err
	}
	passphrase := strings.TrimRight(string(text), "\n")
	if passphrase == "" || strings.Contains(passphrase, "\n") {
		return "", fmt.Errorf("%s must hold a passphrase on one line", path)
	}
	return passphrase, nil
}

// Keys are what may open an encrypted backup.
type Keys struct {
	// IdentityFiles hold private keys, as age-keygen writes them.
	IdentityFiles  []string
	PassphraseFile string
}

func (k Keys) parse() (identities []age.Identity, err error) {
	for _, path := range k.IdentityFiles {
		text, err := textfile.Read(path)
		if err != nil {
			return nil, err
		}
		parsed, err := age.ParseIdentities(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w; a private key of age starts with AGE-SECRET-KEY-", path, err)
		}
		identities = append(identities, parsed...)
	}
	if k.PassphraseFile == "" {
		return identities, nil
	}
	passphrase, err := readPassphrase(k.PassphraseFile)
	if err != nil {
		return nil, err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	return append(identities, identity), err
}

// decrypt returns a backup's plain content. It is decrypted in memory, a piece at a time, as it is read.
func (k Keys) decrypt(path string, file io.ReaderAt, size int64) (io.ReaderAt, int64, error) {
	identities, err := k.parse()
	if err != nil {
		return nil, 0, err
	}
	start := make([]byte, len(ageMark))
	if _, err := file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	switch encrypted := string(start) == ageMark; {
	case !encrypted && len(identities) == 0:
		return file, size, nil
	case !encrypted: // Whoever gives a key expects a file that no one else could read.
		return nil, 0, fmt.Errorf("%s is not encrypted, or its start is damaged: a plain backup needs no key", path)
	case len(identities) == 0:
		return nil, 0, fmt.Errorf("%s is encrypted: give --identity or --passphrase-file", path)
	}
	content, size, err := age.DecryptReaderAt(file, size, identities...)
	if mismatch, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		if slices.Contains(mismatch.StanzaTypes, "scrypt") {
			return nil, 0, fmt.Errorf("%s was encrypted with a passphrase, and --passphrase-file does not give that one", path)
		}
		return nil, 0, fmt.Errorf("%s was encrypted to public keys, and --identity gives the private key of none of them", path)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%s is damaged, or was cut short: %w", path, err)
	}
	return authenticated{content}, size, nil
}

// authenticated explains a failure to read from an encrypted file whose key is right.
type authenticated struct{ io.ReaderAt }

func (a authenticated) ReadAt(p []byte, offset int64) (int, error) {
	n, err := a.ReaderAt.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("the file is damaged: %w", err)
	}
	return n, err
}
