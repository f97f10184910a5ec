package flows_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func TestProcesses(t *testing.T) {
	t.Parallel()
	goOn := make(chan struct{})
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello")
		if r.URL.Path == "/stay" {
			_ = http.NewResponseController(w).Flush()
			select {
			case <-goOn:
				fmt.Fprintln(w, "still here")
			case <-r.Context().Done():
			}
		}
	}))
	t.Cleanup(host.Close)
	git := githost.New(t)
	git.Commit("acme/app", map[string]string{"app.py": "first\n"})
	address := host.Listener.Addr().String()
	options := servertest.Options(t)
	options.PolicyDir = policy(t, placeByLabel, " hosts: []", fmt.Sprintf(" hosts: [%q]", address))
	configure(t, &options, fmt.Sprintf(`
git:
  credentials: [{url: %q, tenants: [default], token_file: %q}]
egress: {private_hosts: [%q]}
secrets: [{name: DB_PASSWORD, tenants: [default], value_file: %q, variable: true}]
`, git.URL+"/acme/", file(t, git.Token), address, file(t, password)))
	s := servertest.Start(t, options)
	for name, test := range map[string]func(talk){
		"side by side": sideBySide, "typing": typing, "a slow secret on a terminal": slowSecret, "no session": promptWithoutSession,
		"network": func(k talk) { ownNetworks(k, host.URL, address, git.URL+"/acme/app", goOn) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTalk(t, s))
		})
	}
}

// A running is an execution whose events are being followed.
type running struct {
	talk
	id string

	mu     sync.Mutex
	output string
	pid    int32
}

func (k talk) start(r *sluice.Request) *running {
	r.Concurrent = k.name != ""
	p := &running{talk: k, id: k.submit(r).Id}
	go k.s.Client.Follow(k.t.Context(), p.id, func(event *sluice.Event) error { //nolint:errcheck // Missing output fails the test.
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.output += string(event.Data); event.Type == "start" && event.Seq == 1 {
			p.pid = event.Pid
		}
		return nil
	})
	return p
}

func (p *running) shows(text string) {
	p.t.Helper()
	soon(p.t, fmt.Sprintf("the output has %q", text), func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return strings.Contains(p.output, text)
	})
}

func (p *running) send(text string) {
	p.t.Helper()
	must(p.t, p.s.Client.Input(p.t.Context(), p.id, []byte(text)))
}

func (p *running) press(keys string) {
	p.t.Helper()
	for _, key := range keys {
		p.send(string(key))
	}
}

func (p *running) recorded() string {
	p.t.Helper()
	inspected, err := adminapi.New(p.s.Admin).Inspect(p.t.Context(), &adminv1.Target{Id: p.id})
	must(p.t, err)
	return inspected.Input
}

func wantRule(t *testing.T, err error, rule string) {
	t.Helper()
	if refused, ok := errors.AsType[*sluice.Refusal](err); !ok || refused.Reasons[0].Rule != rule {
		t.Errorf("want a refusal under %s, got %v", rule, err)
	}
}

func sideBySide(k talk) {
	ctx, client := k.t.Context(), k.s.Client
	k.run(bash("mkdir app"), "succeeded")
	server := k.start(&sluice.Request{Cwd: "app", Artifacts: []string{"app/seen"}, Command: []string{
		"bash", "-c", `trap 'cp note seen; exit 3' TERM; echo "$$ in $PWD."; while :; do sleep 0.02; done`, "--token", token,
	}})
	server.shows(" in /workspace/app.")
	note := &sluicev1.File{Path: "app/note", Content: &sluicev1.File_Text{Text: "later"}}
	k.prints(&sluice.Request{Files: []*sluicev1.File{note}, Command: []string{"cat", "note"}, Cwd: "/workspace/app"}, "later")
	k.run(&sluice.Request{Command: []string{"true"}, Cwd: "missing"}, "failed").wantReason("dispatch", "cwd names no folder")

	listed, err := client.Processes(ctx, k.name)
	if err != nil || len(listed) != 1 || listed[0].Id != server.id || listed[0].Cwd != "app" || listed[0].Pid != server.pid ||
		!slices.Equal(listed[0].Command[3:], []string{"--token", "[REDACTED:github-pat]"}) {
		k.t.Fatalf("got %v, %v", listed, err)
	}
	server.shows(fmt.Sprint(server.pid, " in "))
	wantRule(k.t, client.Input(ctx, server.id, []byte("x")), "not-open")
	wantRule(k.t, client.Resize(ctx, server.id, 10, 10), "no-terminal")
	must(k.t, client.Signal(ctx, server.id, "term"))
	if result := k.ends(server.id, "failed"); result.ExitCode != 3 || string(result.Artifacts[0].GetBase64()) != "later" {
		k.t.Errorf("got %v", result)
	}
	wantRule(k.t, client.Signal(ctx, server.id, "KILL"), "ended")
}

