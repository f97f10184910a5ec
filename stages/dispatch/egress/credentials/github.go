package credentials

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-github/v60/github"
)

// A rate limit is waited out this many times, if it ends this soon.
const (
	maxRateRetries = 3
	maxRateWait    = time.Minute
)

// ErrRejected means that GitHub did not accept the token.
var ErrRejected = errors.New("GitHub rejected the credential")

// GitHub is the REST API of github.com or of a GitHub Enterprise server.
type GitHub struct {
	// URL ends in a slash.
	URL  *url.URL
	HTTP *http.Client
}

// A PullRequest asks to merge the branch Head into Base, which is the
// repository's default branch when empty.
type PullRequest struct {
	Title, Body, Head, Base string
	Draft                   bool
}

// OpenPullRequest returns the URL of the open pull request for these branches,
// creating it if there is none.
func (g GitHub) OpenPullRequest(ctx context.Context, token, repository string, pr PullRequest) (string, error) {
	owner, name, err := splitRepository(repository)
	if err != nil {
		return "", err
	}
	var link string
	err = g.call(ctx, token, func(c *github.Client) error {
		if pr.Base == "" {
			repo, _, err := c.Repositories.Get(ctx, owner, name)
			if err != nil {
				return err
			}
			pr.Base = repo.GetDefaultBranch()
		}
		open, _, err := c.PullRequests.List(ctx, owner, name, &github.PullRequestListOptions{
			State: "open", Head: owner + ":" + pr.Head, Base: pr.Base,
		})
		if err != nil {
			return err
		}
		if len(open) > 0 {
			link = open[0].GetHTMLURL()
			return nil
		}
		created, _, err := c.PullRequests.Create(ctx, owner, name, &github.NewPullRequest{
			Title: &pr.Title, Body: &pr.Body, Head: &pr.Head, Base: &pr.Base, Draft: &pr.Draft,
		})
		link = created.GetHTMLURL()
		return err
	})
	return link, err
}

// call runs do with a client of its own, because a go-github client keeps its
// first token and remembers rate limits. It runs do again after a short limit.
func (g GitHub) call(ctx context.Context, token string, do func(*github.Client) error) error {
	for attempt := 0; ; attempt++ {
		httpClient := *g.HTTP // WithAuthToken replaces its transport
		client := github.NewClient(&httpClient).WithAuthToken(token)
		client.BaseURL = g.URL
		err := do(client)
		if err == nil {
			return nil
		}
		wait, limited := rateLimit(err)
		if !limited {
			return explain(err, token)
		}
		if attempt == maxRateRetries || wait > maxRateWait {
			return fmt.Errorf("GitHub's rate limit is reached; try again in %s", wait.Round(time.Second))
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// rateLimit reads the headers itself: go-github knows a 403 but not a 429.
func rateLimit(err error) (wait time.Duration, limited bool) {
	var resp *http.Response
	if e, ok := errors.AsType[*github.RateLimitError](err); ok {
		return max(time.Until(e.Rate.Reset.Time), time.Second), true
	} else if e, ok := errors.AsType[*github.AbuseRateLimitError](err); ok {
		resp, limited = e.Response, true
	} else if e, ok := errors.AsType[*github.ErrorResponse](err); ok {
		resp, limited = e.Response, e.Response.StatusCode == http.StatusTooManyRequests
	} else {
		return 0, false
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	reset, err := strconv.ParseInt(resp.Header.Get("X-RateLimit-Reset"), 10, 64)
	if err == nil && resp.Header.Get("X-RateLimit-Remaining") == "0" {
		return max(time.Until(time.Unix(reset, 0)), time.Second), true
	}
	return time.Minute, limited
}

// explain keeps what GitHub said and drops the request's URL and the token.
func explain(err error, token string) error {
	reply, ok := errors.AsType[*github.ErrorResponse](err)
	if !ok {
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return fmt.Errorf("calling GitHub: %w", err)
	}
	if reply.Response.StatusCode == http.StatusUnauthorized {
		return ErrRejected
	}
	text := reply.Message
	for _, e := range reply.Errors {
		text += "; " + strings.Join(strings.Fields(e.Field+" "+e.Code+" "+e.Message), " ")
	}
	return fmt.Errorf("GitHub answered %d: %s", reply.Response.StatusCode, strings.ReplaceAll(text, token, "[token]"))
}

func splitRepository(repository string) (owner, name string, err error) {
	owner, name, _ = strings.Cut(repository, "/")
	if owner == "" || name == "" || strings.Contains(name, "/") {
		return "", "", fmt.Errorf("%q is not a GitHub repository, which is named owner/name", repository)
	}
	return owner, name, nil
}
