package flows_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// byLabel lets one server stand for many policies: a turn's labels choose the rules that are in force.
const byLabel = `package sluice.admission

asked := input.request.labels

deny contains "asked for" if asked.deny

hold contains "asked for" if asked.hold

deny contains "no secrets" if {
	asked.no_secrets
	count(input.request.secrets) > 0
}

limits contains {asked.limit: 100} if asked.limit

sessions contains {asked.bound: to_number(asked.value)} if asked.bound
`

const placeByLabel = `package sluice.placement

exclude contains "local" if input.request.labels.elsewhere

warn contains {"rule": "unanalyzed", "message": item.kind} if some item in input.unanalyzed
`

// list prints the workspace's files, but for the script itself.
const list = `ls -I "$(basename "$0")"`

func TestSessions(t *testing.T) {
	t.Parallel()
	hungUp := make(chan struct{}, 1)
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "hello")
		if r.URL.Path == "/stay" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			hungUp <- struct{}{}
		}
	}))
	t.Cleanup(host.Close)
	git := githost.New(t)
	git.Commit("acme/app", map[string]string{"app.py": "first\n"})
	address := host.Listener.Addr().String()
	options := servertest.Options(t)
	options.PolicyDir = policy(t, byLabel, " hosts: []", fmt.Sprintf(" hosts: [%q]", address))
	addPolicy(t, options.PolicyDir, map[string]string{"place.rego": placeByLabel, "block.rego": blockOnRequest})
	configure(t, &options, fmt.Sprintf(`
git:
  credentials: [{url: %q, tenants: [default], token_file: %q}]
egress: {private_hosts: [%q]}
secrets: [{name: DB_PASSWORD, tenants: [default], value_file: %q, variable: true}]
`, git.URL+"/acme/", file(t, git.Token), address, file(t, password)))
	s := servertest.Start(t, options)
	for name, test := range map[string]func(talk){
		"state stays": stateStays, "order": turnsKeepOrder, "refused turns": refusedTurnsWedgeNothing, "sent twice": sentTwice,
		"policy in force": policyInForce, "interruptions": interruptions, "files": filesInAndOut, "rich results": richResults,
		"split secrets": splitSecrets, "closing": closing,
		"cost in the background": costInTheBackground,
		"forks":                  forks, "snapshots keep secrets": snapshotsKeepSecrets, "purge": purgeReachesForks, "bad input": badTurns,
		"named kernels": namedKernels, "chart data": chartData,
		"a held fork": heldFork, "volumes keep secrets": volumesKeepSecrets,
		"volumes move once": func(k talk) { volumesMoveOnce(k.t, k.s) },
		"network":           func(k talk) { narrowing(k, host.URL, address, hungUp) },
		"repository":        func(k talk) { repositoryStays(k, git.URL+"/acme/app") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTalk(t, s))
		})
	}
}

func stateStays(k talk) {
	first := k.run(python("x = 6\nopen('kept', 'w').write('on disk')"), "succeeded")
	k.run(&sluice.Request{Language: "javascript", Code: "let y = 7"}, "succeeded")
	k.run(bash("(until [ -e go ]; do sleep 0.02; done; touch went) >/dev/null 2>&1 &"), "succeeded")
	k.prints(bash("touch go; until [ -e went ]; do sleep 0.02; done; cat kept"), "on disk")
	k.prints(&sluice.Request{Language: "javascript", Code: "console.log(y * 6)"}, "42\n")
	last := k.prints(python("print(x * 7)"), "42\n")
	if first.Turn != 1 || last.Turn != 6 || last.Session != k.name || last.StateLost || last.SessionExpiresAt == nil {
		k.t.Errorf("the first turn is number %d, and the last is %s", first.Turn, last.json())
	}
	if len(first.Warnings) != 0 || len(last.Warnings) != 1 || last.Warnings[0].Message != "session" {
		k.t.Errorf("input.unanalyzed should list the session from its second turn on: %v, then %v", first.Warnings, last.Warnings)
	}
	newTalk(k.t, k.s).prints(bash(list), "")
}

