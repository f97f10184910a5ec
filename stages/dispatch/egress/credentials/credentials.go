// Package credentials obtains the tokens that the egress gateway adds to
// requests: from a variable, from a file, or minted by a GitHub App for one
// repository. No error of its own holds a secret. It imports nothing of Sluice.
package credentials

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/sluice-run/sluice/internal/textfile"
)

// A secret outside these sizes could not be masked.
const (
	minSecretBytes = 4
	maxSecretBytes = 16 << 10
)

// A Location says where a secret is kept: in one of a variable and a file.
type Location struct {
	Env, File string
}

// IsZero reports that no place is named.
func (l Location) IsZero() bool { return l == Location{} }

// Read returns the secret as it is now, so a rotated file takes effect at
// once. A byte-order mark and the space around the value are dropped.
func (l Location) Read() (string, error) {
	value, place := os.Getenv(l.Env), "the variable "+l.Env
	if l.File != "" {
		var err error
		if value, err = readFile(l.File); err != nil {
			// Tenants see this error, and the worker's paths are not theirs to know.
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err
			}
			return "", fmt.Errorf("its file cannot be read on the worker: %w", err)
		}
		place = "its file"
	}
	value = strings.TrimSpace(string(textfile.Decode([]byte(value))))
	switch {
	case value == "":
		return "", fmt.Errorf("%s is empty or not set on the worker", place)
	case len(value) < minSecretBytes || len(value) > maxSecretBytes:
		return "", fmt.Errorf("%s must hold from %d to %d bytes", place, minSecretBytes, maxSecretBytes)
	case strings.ContainsRune(value, 0):
		return "", fmt.Errorf("%s holds a NUL byte; save it as UTF-8", place)
	}
	return value, nil
}

func readFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 2*maxSecretBytes))
	return string(data), err
}

// A Scope is the least that a token must allow.
type Scope struct {
	// Repository is "owner/name".
	Repository  string
	Push        bool
	PullRequest bool
}

// An Event is a step in the life of a minted token. It holds no secret.
type Event struct {
	// Action is "minted", "revoked" or "revoke-failed".
	Action      string
	Repository  string
	Permissions map[string]string
	Expires     time.Time
}

// An Observer follows a lease.
type Observer struct {
	// Secret is told each token before its first use, and may be told it again.
	Secret func(token string)
	Event  func(Event)
}

// A Source lends tokens. It is safe for concurrent use.
type Source interface {
	// Lease does no work until the first token is asked for.
	Lease(Scope, Observer) Lease
}

// A Lease is one execution's use of a source. It is safe for concurrent use.
type Lease interface {
	// Token returns a token that is not about to expire.
	Token(ctx context.Context) (string, error)
	// Reject notes that the host refused a token, so that Token finds another if it can.
	Reject(token string)
	// Close revokes every token that was minted.
	Close(ctx context.Context) error
}

// Lease lends the stored token, whose scope is whatever its issuer gave it.
func (l Location) Lease(_ Scope, o Observer) Lease { return stored{l, o} }

type stored struct {
	location Location
	observer Observer
}

func (s stored) Token(context.Context) (string, error) {
	token, err := s.location.Read()
	if err == nil {
		s.observer.Secret(token)
	}
	return token, err
}

func (stored) Reject(string) {}

func (stored) Close(context.Context) error { return nil }
