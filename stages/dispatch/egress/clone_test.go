package egress_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

const (
	gitOrigin = "https://git.example.test"
	app       = "acme/app"
	appURL    = gitOrigin + "/" + app
)

// gitWorld has a host with one repository, and a token for all of acme.
func gitWorld(tb testing.TB) (*world, *githost.Host) {
	w := newWorld(tb, `git: {credentials: [{url: "`+gitOrigin+`/acme/", tenants: [default]}]}`)
	host := githost.New(tb)
	w.config.Git.Credentials[0].TokenFile = w.file(host.Token + "\n")
	w.serve(gitOrigin, host)
	host.Commit(app, map[string]string{"README": "first\n"})
	return w, host
}

func readOnly(urls ...string) (grant egress.Grant) {
	for _, url := range urls {
		grant.Repositories = append(grant.Repositories, egress.Repository{URL: url})
	}
	return grant
}

func (r *run) tryCheckout(repo workspace.Repo) (string, error) {
	return workspace.Checkout(context.Background(), r.sandbox(), r.session.Env(), repo)
}

func (r *run) checkout(repo workspace.Repo) string {
	r.Helper()
	commit, err := r.tryCheckout(repo)
	if err != nil {
		r.Fatal(stepOutput(err))
	}
	return commit
}

func stepOutput(err error) string {
	if e, ok := errors.AsType[*workspace.Error](err); ok {
		return e.Error() + ": " + e.Output
	}
	return fmt.Sprint(err)
}

func TestAfterACloneThereIsNoToken(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend string) {
		w, host := gitWorld(t)
		r := w.open(readOnly(appURL)).in(backend)
		if commit := r.checkout(workspace.Repo{URL: "git@git.example.test:acme/app.git"}); commit != host.Ref(app, "refs/heads/main") {
			t.Errorf("checked out %q", commit)
		}
		found := r.sh(`cat README .git/config; env; git config --list
			cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || true
			find . "$HOME" /tmp -type f -exec cat {} +
			printf 'protocol=https\nhost=git.example.test\n\n' | GIT_TERMINAL_PROMPT=0 git credential fill || true
			GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch`)
		w.has(found, "first\n", "url = "+appURL+".git", "could not read Username", "Git-Protocol: version=2")
		w.lacks(found, host.Token, base64.StdEncoding.EncodeToString([]byte("x-access-token:"+host.Token)))
		w.lacks(fmt.Sprint(r.close()), host.Token)
		w.has(fmt.Sprint(r.secrets), host.Token)
	})
}

func TestOnlyTheGrantedRepositoryIsReached(t *testing.T) {
	w, host := gitWorld(t)
	host.Commit("acme/app-private", map[string]string{"README": "private\n"})
	r := w.open(readOnly(appURL))
	for _, path := range []string{"acme/app-private", "acme/app/../app-private", "acme/app/sub"} {
		w.has(r.fails("git clone "+gitOrigin+"/"+path+" x"), "remote: sluice: ", "not among the repositories")
	}
	const route = "http://127.0.0.1:3128/git/https/git.example.test/acme/app"
	for _, path := range []string{
		".git/HEAD", ".git/info/refs", ".git/%2e%2e/app-private.git/info/refs?service=git-upload-pack", "/settings",
	} {
		w.has(r.get(route+path), "403")
	}
	w.has(r.get(appURL+".git/info/refs?service=git-upload-pack"), "Forbidden")
	w.untouched()

	other, err := w.tryOpen("other", readOnly(appURL))
	w.must(err)
	w.has(other.get(route+".git/info/refs?service=git-upload-pack"), "needs a credential that tenant other does not have")
}

func TestCheckoutOfEachKindOfRef(t *testing.T) {
	w, host := gitWorld(t)
	first := host.Ref(app, "refs/heads/main")
	second := host.Commit(app, map[string]string{"README": "second\n"})
	review := host.Commit(app, map[string]string{"README": "in review\n"})
	host.Git(app, "update-ref", "refs/pull/1/head", review)
	host.Git(app, "update-ref", "refs/heads/main", second)
	host.Git(app, "branch", "README", first) // also the name of a file
	host.Git(app, "branch", "a$(false);'b", first)
	host.Git(app, "tag", "-m", "release", "v1", first)
	for _, c := range []struct {
		repo         workspace.Repo
		commit, head string
	}{
		{workspace.Repo{Ref: "README"}, first, "refs/heads/README 1"},
		{workspace.Repo{Ref: "a$(false);'b", Depth: 1}, first, "refs/heads/a$(false);'b 1"},
		{workspace.Repo{Ref: "v1"}, first, "HEAD 1"},
		{workspace.Repo{Ref: first[:9], Push: "sluice/fix"}, first, "refs/heads/sluice/fix 1"},
		{workspace.Repo{Ref: "refs/pull/1/head"}, review, "HEAD 3"},
		{workspace.Repo{Ref: "main", Depth: 1}, second, "refs/heads/main 1"},
	} {
		r := w.open(readOnly(appURL))
		c.repo.URL = appURL
		if commit := r.checkout(c.repo); commit != c.commit {
			t.Errorf("%+v: checked out %s, want %s", c.repo, commit, c.commit)
		}
		w.has(r.sh(`test -s README; echo "$(git rev-parse --symbolic-full-name HEAD) $(git rev-list --count HEAD)$(git status --short)."`),
			c.head+".")
	}
	_, err := w.open(readOnly(appURL)).tryCheckout(workspace.Repo{URL: appURL, Ref: "missing"})
	w.has(stepOutput(err), "checkout failed", "couldn't find remote ref missing")
}

