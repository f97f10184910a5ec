package faults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

const diskSize = 96 << 20

// A host is a site of one process, whose embedded server has a small disk to itself.
// Its tenants are default and greedy.
type host struct {
	*site
	server     *process
	disk, http string
}

func newHost(t *testing.T, w *witness) *host {
	testenv.FullOnly(t, "mounts a disk")
	h := &host{site: &site{t: t, dir: t.TempDir()}, http: fmt.Sprint("127.0.0.1:", clustertest.FreePort())}
	h.disk = h.path("disk")
	check(t, os.Mkdir(h.disk, 0o700))
	check(t, syscall.Mount("tmpfs", h.disk, "tmpfs", 0, fmt.Sprint("size=", diskSize)))
	t.Cleanup(func() { _ = syscall.Unmount(h.disk, syscall.MNT_DETACH) })

	check(t, os.Mkdir(h.path("users"), 0o700))
	check(t, os.WriteFile(h.path("password"), []byte("a password"), 0o600))
	tenants := "tenants:"
	for _, name := range []string{"default", "greedy"} {
		tenants += fmt.Sprintf("\n  %s: {users: [{name: %[1]s, password_file: %q}]}", name, h.path("password"))
		check(t, os.WriteFile(h.path("users/"+name+".login"), []byte(name+":a password"), 0o600))
	}
	listen, data := fmt.Sprint("127.0.0.1:", clustertest.FreePort()), filepath.Join(h.disk, "data")
	h.Cluster = &clustertest.Cluster{Dir: h.dir, Remote: broker.Remote{URL: listen, Credentials: broker.CredentialsDir(data)}}
	h.server = &process{t: t, log: h.path("server.log"), args: []string{
		"--listen", listen, "--http", h.http, "--data", data, "--config", h.path("sluice.yaml"), "--policy", h.configure(w, tenants), "--json",
	}}
	h.stages = map[string][]*process{broker.Admission: {h.server}}
	t.Cleanup(h.stop)
	h.server.start()
	return h
}

func (h *host) login(tenant string) *sluice.Client {
	conn := servertest.Connect(h.t, h.As(tenant), "client", nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	return sluice.New(conn, tenant)
}

// awaitProbe waits until a path answers with a status, and with a body that holds some text.
func (h *host) awaitProbe(path string, status int, text string) {
	h.t.Helper()
	eventually(h.t, fmt.Sprintf("%s to answer %d, %q", path, status, text), func() bool {
		h.server.mustBeAlive()
		reply, err := http.Get("http://" + h.http + path)
		check(h.t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		return err == nil && reply.StatusCode == status && strings.Contains(string(body), text)
	})
}

// fillOnce fills the disk as a program does that ends at its first failed write.
func (h *host) fillOnce() (mend func()) {
	filler := h.fill(filepath.Join(h.disk, "filler"))
	return func() { check(h.t, os.Remove(filler)) }
}

// keepFull takes whatever room the disk has or gets, as a runaway log does.
func (h *host) keepFull() (mend func()) {
	file, err := os.Create(filepath.Join(h.disk, "runaway"))
	check(h.t, err)
	ctx, stop := context.WithCancel(h.t.Context())
	var filling sync.WaitGroup
	filling.Go(func() {
		defer file.Close()
		for block := make([]byte, 1<<20); ctx.Err() == nil; {
			if _, err := file.Write(block); err != nil {
				time.Sleep(time.Millisecond)
			}
		}
	})
	return func() {
		stop()
		filling.Wait()
		check(h.t, os.Remove(file.Name()))
	}
}

// restart stops the server, requires an exit status, and starts it again.
func (h *host) restart(status int) {
	h.t.Helper()
	h.server.end(syscall.SIGTERM)
	if h.server.status != status {
		h.t.Fatalf("the exit status is %d, want %d:\n%s", h.server.status, status, h.server.logged())
	}
	h.server.start()
}

// expect runs a request, and requires a status and the rule of its first reason.
func expect(t *testing.T, client *sluice.Client, request *sluice.Request, status, rule string) *sluice.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	result, err := client.Run(ctx, request)
	if err != nil || result.Status.Name() != status || ruleOf(result) != rule {
		t.Fatalf("%v: got %.2000v, %v; want %s %s", request.Command, result.String(), err, status, rule)
	}
	return result
}

func ruleOf(result *sluice.Result) string {
	if len(result.GetReasons()) == 0 {
		return ""
	}
	return result.Reasons[0].Rule
}

func shell(session, script string) *sluice.Request {
	return &sluice.Request{Session: session, Command: []string{"sh", "-c", script}}
}

func TestAFullDiskOnTheEmbeddedServerLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWitness(t)
	h := newHost(t, w)
	client := h.login("default")
	load := startLoad(t, h.site, w)
	load.progress()

	// The disk stays full whatever is given back, so writes fail.
	mend := h.keepFull()
	h.awaitProbe("/healthz", http.StatusServiceUnavailable, "no space left on device")
	h.awaitProbe("/readyz", http.StatusServiceUnavailable, "writes fail")
	h.awaitProbe("/metrics", http.StatusOK, "\nsluice_storage_failing 1\n")
	refused := shell("", "true")
	if result := expect(t, client, refused, "denied", store.RuleFull); result.RetryAfter == nil || result.AcceptedAt != nil {
		t.Errorf("the refusal is %v", result)
	}
	mend()
	h.awaitProbe("/healthz", http.StatusOK, "ok")
	h.awaitProbe("/readyz", http.StatusOK, "ready")
	load.progress()
	expect(t, client, refused, "succeeded", "")
	outcomes := load.finish()

	// The disk is filled once, and the reserve lets operators work, sessions be saved and the server start.
	expect(t, client, shell("kept", "echo saved > note"), "succeeded", "")
	mend = h.fillOnce()
	h.awaitProbe("/readyz", http.StatusServiceUnavailable, "")
	h.sluice(t, "purge", "--tenant", "default", refused.Id)
	h.restart(0)
	h.awaitProbe("/healthz", http.StatusOK, "the store is full")
	expect(t, client, shell("", "true"), "denied", store.RuleFull)
	mend()
	h.awaitProbe("/readyz", http.StatusOK, "ready")
	if result := expect(t, client, shell("kept", "cat note"), "succeeded", ""); result.Stdout != "saved\n" {
		t.Errorf("the session has %q", result.Stdout)
	}

	t.Run("results", func(t *testing.T) { checkResults(t, h.site, w, outcomes) })
	t.Run("streams", func(t *testing.T) { checkStreams(t, h.site, w, outcomes) })
	t.Run("audit", func(t *testing.T) { checkAudit(t, h.site, w, outcomes) })

	// A session that has no room even in the reserve is lost, and the exit status says so.
	filler, err := os.Stat(h.fill(filepath.Join(h.disk, "filler")))
	check(t, err)
	check(t, os.Truncate(filepath.Join(h.disk, "filler"), filler.Size()-20<<20))
	eventually(t, "a turn to be accepted", func() bool {
		result, err := client.Run(t.Context(), shell("large", "head -c 32000000 /dev/urandom > noise"))
		check(t, err)
		return result.Status.Name() == "succeeded"
	})
	h.stop()
	if log := string(h.server.logged()); h.server.status == 0 || !strings.Contains(log, "session default/large") {
		t.Errorf("the exit status is %d, after:\n%s", h.server.status, log)
	}
	t.Run("logs", func(t *testing.T) { checkLogs(t, h.site, w) })
	t.Run("leftovers", func(t *testing.T) { checkLeftovers(t, h.site) })
}