func typing(k talk) {
	shell := k.start(&sluice.Request{
		Command: []string{"bash", "--norc"}, Env: map[string]string{"PS1": "ready> "}, Terminal: &sluicev1.Terminal{Rows: 30, Cols: 100},
	})
	shell.shows("ready> ")
	for i := range "stty size" { // Each key shows before the next is pressed.
		shell.send("stty size"[i : i+1])
		shell.shows("ready> " + "stty size"[:i+1])
	}
	must(k.t, k.s.Client.Resize(k.t.Context(), shell.id, 40, 120))
	shell.send("\r")
	shell.shows("40 120\r\n")

	const typed = "marmalade"
	shell.send("read -s -p 'Who goes'' there? ' word; echo \" ${#word} letters\"\r")
	shell.shows("Who goes there? ")
	shell.press(typed + "\r")
	shell.shows("9 letters")
	shell.press(": " + token + " done\r")
	shell.shows(" done\r\n")
	shell.send("exit\r")
	result := outcome{Result: k.ends(shell.id, "succeeded"), t: k.t}
	if !slices.ContainsFunc(result.Warnings, func(r *sluicev1.Reason) bool { return r.Message == "live-input" }) {
		k.t.Errorf("policy was not told of live input: %v", result.Warnings)
	}
	record := shell.recorded()
	wantHidden(k.t, "the record", record, "stty size\nread -s", typed, token[10:20], token[24:])
	wantHidden(k.t, "the record", record, "[REDACTED:hidden-input]\n")
	wantHidden(k.t, "the output", result.Stdout, "[REDACTED:github-pat]", typed, token[10:20])

	before := strings.Contains(stored(k.t, k.s), shell.id+":input")
	_, err := adminapi.New(k.s.Admin).Purge(k.t.Context(), &adminv1.PurgeRequest{Tenant: "default", Id: shell.id})
	must(k.t, err)
	if !before || strings.Contains(stored(k.t, k.s), shell.id+":input") {
		k.t.Errorf("the record was on the disk: %v, and should be gone after a purge", before)
	}
}

func slowSecret(k talk) {
	request := python(emit + `import os, time
for secret in token, os.environ['DB_PASSWORD']:
    for letter in secret:
        print(letter, end='\x1b[?25h\x1b[1m', flush=True)
        time.sleep(0.04 if letter in secret[:6] else 0)
    print()
`)
	request.Terminal, request.Secrets = new(sluicev1.Terminal), []string{"DB_PASSWORD"}
	text := strings.ReplaceAll(k.run(request, "succeeded").events, "\x1b[?25h\x1b[1m", "")
	// On a busy machine the first few letters can come at once, and read as a word.
	wantHidden(k.t, "the output", text, "[REDACTED:github-pat]\r\n", token[:4], token[4:12], password[:4], password[4:])
}

func promptWithoutSession(k talk) {
	k.name = ""
	request := python("import sys\nname = input('Name: ')\nword = input('Password: ')\nprint(name, len(word), len(sys.stdin.read()))")
	request.StdinOpen = true
	program := k.start(request)
	program.send("Ada\n") // It has not started yet.
	program.shows("Password: ")
	program.press("marmalade\n")
	program.send(strings.Repeat("a line\n", 100_000))
	must(k.t, k.s.Client.CloseInput(k.t.Context(), program.id))
	if result := k.ends(program.id, "succeeded"); result.Stdout != "Name: Password: Ada 9 700000\n" {
		k.t.Errorf("got %v", result)
	}
	wantHidden(k.t, "the record", program.recorded(), "Ada\n[REDACTED:hidden-input]\na line\n", "marmalade")
}

func ownNetworks(k talk, url, address, repository string, goOn chan struct{}) {
	const status = "curl -s -o /dev/null -w '%{http_code}.' --noproxy '' "
	fetching := bash("read; git fetch -q && echo fetched")
	fetching.Repo, fetching.StdinOpen = &sluicev1.Repo{Url: repository}, true
	reaching := bash("curl -sN " + url + "/stay; python3 -c 'import urllib.request as u; print(u.urlopen(\"" + url + "\").status)'; env")
	reaching.Network = []string{address}
	closed := bash("read; " + status + url + "/closed")
	closed.StdinOpen = true
	withRepository, withHost, withNothing := k.start(fetching), k.start(reaching), k.start(closed)
	withHost.shows("hello\n")

	k.prints(bash(status+url), "403.")
	open := bash(status + url + "/open")
	open.Network = []string{address}
	k.prints(open, "200.")
	withNothing.send("\n")
	withRepository.send("\n")
	if result := k.ends(withNothing.id, "succeeded"); result.Stdout != "403." || len(result.Calls) != 1 || result.Calls[0].Path != "/closed" {
		k.t.Errorf("a turn with no network, after one with: %v", result)
	}
	withRepository.shows("fetched")
	k.prints(bash("true"), "")
	close(goOn)
	result := k.ends(withHost.id, "succeeded")
	if !strings.HasPrefix(result.Stdout, "hello\nstill here\n200\n") || len(result.Calls) != 2 || len(result.Redactions) > 0 {
		k.t.Errorf("a turn with a network, beside others without: %v", result)
	}
}
