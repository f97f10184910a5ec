package egress_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

const (
	branch    = "sluice/fix"
	branchRef = "refs/heads/" + branch
)

// cautious is the rule of the default bundle.
func cautious(call access.Call) ([]string, error) {
	if ref := call.Ref; ref.Force || ref.Delete || ref.Tag {
		return []string{fmt.Sprintf("force=%t delete=%t tag=%t", ref.Force, ref.Delete, ref.Tag)}, nil
	}
	return nil, nil
}

// pushing checks out the app, with the right to push the branch.
func (w *world) pushing(depth int) *run {
	w.Helper()
	r := w.open(egress.Grant{Repositories: []egress.Repository{{URL: appURL, PushBranch: branch}}})
	r.checkout(workspace.Repo{URL: appURL, Push: branch, Depth: depth})
	return r
}

// pushes runs a script that ends in a push, and checks that the host has the same commit.
func (r *run) pushes(host *githost.Host, script string) string {
	r.Helper()
	out := r.sh(script + "\ngit rev-parse HEAD")
	if tip := host.Ref(app, branchRef); tip == "" || !strings.HasSuffix(out, tip+"\n") {
		r.Errorf("the host has %q after:\n%s", tip, out)
	}
	host.Git(app, "fsck", "--no-progress")
	return out
}

func pushesSeen(host *githost.Host) int {
	return strings.Count(strings.Join(host.Requests(), "\n"), "POST /acme/app.git/git-receive-pack")
}

func TestPush(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend string) {
		w, host := gitWorld(t)
		w.judge, w.config.Git.Author = cautious, `An "Agent" <agent@example.test>`
		r := w.open(egress.Grant{Repositories: []egress.Repository{{URL: appURL, PushBranch: branch}}}).in(backend)
		r.checkout(workspace.Repo{URL: appURL, Push: branch})
		// Past 1 MiB git first sends a probe, and then chunks. The versions of n make deltas.
		r.pushes(host, `head -c 1500000 /dev/urandom >big; mkdir -p a/b; ln -s ../big a/link
			for n in 3000 3001 3002; do seq $n >a/b/n; git add .; git commit -qm $n; done; git push`)
		w.has(host.Git(app, "log", "-1", "--format=%an %ae", branch), `An "Agent agent@example.test`)
		pushed := slices.DeleteFunc(r.close(), func(record egress.Record) bool { return record.Call.Kind != access.KindGitPush })
		want := access.Ref{Name: branchRef, Old: strings.Repeat("0", 40), New: host.Ref(app, branchRef)}
		if len(pushed) != 1 || pushed[0].Call.Ref != want || !pushed[0].Allowed || pushed[0].BytesOut < 1500000 {
			t.Errorf("recorded %+v", pushed)
		}
	})
}

func TestAPushIsJudgedRefByRef(t *testing.T) {
	w, host := gitWorld(t)
	w.judge = cautious
	r := w.pushing(0)
	r.pushes(host, "echo 1 >README; git commit -qam one; git push")
	r.sh("echo 2 >README; git commit -qam two; git tag -m note v1")
	w.has(r.fails("git push origin HEAD:main"),
		"[remote rejected] HEAD -> main (sluice: this execution may push only the branch sluice/fix)")
	w.has(r.fails("git push origin HEAD HEAD:"+branch+"-2"),
		"sluice/fix (sluice: not pushed, because another ref", "sluice/fix-2 (sluice: this execution")
	w.has(r.fails("git push origin v1"), "sluice: force=false delete=false tag=true")
	w.has(r.fails("git push origin :"+branch), "sluice: force=false delete=true")
	if n := pushesSeen(host); n != 1 {
		t.Errorf("the host saw %d pushes", n)
	}

	w.judge = nil
	r = w.pushing(0)
	w.has(r.fails("git tag -m "+planted+" v0; git push origin v0"), "found planted in the tag")
	w.has(r.fails("git tag "+planted+"; git push origin "+planted), "found planted in the name of a ref")
	w.has(r.fails("git push origin $(echo a | git hash-object -w --stdin):refs/tags/blob"), "is a blob where a commit is needed")
	r.sh("git tag -m note v1; git push origin v1; git push origin :" + branch)
	if host.Ref(app, "refs/tags/v1") == "" || host.Ref(app, branchRef) != "" {
		t.Error("a tag and a deletion that policy allows did not happen")
	}
}

