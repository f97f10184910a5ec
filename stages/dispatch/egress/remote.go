package egress

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/credentials"
)

// maxRemotes bounds the repositories of one execution, and so its minted tokens.
const maxRemotes = 200

type repositoryGrant struct {
	target.Repository
	pushBranch          string
	pullRequest, prefix bool
}

func parseRepositoryGrant(r Repository) (repositoryGrant, error) {
	parse := target.ParseRepository
	if r.Prefix {
		parse = target.ParsePrefix
	}
	repo, err := parse(r.URL)
	switch {
	case err != nil:
	case r.PushBranch != "" && r.Prefix:
		err = errors.New("a prefix cannot be pushed to")
	case r.PushBranch != "":
		err = target.CheckRef(r.PushBranch)
	case r.PullRequest:
		err = errors.New("a pull request needs a branch to push")
	}
	return repositoryGrant{repo, r.PushBranch, r.PullRequest, r.Prefix}, err
}

// A remote is a granted repository with its credential, if the tenant has one.
type remote struct {
	repositoryGrant
	session *Session
	host    *gitHost
	lease   credentials.Lease
	// noSuffix is set once the host turns out to know the repository without ".git".
	noSuffix atomic.Bool
}

// remote returns a repository's remote, or nil if the grant leaves it out.
func (s *Session) remote(repo target.Repository) (*remote, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.remotes[repo]; r != nil {
		return r, nil
	}
	var r *remote
	for _, grant := range s.repositories {
		if grant.Repository == repo && !grant.prefix {
			r = &remote{repositoryGrant: grant, session: s}
			break
		}
		if grant.prefix && repo.Within(grant.Repository) {
			r = &remote{repositoryGrant: repositoryGrant{Repository: repo}, session: s}
		}
	}
	if r == nil {
		return nil, nil
	}
	if len(s.remotes) == maxRemotes {
		return nil, refuse(RuleLimit, "an execution may reach at most %d repositories", maxRemotes)
	}
	for _, host := range s.gateway.gitHosts {
		if repo.Within(host.prefix) && access.Serves(host.tenants, s.exec.Tenant) &&
			(r.host == nil || len(host.prefix.Path) > len(r.host.prefix.Path)) {
			r.host = host
		}
	}
	if r.host != nil {
		scope := credentials.Scope{Repository: r.name(), Push: r.pushBranch != "", PullRequest: r.pullRequest}
		r.lease = r.host.source.Lease(scope, credentials.Observer{
			Secret: func(token string) { s.values.add(classGitToken, token) },
			Event: func(event credentials.Event) {
				s.exec.Record(Record{
					Call:       access.Call{Host: repo.Host, Port: repo.Port, Repository: repo.String()},
					Allowed:    true,
					Credential: &event,
				})
			},
		})
	}
	if s.remotes == nil {
		s.remotes = map[target.Repository]*remote{}
	}
	s.remotes[repo] = r
	return r, nil
}

func (r *remote) name() string { return strings.TrimPrefix(r.Path, "/") }

// url returns the URL of an action on the host, however git spelled the repository.
func (r *remote) url(action string) string {
	if r.noSuffix.Load() {
		return r.String() + "/" + action
	}
	return r.String() + ".git/" + action
}

// listRefs makes the first request of a fetch or a push, and learns from it how
// the host spells the repository.
func (r *remote) listRefs(ctx context.Context, service string, v2 bool) (*http.Response, error) {
	action := infoRefs + "?service=" + service
	resp, err := r.do(ctx, http.MethodGet, r.url(action), gitHeader("", v2), nil)
	if err != nil || resp.StatusCode != http.StatusNotFound || r.noSuffix.Load() {
		return resp, err
	}
	bare, err := r.do(ctx, http.MethodGet, r.String()+"/"+action, gitHeader("", v2), nil)
	if err != nil {
		return resp, nil
	}
	if bare.StatusCode != http.StatusOK {
		bare.Body.Close()
		return resp, nil
	}
	resp.Body.Close()
	r.noSuffix.Store(true)
	return bare, nil
}

// withToken calls use with the repository's token, and once more if the host
// rejects it and there is another: it may have been rotated or revoked early.
func (r *remote) withToken(ctx context.Context, use func(token string) error) error {
	var rejected string
	for range 2 {
		token, err := r.lease.Token(ctx)
		if err != nil {
			return refuse(RuleUpstream, "the credential for %s: %v", r.Repository, err)
		}
		if token == rejected {
			break
		}
		if err := use(token); !errors.Is(err, credentials.ErrRejected) {
			return err
		}
		r.lease.Reject(token)
		rejected = token
	}
	return refuse(RuleUpstream, "the host rejected the credential for %s; the operator should check it under git.credentials", r.Repository)
}

// do makes a request of the repository's own host. It sends only the headers
// that it is given, and opens the body anew for each attempt.
func (r *remote) do(ctx context.Context, method, url string, header http.Header, body func() io.Reader) (*http.Response, error) {
	var resp *http.Response
	send := func(token string) error {
		var content io.Reader
		if body != nil {
			content = body()
		}
		req, err := http.NewRequestWithContext(ctx, method, url, content)
		if err != nil {
			return err
		}
		req.Header = header.Clone()
		req.Header.Set("User-Agent", "git/2 (sluice)") // some hosts speak git only to a git
		if token != "" {
			req.Header.Set("Authorization", basicAuth(r.host.username, token))
		}
		resp, err = r.session.transport(r.host != nil).RoundTrip(req) //nolint:bodyclose // the caller closes it
		if err == nil && resp.StatusCode == http.StatusUnauthorized {
			resp.Body.Close()
			return credentials.ErrRejected
		}
		return err
	}
	if r.lease != nil {
		err := r.withToken(ctx, send)
		return resp, err
	}
	// A 401 is not passed on: git would only ask for a password.
	err := send("")
	if errors.Is(err, credentials.ErrRejected) {
		err = refuse(RuleUpstream, "%s does not exist, or needs a credential that tenant %s does not have under git.credentials",
			r.Repository, r.session.exec.Tenant)
	}
	return resp, err
}