func turnsKeepOrder(k talk) {
	// Long code takes long to analyse, so later turns reach the worker first.
	slow := strings.Repeat("def f(a):\n    return [a * i for i in range(3)]\n", 1500)
	receipts := make([]*sluice.Result, 24)
	var senders errgroup.Group
	senders.SetLimit(4)
	for i := range receipts {
		senders.Go(func() (err error) {
			code := "n = globals().get('n', 0) + 1\nprint(n)\n"
			if i%6 == 0 {
				code += slow
			}
			receipts[i], err = k.s.Client.Submit(k.t.Context(), &sluice.Request{Session: k.name, Language: "python", Code: code})
			return err
		})
	}
	must(k.t, senders.Wait())
	for _, receipt := range receipts {
		if result := k.ends(receipt.Id, "succeeded"); result.Turn != receipt.Turn || result.Stdout != fmt.Sprintln(receipt.Turn) {
			k.t.Errorf("turn %d, accepted as %d, ran as number %s", result.Turn, receipt.Turn, result.Stdout)
		}
	}
}

func refusedTurnsWedgeNothing(k talk) {
	tooLarge := python("pass")
	tooLarge.MemoryMb = 1 << 20
	k.run(tooLarge, "denied")
	if _, err := k.s.Client.Session(k.t.Context(), k.name); !errors.As(err, new(*sluice.Refusal)) {
		k.t.Errorf("a denied turn opened a session: %v", err)
	}
	ahead := k.submit(bash("sleep 600"))
	denied := k.submit(labelled(bash("echo denied >> log"), "deny", "1"))
	held := k.submit(labelled(bash("echo held >> log"), "hold", "1"))
	canceled := k.submit(bash("echo canceled >> log"))
	k.run(&sluice.Request{Language: "cobol", Code: "x"}, "invalid")
	last := k.submit(bash("echo last >> log"))
	for _, id := range []string{canceled.Id, ahead.Id} {
		_, err := k.s.Client.Cancel(k.t.Context(), id)
		must(k.t, err)
	}
	k.ends(denied.Id, "denied")
	k.ends(last.Id, "succeeded")
	_, err := adminapi.New(k.s.Admin).Approve(k.t.Context(), &adminv1.Target{Tenant: "default", Id: held.Id})
	must(k.t, err)
	k.ends(held.Id, "succeeded")
	k.prints(bash("cat log"), "last\nheld\n")
}

func sentTwice(k talk) {
	turn := func() *sluice.Request {
		return &sluice.Request{Id: k.name, Session: k.name, Language: "bash", Code: "echo once >> log"}
	}
	var senders errgroup.Group
	for range 8 {
		senders.Go(func() error {
			result, err := k.s.Client.Run(k.t.Context(), turn())
			if err == nil && (result.Turn != 1 || result.ExitCode != 0) {
				err = fmt.Errorf("got %v", result)
			}
			return err
		})
	}
	must(k.t, senders.Wait())
	if next := k.prints(bash("cat log"), "once\n"); next.Turn != 2 {
		k.t.Errorf("the next turn is number %d", next.Turn)
	}
	k.close()
	if again := k.run(turn(), "succeeded"); again.Turn != 1 {
		k.t.Errorf("after closing: %s", again.json())
	}
}

func policyInForce(k talk) {
	k.run(&sluice.Request{MemoryMb: 256, Secrets: []string{"DB_PASSWORD"}}, "succeeded")
	if inherited := k.prints(bash(`echo ${#DB_PASSWORD}`), fmt.Sprintln(len(password))); inherited.Grant.MemoryMb != 256 {
		k.t.Errorf("the second turn was granted %d MB", inherited.Grant.MemoryMb)
	}
	k.run(labelled(bash("touch ran"), "limit", "memory_mb"), "denied").wantReason("admission", "memory_mb is 256")
	k.run(labelled(bash("touch ran"), "limit", "disk_mb"), "denied").wantReason("session", "512 MB of disk")
	k.run(labelled(bash("touch ran"), "limit", "processes"), "denied").wantReason("session", "256 processes")
	k.run(labelled(bash("touch ran"), "no_secrets", "1"), "denied").wantReason("admission", "no secrets")
	k.run(labelled(bash("touch ran"), "elsewhere", "1"), "denied").wantReason("analysis", "local")
	k.run(&sluice.Request{MemoryMb: 512, Command: []string{"touch", "ran"}}, "invalid").wantReason("session", "memory_mb 256")
	k.prints(bash(list), "")
}