func TestSubmodulesAndLFSWithinTheGrant(t *testing.T) {
	w, host := gitWorld(t)
	w.useRealScanner()
	var modules, links string
	for name, url := range map[string]string{
		"acme/relative": "../relative.git",
		"acme/ssh":      "git@git.example.test:acme/ssh.git",
		"a/closed":      gitOrigin + "/a/closed",
	} {
		modules += fmt.Sprintf("[submodule %q]\npath = %[1]s\nurl = %s\n", name, url)
		links += fmt.Sprintf("M 160000 %s %s\n", host.Commit(name, map[string]string{"file": "in " + name + "\n"}), name)
	}
	host.Commit(app, map[string]string{
		".gitmodules": modules, ".gitattributes": "*.bin filter=lfs -text\n", "model.bin": host.LFS("large content\n"),
	})
	host.Import(app, links)

	r := w.open(egress.Grant{
		Repositories: []egress.Repository{{URL: gitOrigin + "/acme/", Prefix: true}, {URL: appURL, PushBranch: branch}},
	})
	r.checkout(workspace.Repo{URL: appURL, Push: branch})
	w.has(r.sh("cat model.bin acme/*/file; test ! -e a/closed/file"), "large content", "in acme/relative", "in acme/ssh")
	trace := r.sh("rm -r .git/lfs; GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 git lfs fetch")
	w.has(trace, "127.0.0.1:3128/lfs/")
	w.lacks(trace, host.LFSTicket(), "/storage/")

	r.sh("echo fix >README; git commit -qam fix; git push")
	w.has(r.fails("echo new >new.bin; git add new.bin; git commit -qm new; git push"), "LFS files can be downloaded but not uploaded")
	w.has(r.fails("cd acme/ssh; git push origin HEAD:"+branch), "read-only")
	r.refused(egress.RuleGrant, "a/closed is not among the repositories")
}

func TestAMovedRepositoryIsJudgedAgain(t *testing.T) {
	w, host := gitWorld(t)
	w.serve(gitOrigin, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if rest, ok := strings.CutPrefix(r.RequestURI, "/acme/old"); ok {
			http.Redirect(rw, r, "/acme/app"+rest, http.StatusMovedPermanently)
			return
		}
		host.ServeHTTP(rw, r)
	}))
	const old = gitOrigin + "/acme/old"
	w.open(readOnly(old, appURL)).checkout(workspace.Repo{URL: old})
	r := w.open(readOnly(old))
	r.fails("git clone " + old)
	r.refused(egress.RuleGrant, appURL+" is not among")
}

func TestARotatedTokenIsRead(t *testing.T) {
	w, host := gitWorld(t)
	r := w.open(readOnly(appURL))
	r.checkout(workspace.Repo{URL: appURL})
	host.Authorize(func(token, _ string, _ bool) bool { return token == "the-next-token" })
	w.has(r.fails("git fetch"), "the host rejected the credential")
	w.must(os.WriteFile(w.config.Git.Credentials[0].TokenFile, []byte("the-next-token"), 0o600))
	r.sh("git -c protocol.version=0 fetch")
}

func TestAGitHostDoesNotSayTheTokenBack(t *testing.T) {
	w, host := gitWorld(t)
	w.serve(gitOrigin, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, token, _ := r.BasicAuth()
		w.Header().Set("Set-Cookie", "session=opens-everything")
		http.Error(w, token+" "+r.Header.Get("Authorization"), http.StatusInternalServerError)
	}))
	reply := w.open(readOnly(appURL)).get("http://127.0.0.1:3128/git/https/git.example.test/acme/app/info/refs?service=git-upload-pack")
	w.has(reply, "500", "[REDACTED:git-token] Basic ")
	w.lacks(reply, host.Token, "Cookie", base64.StdEncoding.EncodeToString([]byte("x-access-token:" + host.Token))[24:48])
}

func TestDiff(t *testing.T) {
	w, _ := gitWorld(t)
	r := w.open(readOnly(appURL))
	base := r.checkout(workspace.Repo{URL: appURL})
	r.sh(`echo committed >README; git commit -qam change; echo untracked >new; printf 'a\0b' >blob
		mkdir __pycache__; echo x >__pycache__/a.pyc; git config diff.noprefix true; git config color.ui always`)
	var diff bytes.Buffer
	w.must(workspace.Diff(context.Background(), r.sandbox(), r.session.Env(), "", base, &diff))
	w.has(diff.String(), "--- a/README", "-first\n+committed\n", "+untracked\n", "Binary files /dev/null and b/blob differ")
	w.lacks(diff.String(), "pycache")
	w.has(r.sh("git -c color.ui=never status --short"), "?? new")
}

func TestAHostThatHasNoGitSuffix(t *testing.T) {
	w, host := gitWorld(t)
	w.must(os.Rename(host.Dir(app), strings.TrimSuffix(host.Dir(app), ".git")))
	w.has(w.pushing(0).sh("echo 1 >README; git commit -qam one; git push; git ls-remote"), branchRef)
	const missing = gitOrigin + "/acme/missing"
	w.has(w.open(readOnly(missing)).fails("git clone "+missing), "not found")
}
