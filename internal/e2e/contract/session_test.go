package contract

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func TestSessionsOutliveADrainedWorkerAndTheirFilesAKilledOne(t *testing.T) {
	t.Parallel()
	key := filepath.Join(t.TempDir(), "key")
	check(t, os.WriteFile(key, []byte(strings.Repeat("first", 8)), 0o600))
	s, ctx := newSite(t, "local", "  lease: 6s\nsessions: {key_file: "+key+"}\n"), within(t)
	s.embed("admission,analysis,dlp")
	client := s.client()
	turn := func(session, code string) *sluice.Request {
		return &sluice.Request{Session: session, Language: "bash", Code: code, Timeout: longTimeout}
	}
	prints := func(request *sluice.Request, want string) {
		t.Helper()
		if result := expect(t, "succeeded")(client.Run(ctx, request)); result.Stdout != want {
			t.Errorf("%s printed %q, want %q", request.Code, result.Stdout, want)
		}
	}

	first := s.join("dispatch")
	prints(turn("moves", "echo 1 > log"), "")
	second := s.join("dispatch")
	for range 6 { // Either worker would take these from a queue.
		prints(turn("moves", "cat log"), "1\n")
	}
	running := expect(t, "accepted")(client.Submit(ctx, turn("moves", "echo started; sleep 1; echo 2 >> log")))
	waiting := expect(t, "accepted")(client.Submit(ctx, turn("moves", "echo 3 >> log")))
	started := func(id string) {
		eventually(t, "the turn to start", func() bool {
			result, err := client.Get(ctx, id)
			return err == nil && result.Stdout == "started\n"
		})
	}
	started(running.Id)
	if code := first.end(syscall.SIGTERM); code != 0 {
		t.Errorf("the drained worker exited with %d", code)
	}
	expect(t, "succeeded")(client.Wait(ctx, running.Id))
	expect(t, "succeeded")(client.Wait(ctx, waiting.Id))
	saved := turn("moves", "cat log")
	saved.Snapshot = "saved"
	prints(saved, "1\n2\n3\n")

	prints(turn("idle", "echo kept >file; chmod 700 file; ln -s file link"), "")
	eventually(t, "the files to be saved", func() bool {
		session, err := client.Session(ctx, "idle")
		return err == nil && session.SavedTurn == 1
	})
	running = expect(t, "accepted")(client.Submit(ctx, turn("moves", "echo started; sleep 600")))
	waiting = expect(t, "accepted")(client.Submit(ctx, turn("moves", "cat log")))
	started(running.Id)
	third := s.join("dispatch")
	second.end(syscall.SIGKILL)
	for from, result := range map[string]*sluice.Result{
		"from turn 1 ": expect(t, "interrupted")(client.Run(ctx, turn("idle", "rm file"))),
		"from turn 10": expect(t, "interrupted")(client.Wait(ctx, running.Id)),
	} {
		reason := result.Reasons[0]
		if reason.Rule != "session-recovered" || !strings.Contains(reason.Message, from) ||
			(result.Id == running.Id) != (result.Stdout == "started\n") {
			t.Errorf("got %v", result)
		}
	}
	for want, result := range map[string]*sluice.Result{
		"kept\n700\n": expect(t, "succeeded")(client.Run(ctx, turn("idle", "cat link; stat -c %a file"))),
		"1\n2\n3\n":   expect(t, "succeeded")(client.Wait(ctx, waiting.Id)),
	} {
		if result.Stdout != want || !result.StateLost {
			t.Errorf("on the recovered files: %v", result)
		}
	}
	_, err := client.CloseSession(ctx, "moves")
	check(t, err)
	again := turn("moves", "cat log")
	again.Resume = "saved"
	prints(again, "1\n2\n3\n")

	// A worker with another key cannot read the session, and does not start it empty.
	third.end(syscall.SIGTERM)
	check(t, os.WriteFile(key, []byte(strings.Repeat("other", 8)), 0o600))
	s.join("dispatch")
	refused := expect(t, "error")(client.Run(ctx, turn("moves", "true")))
	if !strings.Contains(refused.Reasons[0].Message, "sessions.key_file") {
		t.Errorf("with another key: %v", refused.Reasons)
	}
	if session, err := client.Session(ctx, "moves"); err != nil || session.State.Name() != "paused" {
		t.Errorf("it should still be there for a worker with the key: %v, %v", session, err)
	}
}

func TestSessionsBelongToATenantAndAreBoundedForEach(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t, "local", "tenants:\n  acme: {users: [{name: ada, password_env: PASSWORD}, {name: bob, password_env: PASSWORD}]}\n"+
		"  globex: {users: [{name: gus, password_env: PASSWORD}]}\n"), within(t)
	s.env = []string{"PASSWORD=" + password}
	s.embed(allStages, "--policy",
		servertest.Policy(t, map[string]string{"few.rego": softLimits["soft.rego"] + "\nsessions contains {\"per_tenant\": 3}\n"}))
	as := func(name, tenant string) *sluice.Client { return sluice.New(logIn(t, s.url, name).Conn, tenant) }
	ada, bob, gus := as("ada", "acme"), as("bob", "acme"), as("gus", "globex")

	expect(t, "succeeded")(ada.Run(ctx, &sluice.Request{Session: "work", Command: []string{"touch", "ours"}, Snapshot: "saved"}))
	read := func() *sluice.Request { return &sluice.Request{Session: "work", Command: []string{"cat", "ours"}} }
	expect(t, "succeeded")(bob.Run(ctx, read()))
	expect(t, "invalid")(gus.Resume(ctx, "saved", "copy"))
	if _, err := gus.CloseSession(ctx, "work"); err == nil {
		t.Error("another tenant closed the session")
	}
	expect(t, "failed")(gus.Run(ctx, read()))

	var opening errgroup.Group
	var opened atomic.Int32
	for i := range 8 {
		opening.Go(func() error {
			result, err := ada.Run(ctx, &sluice.Request{Session: fmt.Sprint("burst-", i)})
			if result.GetExitCode() == 0 {
				opened.Add(1)
			}
			return err
		})
	}
	check(t, opening.Wait())
	if listed, err := ada.Sessions(ctx); err != nil || opened.Load() != 2 || len(listed) != 3 {
		t.Errorf("with room for two more, %d opened; listed: %v, %v", opened.Load(), listed, err)
	}

	_, err := adminapi.New(s.connect(adminapi.Admin)).Halt(ctx, &adminv1.Target{Tenant: "acme"})
	check(t, err)
	if halted := expect(t, "interrupted")(ada.Run(ctx, read())); !strings.Contains(halted.Reasons[0].Message, "halted") {
		t.Errorf("after a halt: %v", halted.Reasons)
	}
	expect(t, "succeeded")(gus.Run(ctx, &sluice.Request{Session: "work"}))
}
