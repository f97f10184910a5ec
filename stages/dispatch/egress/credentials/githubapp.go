package credentials

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/google/go-github/v60/github"
	"golang.org/x/time/rate"
)

const (
	// renewBefore is how long before its expiry a token is replaced.
	renewBefore = 5 * time.Minute
	// A program that keeps failing must not use up the app's rate limit.
	mintBurst, mintEvery = 5, time.Minute
)

// A GitHubApp mints installation tokens, each for one repository.
type GitHubApp struct {
	API *GitHub
	// ID is the app's id or client id.
	ID string
	// Key is the app's RSA private key, as PEM.
	Key Location
	// Installation is looked up for each lease when it is zero.
	Installation int64
}

// Lease implements [Source].
func (a *GitHubApp) Lease(scope Scope, o Observer) Lease {
	return &appLease{app: a, scope: scope, observer: o, installation: a.Installation, mints: rate.NewLimiter(rate.Every(mintEvery), mintBurst)}
}

type appLease struct {
	app      *GitHubApp
	scope    Scope
	observer Observer
	mints    *rate.Limiter

	mu           sync.Mutex
	installation int64
	current      *github.InstallationToken
	// minted keeps replaced tokens too: a transfer may still be using one.
	minted []*github.InstallationToken
	closed bool
}

func (l *appLease) Token(ctx context.Context) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return "", errors.New("the execution has ended")
	}
	if l.current == nil || time.Until(l.current.GetExpiresAt().Time) < renewBefore {
		if !l.mints.Allow() {
			return "", errors.New("too many tokens were asked for; try again in a minute")
		}
		token, err := l.mint(ctx)
		if err != nil {
			return "", err
		}
		l.current = token
	}
	return l.current.GetToken(), nil
}

func (l *appLease) Reject(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current.GetToken() == token {
		l.current = nil
	}
}

func (l *appLease) mint(ctx context.Context) (*github.InstallationToken, error) {
	owner, name, err := splitRepository(l.scope.Repository)
	if err != nil {
		return nil, err
	}
	jwt, err := l.app.jwt()
	if err != nil {
		return nil, fmt.Errorf("the GitHub App's private key: %w", err)
	}
	if l.installation == 0 {
		err := l.app.API.call(ctx, jwt, func(c *github.Client) error {
			found, _, err := c.Apps.FindRepositoryInstallation(ctx, owner, name)
			l.installation = found.GetID()
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("finding the GitHub App's installation on %s: %w", l.scope.Repository, err)
		}
	}
	// Neither list may be empty: GitHub would grant all that the installation has.
	want := &github.InstallationTokenOptions{Repositories: []string{name}, Permissions: l.scope.permissions()}
	var token *github.InstallationToken
	err = l.app.API.call(ctx, jwt, func(c *github.Client) (err error) {
		// A token that was minted but never heard of could not be revoked.
		token, _, err = c.Apps.CreateInstallationToken(context.WithoutCancel(ctx), l.installation, want)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("minting a token for %s: %w", l.scope.Repository, err)
	}
	if n := len(token.GetToken()); n < minSecretBytes || n > maxSecretBytes {
		return nil, errors.New("GitHub's reply holds no token")
	}
	l.observer.Secret(token.GetToken())
	l.minted = append(l.minted, token)
	l.report("minted", token)
	if !l.scope.covers(token) {
		return nil, fmt.Errorf("GitHub minted a token whose scope is not %s alone with the permissions asked for, so it was not used", l.scope.Repository)
	}
	return token, nil
}

func (l *appLease) Close(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, token := range l.minted {
		err := l.app.API.call(ctx, token.GetToken(), func(c *github.Client) error {
			_, err := c.Apps.RevokeInstallationToken(ctx)
			return err
		})
		if err != nil && !errors.Is(err, ErrRejected) {
			l.report("revoke-failed", token)
			errs = append(errs, fmt.Errorf("revoking the token for %s: %w", l.scope.Repository, err))
			continue
		}
		l.report("revoked", token)
	}
	l.minted, l.current, l.closed = nil, nil, true
	return errors.Join(errs...)
}

func (l *appLease) report(action string, token *github.InstallationToken) {
	l.observer.Event(Event{
		Action: action, Repository: l.scope.Repository,
		Permissions: permissionMap(token.Permissions), Expires: token.GetExpiresAt().Time,
	})
}

func (s Scope) permissions() *github.InstallationPermissions {
	p := &github.InstallationPermissions{Contents: new("read"), Metadata: new("read")}
	if s.Push {
		p.Contents = new("write")
	}
	if s.PullRequest {
		p.PullRequests = new("write")
	}
	return p
}

// covers reports whether a token allows no more than the scope. The owner is
// checked too, since a token is asked for by the repository's bare name.
func (s Scope) covers(token *github.InstallationToken) bool {
	want, got := permissionMap(s.permissions()), permissionMap(token.Permissions)
	for name, level := range got {
		if want[name] != level {
			return false
		}
	}
	return len(got) > 0 && len(token.Repositories) == 1 && strings.EqualFold(token.Repositories[0].GetFullName(), s.Repository)
}

func permissionMap(p *github.InstallationPermissions) map[string]string {
	var m map[string]string
	data, _ := json.Marshal(p) // a struct of strings always encodes
	_ = json.Unmarshal(data, &m)
	return m
}

// jwt signs the app's identity. It is dated a minute back, for clock drift.
func (a *GitHubApp) jwt() (string, error) {
	key, err := a.privateKey()
	if err != nil {
		return "", err
	}
	now := time.Now()
	claims, err := json.Marshal(map[string]any{"iss": a.ID, "iat": now.Add(-time.Minute).Unix(), "exp": now.Add(8 * time.Minute).Unix()})
	if err != nil {
		return "", err
	}
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	return signed + "." + encode(signature), err
}

func (a *GitHubApp) privateKey() (*rsa.PrivateKey, error) {
	text, err := a.Key.Read()
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*rsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("it is not an RSA key in PEM form")
}