func narrowing(k talk, url, address string, hungUp chan struct{}) {
	reaching := func(code string) *sluice.Request {
		r := bash(code)
		r.Network = []string{address}
		return r
	}
	k.run(reaching("curl -sN "+url+"/stay > got 2>&1 & until [ -s got ]; do sleep 0.02; done"), "succeeded")
	k.run(&sluice.Request{Artifacts: []string{"got"}}, "succeeded")
	if again := k.prints(reaching("curl -s "+url), "hello\n"); len(again.Calls) != 1 || len(hungUp) > 0 {
		k.t.Fatalf("under one grant the first connection should stay, and the second be listed: %v", again.Calls)
	}
	closed := k.prints(bash("curl -s -o /dev/null -w '%{http_code}' --noproxy '' "+url), "403")
	soon(k.t, "the open connection is closed", func() bool { return len(hungUp) > 0 })
	if !slices.ContainsFunc(closed.Calls, func(call *sluicev1.Call) bool { return call.Path == "/stay" }) {
		k.t.Errorf("the call that was cut is not listed: %v", closed.Calls)
	}
}

func repositoryStays(k talk, url string) {
	inRepo := func(code string) *sluice.Request {
		r := bash(code)
		r.Repo = &sluicev1.Repo{Url: url, Diff: true}
		return r
	}
	k.run(inRepo("echo second >> app.py"), "succeeded")
	if diff := k.run(inRepo("echo third >> app.py"), "succeeded").Repo.Diff; !strings.Contains(diff, "+second\n+third\n") {
		k.t.Errorf("the diff should run from the first checkout: %s", diff)
	}
}

func interruptions(k talk) {
	k.run(python("x = 42"), "succeeded")
	slow := python("import time\ntime.sleep(600)")
	slow.Timeout = durationpb.New(300 * time.Millisecond)
	timedOut := k.run(slow, "timeout")
	stopped := python("print('started')\ntime.sleep(600)")
	stopped.Code = "import time\n" + stopped.Code
	canceled := k.run(stopped, "canceled", func(string) {
		go k.s.Client.Cancel(k.t.Context(), stopped.Id) //nolint:errcheck // The status shows it.
	})
	// On a busy machine an interpreter may be killed for answering late. The caller is then told.
	if has := k.run(python("print('x' in globals())"), "succeeded").Stdout == "True\n"; has == (timedOut.StateLost || canceled.StateLost) {
		k.t.Errorf("the variable is there: %v; state_lost: %v, %v", has, timedOut.StateLost, canceled.StateLost)
	}
	if killed := k.run(python("import os\nopen('kept', 'w').close()\nos._exit(3)"), "failed"); !killed.StateLost {
		k.t.Errorf("the interpreter ended, and the result does not say so: %s", killed.json())
	}
	k.prints(bash(list), "kept\n")
}

func filesInAndOut(k talk) {
	content := bytes.Repeat([]byte("a line of a large file\n"), 100_000)
	object, err := k.s.Client.Upload(k.t.Context(), bytes.NewReader(content))
	must(k.t, err)
	k.run(&sluice.Request{Files: []*sluicev1.File{{Path: "data/big.txt", Content: &sluicev1.File_Object{Object: object}}}}, "succeeded")
	source := k.run(&sluice.Request{
		Files: []*sluicev1.File{{Path: "tool.py", Content: &sluicev1.File_Text{Text: "import subprocess\nsubprocess.run(['ls'])\n"}}},
	}, "succeeded")
	if !slices.Contains(source.Capabilities, "process") {
		k.t.Errorf("source that came in with no code was not analysed: %s", source.json())
	}
	k.run(python(emit+"open('data/key.txt', 'w').write(token)"), "succeeded")
	out := k.run(&sluice.Request{Artifacts: []string{"data/*"}}, "succeeded")
	if len(out.Artifacts) != 2 || !strings.HasPrefix(string(out.Artifacts[1].GetBase64()), "[REDACTED:") {
		k.t.Fatalf("got %s", out.json())
	}
	got, want := sha256.New(), sha256.Sum256(content)
	must(k.t, k.s.Client.Download(k.t.Context(), out.Artifacts[0].GetObject(), got))
	if !bytes.Equal(got.Sum(nil), want[:]) {
		k.t.Error("the file changed on its way in and out")
	}
}

