package flows_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githubapi"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// withHeaders adds headers to each request.
type withHeaders map[string]string

func (h withHeaders) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	for name, value := range h {
		r.Header.Set(name, value)
	}
	return http.DefaultTransport.RoundTrip(r)
}

func connectMCP(t *testing.T, url, key string) model {
	t.Helper()
	client := &http.Client{Transport: withHeaders{"Authorization": "Bearer " + key}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).
		Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: client}, nil)
	must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return model{session, t}
}

func TestMCPDoesARepositoryJob(t *testing.T) {
	t.Parallel()
	host := githost.New(t)
	api := githubapi.New(t, host)
	host.Commit("acme/shop", map[string]string{
		"cart.py": "def total(price, quantity):\n    return price + quantity\n", "settings.py": "KEY = '" + token + "'\nDEBUG = True\n",
	})
	options := servertest.Options(t)
	options.HTTP, options.PolicyDir = "127.0.0.1:0", policy(t, holdOnRequest)
	configure(t, &options, fmt.Sprintf(
		"git:\n  credentials: [{url: %q, tenants: [default], api_url: %q, github_app: {app_id: '4242', private_key_file: %q}}]\n",
		host.URL+"/acme/", api.URL, api.KeyFile))
	s := servertest.Start(t, options)
	key := func(t *testing.T, caller string) *adminv1.Key {
		key, err := adminapi.New(s.Admin).CreateKey(t.Context(), &adminv1.NewKey{Caller: caller})
		must(t, err)
		return key
	}

	t.Run("over stdio", func(t *testing.T) {
		m := startMCP(t, "--server", s.URL())
		repositoryJob(m, host, "sluice/stdio")
		m.ok("start_process", arguments{"command": "echo 'review me'", "wait_seconds": 1},
			"^id: p2\nstatus: held\nreason: it needs a review")
		m.ok("stop_process", arguments{"id": "p2"}, "status: canceled")
		must(t, m.Close())
	})
	t.Run("over HTTP", func(t *testing.T) {
		m := connectMCP(t, s.HTTPURL()+"/mcp?memory_mb=300", key(t, "agent").Secret)
		m.ok("list_files", nil, "^the folder is empty$")
		sessions, err := s.Client.Sessions(t.Context())
		if err != nil || len(sessions) != 1 || sessions[0].Caller != "key:agent" || sessions[0].MemoryMb != 300 {
			t.Errorf("the sessions are %v, %v", sessions, err)
		}
		repositoryJob(m, host, "sluice/http")
		processes(m)
		must(t, m.Close())
		testenv.Await(t, time.Minute, "its sandbox to close", func() bool {
			sessions, err := s.Client.Sessions(t.Context())
			return err == nil && len(sessions) == 0
		})
	})
	if opened := api.PullRequests(); len(opened) != 2 {
		t.Errorf("the pull requests are %+v", opened)
	}
	t.Run("a session is its caller's alone", func(t *testing.T) {
		own, url := key(t, "agent"), s.HTTPURL()+"/mcp"
		m := connectMCP(t, url, own.Secret)
		ping := func(want int, url string, headers withHeaders) {
			t.Helper()
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url,
				strings.NewReader(`{"jsonrpc": "2.0", "id": "x", "method": "ping"}`))
			must(t, err)
			request.Header.Set("Mcp-Session-Id", m.ID())
			request.Header.Set("Content-Type", "application/json")
			request.Header.Set("Accept", "application/json, text/event-stream")
			response, err := headers.RoundTrip(request)
			must(t, err)
			must(t, response.Body.Close())
			if response.StatusCode != want {
				t.Errorf("%v: got %s, want %d", headers, response.Status, want)
			}
		}
		ping(http.StatusOK, url, withHeaders{"X-API-Key": own.Secret})
		ping(http.StatusNotFound, url, withHeaders{"X-API-Key": key(t, "agent").Secret})
		ping(http.StatusNotFound, url, nil)
		ping(http.StatusForbidden, url, withHeaders{"X-API-Key": own.Secret, "Origin": "https://page.example.com"})
		ping(http.StatusBadRequest, url+"?secrets=all", withHeaders{"X-API-Key": own.Secret})
		_, err := adminapi.New(s.Admin).RevokeKey(t.Context(), &adminv1.KeyRef{Id: own.Id})
		must(t, err)
		ping(http.StatusUnauthorized, url, withHeaders{"X-API-Key": own.Secret})
	})
	if page, err := s.Client.List(t.Context(), &sluicev1.ListRequest{Status: sluicev1.Status_STATUS_RUNNING}); len(page.Results) > 0 {
		t.Errorf("these still run: %v, %v", page.Results, err)
	}
}

