package contract

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
)

func TestSessionsOutliveADrainedWorkerAndAreToldOfAKilledOne(t *testing.T) {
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

	prints(turn("idle", "true"), "")
	running = expect(t, "accepted")(client.Submit(ctx, turn("moves", "echo started; sleep 600")))
	waiting = expect(t, "accepted")(client.Submit(ctx, turn("moves", "true")))
	started(running.Id)
	s.join("dispatch")
	second.end(syscall.SIGKILL)
	for _, result := range []*sluice.Result{
		expect(t, "interrupted")(client.Run(ctx, turn("idle", "true"))),
		expect(t, "interrupted")(client.Wait(ctx, running.Id)),
		expect(t, "interrupted")(client.Wait(ctx, waiting.Id)),
		expect(t, "interrupted")(client.Run(ctx, turn("moves", "true"))),
	} {
		if result.Reasons[0].Rule != "session-lost" || (result.Id == running.Id) != (result.Stdout == "started\n") {
			t.Errorf("got %v", result)
		}
	}
	_, err := client.CloseSession(ctx, "moves")
	check(t, err)
	again := turn("moves", "cat log")
	again.Resume = "saved"
	prints(again, "1\n2\n3\n")
}