func richResults(k talk) {
	shown := k.run(python(emit+`class Page:
    def _repr_html_(self): return "<p>" + token + "</p>" + "<br>" * 30000
    def _repr_png_(self): return b"\x89PNG\r\n\x1a\n\0\0\0\0IEND\xaeB\x60\x82"
    def __repr__(self): return "page of " + token
Page()`), "succeeded")
	if len(shown.Displays) != 1 || !shown.Displays[0].Main ||
		!strings.HasPrefix(shown.Displays[0].Data["text/plain"], "page of [REDACTED:") {
		k.t.Fatalf("got %.2000s", shown.json())
	}
	var html, png bytes.Buffer
	must(k.t, k.s.Client.WriteDisplay(k.t.Context(), shown.Displays[0], "text/html", &html))
	must(k.t, k.s.Client.WriteDisplay(k.t.Context(), shown.Displays[0], "image/png", &png))
	wantHidden(k.t, "the HTML", html.String(), "<p>[REDACTED:", token)
	if !bytes.HasPrefix(png.Bytes(), []byte("\x89PNG")) || len(shown.Displays[0].Objects) != 1 {
		k.t.Errorf("got the image %q, and the objects %v", png.Bytes(), shown.Displays[0].Objects)
	}
	failed := k.run(python("raise KeyError(token)"), "failed")
	wantHidden(k.t, "the result", failed.json(), `"name":"KeyError"`, token)
	if !strings.Contains(failed.Error.Traceback, "[REDACTED:") {
		k.t.Errorf("got %v", failed.Error)
	}
	strict := python("token")
	strict.User = "strict"
	wantHidden(k.t, "the result", k.run(strict, "blocked").json(), "displays[0]", token)
	once := run(k.t, k.s, &sluice.Request{Language: "python", Code: "6 * 7", Rich: true}, "succeeded")
	if len(once.Displays) != 1 || once.Displays[0].Data["text/plain"] != "42" {
		k.t.Errorf("with no session: %s", once.json())
	}
}

func splitSecrets(k talk) {
	first := python(emit + "import os\nsecret = os.environ['DB_PASSWORD']\nprint('a', token[:12], end='')")
	first.Secrets = []string{"DB_PASSWORD"}
	k.prints(first, "a "+token[:12])
	k.prints(python("pass"), "")
	hidden := func(code, before, after string) {
		k.t.Helper()
		o := k.run(python(code), "succeeded")
		rest, ok := strings.CutPrefix(o.Stdout, before+"[REDACTED:")
		_, rest, _ = strings.Cut(rest, "]")
		if !ok || rest != after || o.events != o.Stdout || len(o.Redactions) != 1 || o.Redactions[0].Count != 1 {
			k.t.Errorf("%s gave %q, with %v", code, o.Stdout, o.Redactions)
		}
	}
	hidden("print(token[12:], 'b')", "", " b\n")
	k.prints(python("print(secret[:7], end='')"), password[:7])
	hidden("print(secret[7:])", "", "\n")
	// The end of one turn does not hide the start of the next.
	k.prints(python("print('x', end='')"), "x")
	hidden("print(token, end='')", "", "")
	// What was masked at the end of one turn is not found again in the next.
	hidden("print('', token, end='')", " ", "")
	if after := k.prints(python("print(' done')"), " done\n"); len(after.Redactions) > 0 {
		k.t.Errorf("found again: %v", after.Redactions)
	}
	strict := python("print(token, 'and more')")
	strict.User = "strict"
	k.run(strict, "blocked").wantOutput("")
	k.prints(python("print('clean')"), "clean\n")
}

func badTurns(k talk) {
	for words, r := range map[string]*sluice.Request{
		"session must be":           {Session: "a.b"},
		"snapshot must be":          {Session: k.name, Snapshot: "a>"},
		"snapshot needs a session":  {Language: "bash", Code: "true", Snapshot: "a"},
		"retry cannot be used":      {Session: k.name, Retry: true},
		"the least is 1s":           {Session: k.name, Extend: durationpb.New(0)},
		"a port is from 1 to 65535": {Session: k.name, Expose: []int32{70000}},
		"need code or a command":    {Session: k.name, Stdin: "x"},
	} {
		run(k.t, k.s, r, "invalid").wantReason("admission", words)
	}
}
