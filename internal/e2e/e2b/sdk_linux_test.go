package e2b

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// rules judge code by its text and by the metadata of its sandbox.
const rules = `package sluice.admission

deny contains {"rule": "test", "message": "that word is forbidden"} if contains(input.request.code, "forbidden")

deny contains {"rule": "test", "message": "that team may not"} if input.request.labels.team == "banned"

hold contains {"rule": "test", "message": "that word needs a second look"} if contains(input.request.code, "doubtful")
`

func TestTheSDKsWithURLs(t *testing.T) {
	t.Parallel()
	git := githost.New(t)
	git.Commit("acme/app", map[string]string{"app.py": "first\n"})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") }))
	t.Cleanup(api.Close)
	host := api.Listener.Addr().String()

	o := options(t)
	data := strings.Replace(string(policies.Default()["data.yaml"]), " hosts: []", fmt.Sprintf(" hosts: [%q]", host), 1)
	o.PolicyDir = servertest.Policy(t, map[string]string{"test.rego": rules, "data.yaml": data})
	settings, err := config.Load(file(t, fmt.Sprintf("git: {credentials: [{url: %q, tenants: [default], token_file: %q}]}\n"+
		"egress: {private_hosts: [%q]}", git.URL+"/acme/", file(t, git.Token), host)))
	must(t, err)
	o.Config.Access = settings.Access
	env := append(byURL(servertest.Start(t, o)), "GRANTED_HOST="+host, "REPOSITORY="+git.URL+"/acme/app.git")

	t.Run("Python", func(t *testing.T) {
		t.Parallel()
		python(t, env, "testdata/sdk.py", "Basics", "Lifecycle", "Interpreter", "Volumes")
	})
	t.Run("the gates", func(t *testing.T) {
		t.Parallel()
		python(t, env, "testdata/sdk.py", "Gates")
		if pushed := git.Git("acme/app", "show", "sluice/fix:app.py"); pushed != "second" {
			t.Errorf("the branch holds %q", pushed)
		}
	})
	t.Run("JavaScript", func(t *testing.T) {
		t.Parallel()
		run(t, env, testenv.Tool(t, "node"), "testdata/sdk.cjs")
	})
}

func TestTheSDKsWithADomain(t *testing.T) {
	t.Parallel()
	o := options(t)
	env := withDomain(t, &o, 8443)
	key, err := adminapi.New(servertest.Start(t, o).Admin).CreateKey(t.Context(), &adminv1.NewKey{Caller: "ci"})
	must(t, err)
	env = slices.Clip(append(env, "E2B_API_KEY="+key.Secret))
	for _, version := range []string{"1.1", "2"} {
		t.Run("Python over HTTP "+version, func(t *testing.T) {
			t.Parallel()
			python(t, append(env, "E2B_HTTP_VERSION="+version), "testdata/sdk.py", "Basics")
		})
	}
	t.Run("JavaScript", func(t *testing.T) {
		t.Parallel()
		run(t, env, testenv.Tool(t, "node"), "testdata/sdk.cjs")
	})
}

func TestRootAndMemoryOnGVisor(t *testing.T) {
	t.Parallel()
	python(t, byURL(servertest.Start(t, onGVisor(t))), "testdata/sdk.py", "GVisor")
}
