package egress

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/internal/scan/known"
)

// The classes that are given to [Execution.OnSecret].
const (
	classGitToken   = "git-token"
	classIndexToken = "package-token"
	classSecret     = "secret"
)

// readSecret returns a named secret's present value, once it can be masked.
func (s *Session) readSecret(secret *secret) (string, error) {
	value, err := secret.value.Read()
	if err != nil {
		return "", refuse(RuleUpstream, "the secret %s: %v", secret.Name, err)
	}
	if secret.Variable {
		s.exec.OnSecret(classSecret, value) // the program holds it, so replies need no mask
		return value, nil
	}
	if !httpguts.ValidHeaderFieldValue(value) {
		return "", refuse(RuleUpstream, "the secret %s has several lines, so it cannot go in a header", secret.Name)
	}
	s.values.add(classSecret, value)
	return value, nil
}

// credentialHeaders returns the headers that the gateway adds for an origin.
func (s *Session) credentialHeaders(origin target.Origin, index *index) (http.Header, error) {
	h := http.Header{}
	for _, secret := range s.secrets {
		if !secret.hosts.Match(origin.Endpoint) || !s.granted(origin.Endpoint) {
			continue
		}
		if origin.Scheme != "https" && !secret.PlainHTTP {
			return nil, refuse(RuleGrant, "the secret %s goes to %s only over HTTPS", secret.Name, origin.Host)
		}
		value, err := s.readSecret(secret)
		if err != nil {
			return nil, err
		}
		h.Set(secret.Header, strings.ReplaceAll(secret.Format, valueMark, value))
	}
	if index != nil && !index.token.IsZero() {
		token, err := index.token.Read()
		if err != nil {
			return nil, refuse(RuleUpstream, "the token of the %s index: %v", index.kind, err)
		}
		s.values.add(classIndexToken, token)
		h.Set("Authorization", "Bearer "+token)
		if index.username != "" {
			h.Set("Authorization", basicAuth(index.username, token))
		}
	}
	return h, nil
}

func basicAuth(username, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))
}

// secretValues are the secrets that a session has added to requests.
type secretValues struct {
	announce func(class, value string)

	mu     sync.Mutex
	values []string
	set    *known.Set
}

// add returns only when the value is masked everywhere, even if another
// goroutine added it first.
func (v *secretValues) add(class, value string) {
	set := v.masker()
	v.mu.Lock()
	defer v.mu.Unlock()
	if !slices.Contains(v.values, value) {
		v.values = append(v.values, value)
		_ = set.Add(class, value) // credentials gives only values of a size that can be masked
		v.announce(class, value)
	}
}

func (v *secretValues) masker() *known.Set {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.set == nil {
		v.set = known.NewSet(nil) // no fingerprint is kept, so there is no key
	}
	return v.set
}

func (v *secretValues) maskText(text string) string {
	masked, _ := v.masker().Mask([]byte(text))
	return string(masked)
}

// maskHeader masks values, and drops a header whose name holds a secret.
func (v *secretValues) maskHeader(h http.Header) http.Header {
	v.mu.Lock()
	values := v.values
	v.mu.Unlock()
	out := make(http.Header, len(h))
	for name, list := range h {
		// A name has lost its letter case by now.
		if slices.ContainsFunc(values, func(s string) bool { return strings.Contains(strings.ToLower(name), strings.ToLower(s)) }) {
			continue
		}
		for _, value := range list {
			out.Add(name, v.maskText(value))
		}
	}
	return out
}
