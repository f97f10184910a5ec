package flows_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githubapi"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

func TestPullRequestExample(t *testing.T) {
	t.Parallel()
	read := func(path ...string) string {
		text, err := os.ReadFile(filepath.Join(path...))
		must(t, err)
		return string(text)
	}
	testenv.FullOnly(t, "needs runsc")
	example := filepath.Join(testenv.Root(t), "examples", "pull-request")
	host := githost.New(t)
	api := githubapi.New(t, host)
	base := host.Commit("acme/shop", map[string]string{
		"cart.py": read(example, "project", "cart.py"), "test_cart.py": read(example, "project", "test_cart.py"),
	})

	cmd := command(t, "run", "--config", "sluice.yaml", "--request", "request.json", "--json")
	cmd.Env = append(cmd.Env, "GITHUB_APP_KEY="+read(api.KeyFile))
	local := strings.NewReplacer("https://github.example.com", host.URL,
		"      github_app:", "      api_url: "+api.URL+"\n      github_app:")
	for _, name := range []string{"sluice.yaml", "request.json"} {
		must(t, os.WriteFile(filepath.Join(cmd.Dir, name), []byte(local.Replace(read(example, name))), 0o644))
	}
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, printed)
	}
	result := new(sluice.Result)
	must(t, wire.JSON.Unmarshal(printed, result))

	if result.Status != sluicev1.Status_STATUS_SUCCEEDED || result.Backend != "gvisor" ||
		len(result.Reasons) > 0 || !strings.Contains(result.Stderr, "\nOK\n") {
		t.Fatalf("result: %s", printed)
	}
	if result.Repo.Commit != base || !strings.Contains(result.Repo.Diff, "+    return sum(price * quantity") {
		t.Errorf("repo: %v", result.Repo)
	}
	got := host.Git("acme/shop", "log", "--format=%an: %s", "--name-only", "main..sluice/fix-total")
	if got != "Build agent: Multiply price by quantity\n\ncart.py" {
		t.Errorf("pushed: %q", got)
	}
	opened := api.PullRequests()
	if len(opened) != 1 || opened[0].URL != result.Repo.PullRequestUrl || opened[0].Base != "main" || !opened[0].Draft {
		t.Errorf("pull requests %+v, and the result names %q", opened, result.Repo.PullRequestUrl)
	}
	if tokens := api.Tokens(); len(tokens) != 1 || !tokens[0].Revoked || strings.Contains(string(printed), tokens[0].Value) {
		t.Errorf("want one token, revoked and never shown: %+v", tokens)
	}
}
