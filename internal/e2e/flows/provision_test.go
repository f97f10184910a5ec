package flows_test

import (
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func (out *outside) mixedPackages(t *testing.T, s *servertest.Server) {
	request := bash(`python3 -c 'import early; print(early.answer)'; node -p 'require("answer")'`)
	request.Packages = []string{"npm:answer", "pip:early==1.0.0"}
	run(t, s, request, "succeeded").wantOutput("6\n42\n")
}

func (out *outside) inFolders(t *testing.T, s *servertest.Server) {
	out.git.Commit("acme/lib", map[string]string{"lib.py": "one\n"})
	k := newTalk(t, s)
	in := func(repository, path, code string) *sluice.Request {
		request := bash(code)
		request.Repo = &sluicev1.Repo{Url: out.git.URL + "/acme/" + repository, Path: path, Diff: true, Push: "sluice/folder"}
		return request
	}
	k.run(bash("mkdir used; echo mine >used/notes"), "succeeded")
	k.run(in("lib", "", "true"), "failed").wantReason("dispatch", "repo.path")
	k.run(in("lib", "used", "true"), "failed").wantReason("dispatch", "the folder used is not empty")
	missing := in("lib", "src/-lib", "true")
	missing.Repo.Ref = "no-such-branch"
	k.run(missing, "failed")

	k.run(in("lib", "./src/-lib/", "echo two >>src/-lib/lib.py"), "succeeded")
	if diff := k.prints(in("app", "app", "cat used/notes app/app.py"), "mine\nsecond\n").Repo.Diff; diff != "" {
		t.Errorf("nothing changed in app, but its diff is %s", diff)
	}
	o := k.run(in("lib", "src/-lib", "cd src/-lib && git commit -qam Two && git push -q && git rev-parse HEAD"), "succeeded")
	o.wantOutput(out.git.Ref("acme/lib", "refs/heads/sluice/folder") + "\n")
	if !strings.Contains(o.Repo.Diff, "+++ b/lib.py\n") || !strings.Contains(o.Repo.Diff, " one\n+two\n") {
		t.Errorf("the diff should run from the first checkout: %s", o.Repo.Diff)
	}
	k.run(bash("rm -rf app"), "succeeded")
	k.prints(in("app", "app", "cat app/app.py"), "second\n")
}
