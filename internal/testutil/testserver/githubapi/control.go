package githubapi

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"time"
)

// Tokens returns every token that was minted.
func (a *API) Tokens() []Token {
	a.mu.Lock()
	defer a.mu.Unlock()
	var tokens []Token
	for _, t := range a.tokens {
		tokens = append(tokens, *t)
	}
	return tokens
}

// PullRequests returns every pull request that was opened.
func (a *API) PullRequests() []PullRequest {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.pulls)
}

// SetLifetime sets how long new tokens last.
func (a *API) SetLifetime(d time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lifetime = d
}

// Expire ends every token now, sooner than its holder was told.
func (a *API) Expire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.tokens {
		t.Expires = time.Now()
	}
}

// IgnoreScope makes new tokens open all that the installation has.
func (a *API) IgnoreScope() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ignoreScope = true
}

// RateLimit answers one more request with a status and headers.
func (a *API) RateLimit(status int, header http.Header) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.limited = append(a.limited, func(w http.ResponseWriter) {
		maps.Copy(w.Header(), header)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, `{"message": "API rate limit exceeded"}`)
	})
}
