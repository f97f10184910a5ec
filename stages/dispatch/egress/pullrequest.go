package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/access/target"
	"github.com/sluice-run/sluice/stages/dispatch/egress/credentials"
)

// A PullRequest asks to merge a repository's granted branch into Base, which is
// its default branch when empty.
type PullRequest struct {
	Repository        string
	Title, Body, Base string
	Draft             bool
}

// PullRequest returns the URL of the open pull request for the granted branch,
// opening one unless an earlier attempt did. It is judged, scanned and recorded
// like any call, and each of its errors is a [*refusal.Error].
func (s *Session) PullRequest(ctx context.Context, pr PullRequest) (string, error) {
	if !s.enter() {
		return "", asRefusal(net.ErrClosed)
	}
	defer s.active.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()

	// The caller makes this call, so it is not counted against the program's.
	c := &call{session: s, Record: Record{Call: access.Call{Kind: access.KindPullRequest, Method: http.MethodPost}}}
	link, err := c.pullRequest(ctx, pr)
	c.end(err)
	if err != nil {
		return "", asRefusal(err)
	}
	return link, nil
}

func (c *call) pullRequest(ctx context.Context, pr PullRequest) (link string, err error) {
	repo, err := target.ParseRepository(pr.Repository)
	if err == nil && pr.Base != "" {
		err = target.CheckRef(pr.Base)
	}
	if err != nil {
		return "", refuse(RuleProtocol, "%v", err)
	}
	c.aim(repo.Endpoint)
	c.Call.Repository = repo.String()
	r, err := c.session.remote(repo)
	switch {
	case err != nil:
		return "", err
	case r == nil || !r.pullRequest:
		return "", refuse(RuleGrant, "a pull request on %s is not granted to this execution", repo)
	case r.host == nil || r.host.api == nil:
		return "", refuse(RuleGrant, "a pull request needs GitHub's API, and no credential for %s has a github_app or an api_url", repo)
	}
	c.Call.Ref.Name = branchPrefix + r.pushBranch
	if err := c.judge(ctx); err != nil {
		return "", err
	}
	text := strings.Join([]string{pr.Title, pr.Body, pr.Base, r.pushBranch}, "\n")
	if err := c.session.inspect(ctx, ToPullRequest, "the pull request", strings.NewReader(text)); err != nil {
		return "", err
	}
	c.BytesOut = int64(len(text))
	if err := c.announce(); err != nil {
		return "", err
	}
	err = r.withToken(ctx, func(token string) (err error) {
		link, err = r.host.api.OpenPullRequest(ctx, token, r.name(), credentials.PullRequest{
			Title: pr.Title, Body: pr.Body, Head: r.pushBranch, Base: pr.Base, Draft: pr.Draft,
		})
		if err != nil && !errors.Is(err, credentials.ErrRejected) {
			return refuse(RuleUpstream, "opening a pull request from the branch %s, which the program must have pushed: %v",
				r.pushBranch, err)
		}
		return err
	})
	return link, err
}
