package e2b_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/internal/testutil/testserver/githost"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs `sluice serve` with a policy that prefers E2B to gVisor.
func (c *cloud) serve(t *testing.T, settings string, env ...string) *sluice.Client {
	dir, program := t.TempDir(), testenv.Sluice(t)
	policy, config := filepath.Join(dir, "policy"), filepath.Join(dir, "sluice.yaml")
	check(t, exec.Command(program, "policy", "init", policy).Run())
	data, err := os.ReadFile(policy + "/data.yaml")
	check(t, err)
	edited := strings.NewReplacer("order: [firecracker,", "order: [e2b,", "idle_seconds: 900", "idle_seconds: 1",
		"unanalyzed_languages: []", "unanalyzed_languages: [dash]").Replace(string(data))
	check(t, os.WriteFile(policy+"/data.yaml", []byte(edited), 0o600))
	check(t, os.WriteFile(config, fmt.Appendf(nil, `dispatch:
  backends: [e2b, gvisor]
  pool: {max: 0}
  templates: %[1]s/templates
  state_dir: %[1]s/state
  runsc: %s
  e2b: {url: %s, sandbox_url: %[3]s, templates: {team: {image: team-image, languages: [{name: dash, file: main.dash, run: [sh, main.dash]}]}}}
%s`, dir, testenv.Tool(t, "runsc"), c.URL, settings), 0o600))

	server := exec.Command(program, "serve", "--json", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0",
		"--data", dir+"/data", "--config", config, "--policy", policy)
	server.Env = append(env, "E2B_API_KEY="+apiKey, "PATH="+os.Getenv("PATH"), "HOME="+os.Getenv("HOME"))
	output, err := server.StderrPipe()
	check(t, err)
	check(t, server.Start())
	var log bytes.Buffer
	ready, ended := make(chan string, 1), make(chan struct{})
	go func() {
		defer close(ended)
		defer close(ready)
		for lines := bufio.NewScanner(io.TeeReader(output, &log)); lines.Scan(); {
			var line struct{ Msg, NATS string }
			if json.Unmarshal(lines.Bytes(), &line) == nil && line.Msg == "ready" {
				ready <- line.NATS
			}
		}
	}()
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM)
		<-ended
		if err := server.Wait(); err != nil || t.Failed() || strings.Contains(log.String(), apiKey) || len(c.instances()) > 0 {
			t.Errorf("the server ended with %v, left the instances %v, and logged:\n%s", err, c.instances(), &log)
		}
	})
	address, ok := <-ready
	if !ok {
		t.Fatal("the server did not start")
	}
	conn, err := nats.Connect(address)
	check(t, err)
	t.Cleanup(conn.Close)
	return sluice.New(conn, "default")
}

// overhear returns a function that gives all that instances have been sent, decoded.
func (c *cloud) overhear() func() string {
	var mu sync.Mutex
	var heard []byte
	c.Fail(route("POST", "/SendInput"), 1<<30, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var request struct{ Input struct{ Stdin []byte } }
		_ = json.Unmarshal(body, &request)
		mu.Lock()
		for line := range bytes.Lines(request.Input.Stdin) {
			heard, _ = base64.StdEncoding.AppendDecode(heard, line[1:])
		}
		mu.Unlock()
		r.Body = io.NopCloser(bytes.NewReader(body))
		c.edge(w, r)
	})
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return string(heard)
	}
}

