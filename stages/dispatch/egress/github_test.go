package egress_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githubapi"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

// listRefs is the cheapest call that needs a repository's token.
const listRefs = "http://127.0.0.1:3128/git/https/git.example.test/acme/app.git/info/refs?service=git-upload-pack"

// githubWorld is an Enterprise server, whose API is at /api/v3 on the git host.
func githubWorld(t *testing.T) (*world, *githost.Host, *githubapi.API) {
	w, host := gitWorld(t)
	api := githubapi.New(t, host)
	mux := http.NewServeMux()
	mux.Handle("/", host)
	mux.Handle("/api/v3/", api)
	w.serve(gitOrigin, mux)
	w.config.Git.Credentials[0].TokenFile = ""
	w.config.Git.Credentials[0].GitHubApp = &egress.GitHubApp{AppID: githubapi.AppID, PrivateKeyFile: api.KeyFile}
	return w, host, api
}

func withPullRequest() egress.Grant {
	return egress.Grant{Repositories: []egress.Repository{{URL: appURL, PushBranch: branch, PullRequest: true}}}
}

func TestTokensAreNarrowAndRevoked(t *testing.T) {
	for _, c := range []struct {
		grant egress.Grant
		want  map[string]string
	}{
		{readOnly(appURL), map[string]string{"contents": "read", "metadata": "read"}},
		{withPullRequest(), map[string]string{"contents": "write", "metadata": "read", "pull_requests": "write"}},
	} {
		w, _, api := githubWorld(t)
		r := w.open(c.grant)
		w.untouched()
		w.has(r.get(listRefs), "refs/heads/main")
		w.has(r.get(listRefs), "refs/heads/main")
		var events []string
		for _, record := range r.close() {
			if record.Credential != nil && maps.Equal(record.Credential.Permissions, c.want) {
				events = append(events, record.Credential.Action)
			}
		}
		tokens := api.Tokens()
		if len(tokens) != 1 || !tokens[0].Revoked || !slices.Equal(tokens[0].Repositories, []string{"app"}) ||
			!maps.Equal(tokens[0].Permissions, c.want) || !slices.Equal(r.secrets, []string{tokens[0].Value}) {
			t.Errorf("minted %+v", tokens)
		}
		if !slices.Equal(events, []string{"minted", "revoked"}) {
			t.Errorf("recorded %v", events)
		}
	}
}

func TestATokenThatExpiresIsRenewedUnnoticed(t *testing.T) {
	w, host, api := githubWorld(t)
	r := w.pushing(0)
	api.Expire()
	r.pushes(host, "echo 1 >README; git commit -qam one; git push")
	if n := len(api.Tokens()); n != 2 {
		t.Errorf("%d tokens after one was rejected", n)
	}

	api.SetLifetime(4 * time.Minute) // which is near enough to its end to be replaced
	r = w.open(readOnly(appURL))
	w.has(r.get(listRefs)+r.get(listRefs), "refs/heads/main")
	r.close()
	if tokens := api.Tokens()[2:]; len(tokens) != 2 || !tokens[0].Revoked || !tokens[1].Revoked {
		t.Errorf("minted %+v", tokens)
	}
}

func TestATokenThatIsTooWideIsNotUsed(t *testing.T) {
	w, host, api := githubWorld(t)
	api.IgnoreScope()
	r := w.open(readOnly(appURL))
	w.has(r.get(listRefs), "502", "so it was not used")
	r.close()
	if !api.Tokens()[0].Revoked || host.Requests() != nil {
		t.Errorf("minted %+v, and the host saw %v", api.Tokens(), host.Requests())
	}
}

func TestAppFaultsAreExplained(t *testing.T) {
	w, _, api := githubWorld(t)
	soon := http.Header{"Retry-After": {"0"}}
	api.RateLimit(http.StatusTooManyRequests, soon)
	api.RateLimit(http.StatusForbidden, soon)
	w.has(w.open(readOnly(appURL)).get(listRefs), "refs/heads/main")

	for _, status := range []int{http.StatusForbidden, http.StatusTooManyRequests} {
		api.RateLimit(status, http.Header{
			"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {fmt.Sprint(time.Now().Add(time.Hour).Unix())},
		})
		w.has(w.open(readOnly(appURL)).get(listRefs), "502", "rate limit is reached; try again in ")
	}

	w.config.Git.Credentials[0].GitHubApp.AppID = "1"
	w.has(w.open(readOnly(appURL)).get(listRefs), "502", "GitHub rejected the credential")
	w.config.Git.Credentials[0].GitHubApp.PrivateKeyFile = w.file("not a key")
	w.has(w.open(readOnly(appURL)).get(listRefs), "502", "not an RSA key")
}

func TestPullRequest(t *testing.T) {
	w, host, api := githubWorld(t)
	ctx := context.Background()
	pr := egress.PullRequest{Repository: appURL, Title: "Fix it", Body: "Details", Draft: true}
	refusal := func(r *run, pr egress.PullRequest) string {
		link, err := r.session.PullRequest(ctx, pr)
		return fmt.Sprint(link, err)
	}
	r := w.open(withPullRequest())
	w.has(refusal(r, pr), "which the program must have pushed", "422")
	r.checkout(workspace.Repo{URL: appURL, Push: branch})
	r.pushes(host, "echo 1 >README; git commit -qam one; git push")
	w.has(refusal(r, egress.PullRequest{Repository: appURL, Title: "Fix it", Body: planted}), "found planted in the pull request")
	w.has(refusal(w.open(readOnly(appURL)), pr), "not granted")

	first, err := r.session.PullRequest(ctx, pr)
	w.must(err)
	retried, err := w.open(withPullRequest()).session.PullRequest(ctx, pr)
	w.must(err)
	want := githubapi.PullRequest{Repository: app, Title: "Fix it", Body: "Details", Head: branch, Base: "main", Draft: true, URL: first}
	if got := api.PullRequests(); retried != first || !slices.Equal(got, []githubapi.PullRequest{want}) {
		t.Errorf("got %q, then %q, with %+v", first, retried, got)
	}

	w.judge = func(call access.Call) ([]string, error) { return []string{call.Kind + " from " + call.Ref.Name}, nil }
	w.has(refusal(w.open(withPullRequest()), pr), "pull-request from "+branchRef)
}

func TestAFailingProgramCannotMintWithoutEnd(t *testing.T) {
	w, host, api := githubWorld(t)
	host.Authorize(func(string, string, bool) bool { return false })
	r := w.open(readOnly(appURL))
	for range 20 {
		w.has(r.get(listRefs), "502")
	}
	r.refused(egress.RuleUpstream, "too many tokens")
	if len(api.Tokens()) > 10 {
		t.Errorf("minted %d tokens", len(api.Tokens()))
	}
}