func repositoryJob(m model, host *githost.Host, branch string) {
	m.refused("show_diff", nil, "call checkout_repository first")
	m.ok("checkout_repository", arguments{"url": host.URL + "/acme/shop.git"}, "checked out [0-9a-f]{40} in /workspace/shop$")
	m.ok("list_files", arguments{"depth": 3}, `^\[files\]\nshop/\nshop/.git/\nshop/cart.py \(56 bytes\)\nshop/settings.py \(\d+ bytes\)$`)
	m.ok("search_files", arguments{"pattern": `price \+|KEY`, "glob": "*.py"},
		`masked.*github-pat.*shop/cart.py:2:    return price \+ quantity`)
	m.ok("read_file", arguments{"path": "shop/cart.py", "line": 2}, `^    return price \+ quantity\n$`)
	m.refused("edit_file", arguments{"path": "shop/cart.py", "old_text": "price", "new_text": "cost"}, "^status: invalid")
	m.ok("edit_file", arguments{"path": "shop/cart.py", "old_text": "+", "new_text": "*"}, "^matches replaced in shop/cart.py: 1$")
	m.ok("edit_file", arguments{"path": "shop/settings.py", "old_text": "True", "new_text": "False"}, "^matches replaced")
	m.ok("run_command", arguments{"command": "cd shop; export PRICE=6"}, "^status: succeeded$")
	m.ok("run_command", arguments{"command": `python3 -c "import cart; print(cart.total($PRICE, 7))"`}, `\[stdout\]\n42$`)

	m.ok("start_process", arguments{
		"command": `printf 'Version? '; read version; echo "$version" > VERSION; echo done`, "cwd": "shop", "until": `Version\?`,
	}, `^id: p1\nstatus: running\n\[output\]\nVersion\? $`)
	m.ok("show_diff", nil, `\[diff\]\n.*\n\+    return price \* quantity\n.*\n\+DEBUG = False\n`)
	m.ok("send_input", arguments{"id": "p1", "text": "2.0\n", "until": "^never$"}, `^id: p1\nstatus: succeeded\n\[output\]\ndone$`)

	m.refused("push_branch", arguments{"branch": "main", "message": "Multiply"}, "^status: denied\nreason: .*sluice/")
	m.ok("push_branch", arguments{"branch": branch, "message": "Multiply, $(and) 'only' that"},
		`pushed \w+: Multiply, \$\(and\) 'only' that`)
	m.refused("open_pull_request", arguments{"branch": branch, "title": "Fix", "body": "With " + token}, "pull request|blocked")
	m.ok("open_pull_request", arguments{"branch": branch, "title": "Fix the total"}, "^status: succeeded\npull request: http")
	if got := host.Git("acme/shop", "show", branch+":settings.py", branch+":VERSION"); got != "KEY = '"+token+"'\nDEBUG = False\n2.0" {
		m.t.Errorf("the branch has %q", got)
	}
}

func processes(m model) {
	m.ok("start_process", arguments{
		"command":  `trap 'echo caught' INT; [ -t 0 ] && echo $'\e[1mready\e[0m'; while :; do read; done`,
		"terminal": true, "until": "ready",
	}, `^id: p2\nstatus: running\n\[output\]\nready$`)
	m.ok("send_input", arguments{"id": "p2", "text": "\x03", "until": "caught"}, `status: running.*caught`)
	m.ok("list_processes", nil, "^p1: succeeded: printf.*\np2: running: trap")
	m.ok("stop_process", arguments{"id": "p2"}, "^id: p2\nstatus: canceled")
	m.refused("read_output", arguments{"id": "p9"}, "you have no process")
	m.refused("search_files", arguments{"pattern": "("}, "parenthesis")
	m.ok("search_files", arguments{"pattern": "-(", "literal": true}, "there are no matches$")
	m.ok("start_process", arguments{"command": "echo left; sleep 3600", "until": "left"}, "status: running")
}