func TestService(t *testing.T) {
	t.Parallel()
	c, host := newCloud(t), githost.New(t)
	client := c.serve(t, fmt.Sprintf("prices:\n  e2b: {second: 1}\ngit:\n  credentials:\n    - {url: %s/acme/, tenants: [default], token_env: GIT_TOKEN}\n", host.URL), "GIT_TOKEN="+host.Token)
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()

	t.Run("a push is judged and scanned, and no token reaches the provider", func(t *testing.T) {
		heard := c.overhear()
		host.Commit("acme/shop", map[string]string{"README": "private\n"})
		result, err := client.Run(ctx, &sluice.Request{
			Language: "bash", Repo: &sluicev1.Repo{Url: host.URL + "/acme/shop.git", Push: "sluice/fix"}, Code: `cat README
echo fixed >README; git commit -qam Fix; git push -q && echo pushed
git push -q origin HEAD:main || echo not to main
printf 'AKIA%s\n' Q7RZ4XK2MB6WN3TD >key; git add key; git commit -qm Leak; git push -q || echo not a key`,
		})
		check(t, err)
		if result.Backend != "e2b" || result.Stdout != "private\npushed\nnot to main\nnot a key\n" ||
			result.UninspectedEgress || result.CostUsd != result.Usage.WallSeconds {
			t.Fatalf("got %v", result)
		}
		if got := host.Git("acme/shop", "log", "--all", "--topo-order", "--format=%s%d", "-1"); got != "Fix (sluice/fix)" {
			t.Errorf("the newest commit is %q", got)
		}
		if !strings.Contains(heard(), "git commit -qam Fix") {
			t.Fatal("the program was not overheard, so a token would not be either")
		}
		for _, secret := range []string{apiKey, host.Token, base64.StdEncoding.EncodeToString([]byte("x-access-token:" + host.Token))} {
			if strings.Contains(heard(), secret) {
				t.Errorf("the provider was sent %s", secret)
			}
		}
	})

	t.Run("a request names a template that only the provider has", func(t *testing.T) {
		result, err := client.Run(ctx, &sluice.Request{Template: "team", Language: "dash", Code: "echo $0"})
		if err != nil || result.Stdout != "main.dash\n" {
			t.Errorf("got %v, %v", result, err)
		}
	})

	t.Run("an idle session is paused by E2B, and keeps its variables", func(t *testing.T) {
		turn := func(code string) *sluice.Result {
			result, err := client.Run(ctx, &sluice.Request{Session: "s", Language: "python", Code: code})
			check(t, err)
			return result
		}
		var paused *standin.Machine
		awaitPause := func() {
			providertest.Await(t, "the pause", func() bool {
				machines := c.fleet.List()
				if len(machines) == 1 {
					paused = machines[0]
				}
				return len(machines) == 1 && paused.Paused()
			})
		}
		if result := turn("n = 6; _ = open('file', 'w').write('kept')"); result.Backend != "e2b" || result.Status != sluicev1.Status_STATUS_SUCCEEDED {
			t.Fatalf("got %v", result)
		}
		awaitPause()
		if result := turn("print(n * 7)"); result.Stdout != "42\n" || result.StateLost {
			t.Errorf("after the pause, got %v", result)
		}
		awaitPause()
		c.fleet.Delete(paused.ID)
		if result := turn("print(n)"); result.Status != sluicev1.Status_STATUS_INTERRUPTED || result.Reasons[0].Rule != "session-recovered" {
			t.Errorf("once E2B had dropped it, got %v", result)
		}
		if result := turn("print(open('file').read())"); result.Stdout != "kept\n" || !result.StateLost {
			t.Errorf("on the recovered files, got %v", result)
		}
	})

	t.Run("a preview is served by Sluice", func(t *testing.T) {
		result, err := client.Run(ctx, &sluice.Request{Session: "site", Expose: []int32{8000}, Language: "python", Code: `import http.server as h, pathlib, threading
pathlib.Path("index.html").write_text("hello")
threading.Thread(target=h.HTTPServer(("127.0.0.1", 8000), h.SimpleHTTPRequestHandler).serve_forever).start()`})
		if err != nil || result.Backend != "e2b" || len(result.Previews) != 1 {
			t.Fatalf("got %v, %v", result, err)
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, result.Previews[0].Url, nil)
		check(t, err)
		if !strings.HasSuffix(request.URL.Hostname(), ".localhost") {
			t.Fatalf("the preview is at %s", request.URL)
		}
		request.URL.Host, request.Close = "127.0.0.1:"+request.URL.Port(), true
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		defer response.Body.Close()
		if page, err := io.ReadAll(response.Body); err != nil || string(page) != "hello" {
			t.Errorf("got %q, %v", page, err)
		}
		_, err = client.CloseSession(ctx, "site")
		check(t, err)
	})

	t.Run("when E2B goes down under load, what had not started finishes on gVisor", func(t *testing.T) { c.outage(ctx, t, client) })
}

func (c *cloud) outage(ctx context.Context, t *testing.T, client *sluice.Client) {
	defer c.Up()
	var onE2B, onGVisor, next atomic.Int64
	// judge checks that the code started once, and that only a run on E2B was lost.
	judge := func(result *sluice.Result, stdout string) {
		starts := slices.DeleteFunc(slices.Clone(result.Attempts), func(a *sluicev1.Attempt) bool { return a.Outcome != "started" })
		switch succeeded := result.Status == sluicev1.Status_STATUS_SUCCEEDED && result.Stdout == stdout; {
		case len(starts) != 1 || starts[0].Backend != result.Backend:
			t.Errorf("it did not start exactly once: %v", result)
		case succeeded && result.Backend == "e2b":
			onE2B.Add(1)
		case succeeded && result.Backend == "gvisor" && result.Attempts[0].Backend == "e2b":
			onGVisor.Add(1)
		case result.Backend != "e2b" || result.Status != sluicev1.Status_STATUS_INTERRUPTED:
			t.Errorf("got %v", result)
		}
	}

	var callers sync.WaitGroup
	defer callers.Wait()
	var running, down atomic.Bool
	callers.Go(func() {
		result, err := client.Stream(ctx, &sluice.Request{
			Command: []string{"sh", "-c", "echo started; sleep 9999"}, Timeout: durationpb.New(10 * time.Minute),
		},
			func(event *sluice.Event) error { running.CompareAndSwap(false, len(event.Data) > 0); return nil })
		if err != nil || result.Status != sluicev1.Status_STATUS_INTERRUPTED {
			t.Errorf("the run that was under way gave %v, %v", result, err)
			return
		}
		judge(result, "")
	})
	providertest.Await(t, "a long run to start", running.Load)
	// There are more callers than slots, so some requests are waiting in E2B's queue.
	for range 12 {
		callers.Go(func() {
			for (!down.Load() || onGVisor.Load() < 20) && !t.Failed() {
				n := fmt.Sprint(next.Add(1))
				result, err := client.Run(ctx, &sluice.Request{Command: []string{"echo", n}})
				if err != nil {
					t.Error(err)
					return
				}
				if judge(result, n+"\n"); result.Backend == "gvisor" && !down.Load() {
					time.Sleep(2 * time.Second) // or overflow would take the CPU that the stand-in needs
				}
			}
		})
	}
	providertest.Await(t, "runs on E2B", func() bool { return onE2B.Load() >= 8 || t.Failed() })
	c.Down()
	onGVisor.Store(0) // some may have moved because E2B's slots were full
	down.Store(true)
	callers.Wait()
}