func TestForceIsWhatHistorySays(t *testing.T) {
	w, host := gitWorld(t)
	w.judge = cautious
	r := w.pushing(0)
	r.pushes(host, "echo 1 >README; git commit -qam one; git push")
	// Saying --force does not make it one.
	r.pushes(host, "echo 2 >README; git commit -qam two; git push --force")
	w.has(r.fails("git commit -q --amend -m other; git push --force"), "force=true")
	w.has(r.fails("git push --force origin HEAD~1:"+branch), "force=true")
	w.has(r.fails("git checkout -q --orphan new; git commit -qm root; git push --force origin HEAD:"+branch), "force=true")

	// The branch is merged on the host, so the way back to its old tip is in no pack.
	host.Git(app, "update-ref", "refs/heads/main", branchRef)
	host.Commit(app, map[string]string{"later": "1\n"})
	r.pushes(host, "git fetch -q; git checkout -qB "+branch+" origin/main; git push")
	host.Commit(app, map[string]string{"later": "2\n"})
	r.pushes(host, "git pull -q origin main; echo 3 >README; git commit -qam three; git push")
}

func TestAllThatAPushAddsIsScannedFirst(t *testing.T) {
	w, host := gitWorld(t)
	r := w.pushing(0)
	const setUp = "git reset -q --hard origin/main; S=" + planted + "; c() { git add -A; git commit -qm \"${1:-change}\"; }; "
	for script, place := range map[string]string{
		`echo $S >>README; c`:                                        "README (commit ",
		`echo $S >.env; c; rm .env; c`:                               ".env (commit ",
		`echo $S >a; c; echo x >>a; c; echo $S >a; c`:                "a (commit ",
		`echo x >a; c "note $S"`:                                     "the message or author of commit ",
		`echo x >a; GIT_AUTHOR_NAME=$S c`:                            "the message or author of commit ",
		`mkdir -p a/$S; touch a/$S/b; c`:                             "a file name in commit ",
		`printf '\0%s' $S >blob; c`:                                  "blob (commit ",
		`ln -s $S link; c`:                                           "link (commit ",
		`for i in $(seq 300); do echo $i >$i; done; echo $S >177; c`: "177 (commit ",
		`git mv README b; echo $S >>b; c`:                            "b (commit ",
		`echo $S >"$(printf 'a\033[2J\nb')"; c`:                      "a?[2J?b (commit ",
		`echo x >a; c; git checkout -q HEAD~1; echo y >b; c; git merge -q --no-commit ` + branch + `; echo $S >>a; c`: "a (commit ",
	} {
		w.has(r.fails("git checkout -q "+branch+"; "+setUp+script+"; git push origin HEAD:"+branchRef),
			"[remote rejected]", "sluice: found planted in "+place)
	}
	if n := pushesSeen(host); n != 0 {
		t.Errorf("the host saw %d pushes", n)
	}
	if n := len(r.scans); n > 250 {
		t.Errorf("%d scans: small files should go in batches", n)
	}
	r.refused(egress.RuleDLP, "found planted")
}

func TestAnOldTestKeyDoesNotBlockAFix(t *testing.T) {
	const fix = "sed -i s/bug/fixed/ tests/keys/test.py; git commit -qam fix; git push"
	for name, c := range map[string]struct {
		depth  int
		before func(*githost.Host)
		script string
	}{
		"plain":              {script: fix},
		"shallow":            {depth: 1, script: fix},
		"moved":              {script: "git mv tests checks; sed -i s/bug/fixed/ checks/keys/test.py; git commit -qam move; git push"},
		"the key's own line": {script: "sed -i 's/^key/KEY/' tests/keys/test.py; " + fix},
		"CRLF":               {script: `sed -i 's/$/\r/' tests/keys/test.py; ` + fix},
		"a host with no filters": {
			before: func(h *githost.Host) { h.Git(app, "config", "uploadpack.allowFilter", "false") }, script: fix,
		},
		"main has moved, so git sends all history": {
			before: func(h *githost.Host) { h.Commit(app, map[string]string{"other": "work\n"}) }, script: fix,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, host := gitWorld(t)
			host.Commit(app, map[string]string{"tests/keys/test.py": "key = '" + planted + "'\nbug\n" + strings.Repeat("# filler\n", 500)})
			r := w.pushing(c.depth)
			if c.before != nil {
				c.before(host)
			}
			r.pushes(host, c.script)
			w.has(r.fails("echo other = "+planted+" >>$(git ls-files '*.py'); git commit -qam new; git push"), "found planted")
		})
	}
}

func TestAHostWithOnlyTheOldProtocolGetsWholeFilesScanned(t *testing.T) {
	w, host := gitWorld(t)
	w.judge = cautious
	host.Commit(app, map[string]string{"key": planted + "\n"})
	w.serve(gitOrigin, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Git-Protocol")
		host.ServeHTTP(w, r)
	}))
	r := w.pushing(0)
	r.pushes(host, "echo 1 >README; git commit -qam one; git push; echo 2 >README; git commit -qam two; git push")
	w.has(r.fails("echo more >>key; git commit -qam three; git push"), "found planted in key")
}

func TestANewRedactionMarkerIsReported(t *testing.T) {
	w, host := gitWorld(t)
	host.Commit(app, map[string]string{"docs": "masks look like [REDACTED:class]\n"})
	r := w.pushing(0)
	w.lacks(r.pushes(host, "echo more >>docs; git commit -qam docs; git push"), "warning")
	w.has(r.pushes(host, "echo 'key: [REDACTED:aws-key]' >config; git add .; git commit -qm config; git push"),
		"remote: sluice: warning: a redaction marker was newly written in config")
	w.has(fmt.Sprint(r.close()), "newly written in config")
}

func TestPushLimits(t *testing.T) {
	w, host := gitWorld(t)
	w.config.Git.MaxPushMB = 1
	r := w.pushing(0)
	const commit = "; git add .; git commit -qm big; git push"
	w.has(r.fails("head -c 3000000 /dev/urandom >big"+commit), "[remote rejected]", "at most 1 MiB (git.max_push_mb)")
	w.has(r.fails("git reset -q --hard origin/main; head -c 3000000 /dev/zero >big"+commit),
		"[remote rejected]", "an object has more than 1 MiB")
	if n := pushesSeen(host); n != 0 {
		t.Errorf("the host saw %d pushes", n)
	}
}

// Git never sends these packs, but a program can.
func TestHandMadePacks(t *testing.T) {
	w, host := gitWorld(t)
	host.Commit(app, map[string]string{"n": strings.Repeat("a line that a delta can copy\n", 200)})
	r := w.pushing(0)
	const post = `post() {
		line="$(printf '%040d' 0) $(git rev-parse HEAD) ` + branchRef + `"
		{ printf '%04x%s\0report-status0000' $((${#line} + 18)) "$line"; cat; } |
			curl -sS --data-binary @- "$(git remote get-url origin)/git-receive-pack"
	}; `
	r.sh("echo more >>n; git commit -qam more")
	w.has(r.sh(post+`printf 'HEAD\n^HEAD~1\n' | git pack-objects -q --revs --thin --stdout | post`),
		"ng "+branchRef+" sluice: the pack is thin")
	w.has(r.sh(post+`echo HEAD | git pack-objects -q --revs --stdout | head -c 200 | post`), "sluice: the pack is corrupt")

	stowaway := strings.TrimSpace(r.sh("echo " + planted + " | git hash-object -w --stdin"))
	w.has(r.pushes(host, post+"{ git rev-list --objects HEAD; echo "+stowaway+"; } | git pack-objects -q --stdout | post"), "ok "+branchRef)
	w.lacks(host.Git(app, "cat-file", "--batch-all-objects", "--batch-check"), stowaway)

	// Calling the branch new would hide a rewrite from policy, but the host refuses that.
	tip := host.Ref(app, branchRef)
	w.has(r.sh(post+"git commit -q --amend -m other; echo HEAD | git pack-objects -q --revs --stdout | post"), "ng "+branchRef)
	if host.Ref(app, branchRef) != tip {
		t.Error("the branch was rewritten")
	}
}

func TestFirstPushToAnEmptySHA256Repository(t *testing.T) {
	w, host := gitWorld(t)
	w.must(os.RemoveAll(host.Dir(app)))
	host.Create(app, "--object-format=sha256")
	r := w.open(egress.Grant{Repositories: []egress.Repository{{URL: appURL, PushBranch: branch}}})
	r.pushes(host, "git init -q --object-format=sha256 -b "+branch+"; git remote add origin "+
		appURL+".git; echo 1 >a; git add a; git commit -qm one; git push")
	r.pushes(host, "echo 2 >>a; git commit -qam two; git push")
}

func TestCheckoutOfAnEmptyRepository(t *testing.T) {
	w, host := gitWorld(t)
	w.must(os.RemoveAll(host.Dir(app)))
	host.Create(app)
	w.pushing(0).pushes(host, "echo 1 >a; git add a; git commit -qm one; git push")
}
