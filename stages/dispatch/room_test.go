package dispatch_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
)

func passwordFile(t *testing.T) string {
	password := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(password, []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	return password
}

// withTenants runs a test on a deployment that has a client for each of two tenants.
func withTenants(t *testing.T, test func(t *testing.T, greedy, newcomer *simulation.Deployment)) {
	password := passwordFile(t)
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		other := *d
		d.Client, other.Client = d.Login("a", nats.UserInfo("a", "secret")), d.Login("b", nats.UserInfo("b", "secret"))
		test(t, d, &other)
	}, func(c *config.Config) {
		c.Tenants = map[string]config.Tenant{}
		for _, name := range []string{"a", "b"} {
			c.Tenants[name] = config.Tenant{Users: []config.Login{{Name: name, PasswordFile: password}}}
		}
	})
}

func withMemory(request *sluice.Request, mb int32) *sluice.Request {
	request.MemoryMb = mb
	return request
}

func hostOf(mb int) *simulation.Backend {
	backend := simulation.NewBackend("gvisor")
	backend.Description.HostMemoryMB = mb
	return backend
}

func wantPrompt(t *testing.T, result *sluice.Result) {
	t.Helper()
	if result.Timings.TotalMs > 1500 {
		t.Errorf("it waited for too long: %v", result)
	}
}

func TestIdleSessionsMakeWayForANewcomer(t *testing.T) {
	withTenants(t, func(t *testing.T, greedy, newcomer *simulation.Deployment) {
		greedy.Config.Sessions.PerWorker = 4
		backend := hostOf(4 << 10) // Only at rest do so many fit in it.
		greedy.StartAll(backend)
		named := func(d *simulation.Deployment, i int) session { return session{t, d, fmt.Sprint("s", i)} }
		for i := range 4 {
			wantPrompt(t, named(greedy, i).prints("", "append kept"))
			natstest.Advance(time.Second)
		}
		wantOpen(t, backend, 3)
		named(greedy, 0).after(0, "paused")
		named(greedy, 1).prints("kept\n", "cat")

		wantPrompt(t, named(newcomer, 0).prints("", "exit 0"))
		named(greedy, 2).after(2*time.Second, "paused")
		named(greedy, 1).after(0, "open")
		// The newcomer's session is now the longest idle, and its tenant still holds the least.
		for _, i := range []int{0, 2, 3, 1} {
			wantPrompt(t, named(greedy, i).prints("kept\n", "cat"))
			natstest.Advance(time.Second)
		}
		named(newcomer, 0).after(0, "open")
	})
}

func TestRunningTurnsLeaveRoomForANewcomer(t *testing.T) {
	withTenants(t, func(t *testing.T, greedy, newcomer *simulation.Deployment) {
		backend := hostOf(6 << 10)
		greedy.StartAll(backend)
		var turns []string
		for i := range 8 {
			turns = append(turns, greedy.Submit(simulation.Turn(fmt.Sprint("s", i%4), "sleep 10")))
		}
		turns = append(turns, greedy.Submit(simulation.Turn("waits", "sleep 10")))
		natstest.Advance(3 * time.Second)
		if open := backend.Counts().Open; open != 4 {
			t.Errorf("%d sandboxes of 1 GB are open in 6 GB", open)
		}
		wantPrompt(t, newcomer.Run(simulation.Program("exit 0"), "succeeded"))
		wantPrompt(t, newcomer.Run(simulation.Turn("s", "exit 0"), "succeeded"))
		for _, id := range turns {
			greedy.Ends(id, "succeeded")
		}
	})
}

func TestOneLargeSandboxLeavesRoomForANewcomer(t *testing.T) {
	withTenants(t, func(t *testing.T, greedy, newcomer *simulation.Deployment) {
		greedy.StartAll(hostOf(8000))
		tooLarge := greedy.Run(withMemory(simulation.Program("exit 0"), 7000), "denied")
		wantReason(t, tooLarge, "one sandbox may have 6048 MB of the worker's 8000")
		long := greedy.Submit(withMemory(simulation.Program("sleep 20"), 6048))
		natstest.Advance(time.Second)
		wantPrompt(t, newcomer.Run(simulation.Program("exit 0"), "succeeded"))
		greedy.Ends(long, "succeeded")
	})
}

func TestSandboxesAreAdmittedAgainstTheHostsMemory(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.SetRules(byLabel)
		backend := hostOf(23 << 10)
		d.StartAll(backend)
		large := func(name string, labels ...string) *sluice.Request {
			return withMemory(session{t, d, name}.turn("append kept", labels...), 8<<10)
		}
		for i := range 4 {
			d.Run(large(fmt.Sprint("s", i)), "succeeded")
			wantOpen(t, backend, min(i+1, 2))
		}
		session{t, d, "s0"}.prints("kept\n", "cat")

		// Runs take the sessions' memory, and then wait for each other.
		var runs []string
		for range 3 {
			runs = append(runs, d.Submit(withMemory(simulation.Program("sleep 20"), 8<<10)))
		}
		natstest.Advance(15 * time.Second)
		if counts := backend.Counts(); counts.Open != 2 || counts.Runs != 5+2 {
			t.Errorf("got %+v", counts)
		}
		for _, id := range runs {
			d.Ends(id, "succeeded")
		}

		d.Run(large("stays", "no_pause", "1"), "succeeded")
		d.Run(large("stays-too", "no_pause", "1"), "succeeded")
		for _, request := range []*sluice.Request{large("third"), withMemory(simulation.Program("exit 0"), 8<<10)} {
			refused := d.Run(request, "denied")
			wantReason(t, refused, "8192 MB of memory free")
			if simulation.Rule(refused) != "no-room" || refused.RetryAfter == nil || refused.Timings.TotalMs > 8000 {
				t.Errorf("got %v", refused)
			}
		}
	})
}

func TestASmallHostRunsOrdinaryWorkAndRefusesWhatCannotFit(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartAll(hostOf(1100))
		s := session{t, d, "s"}
		s.prints("", "append kept")
		d.Run(simulation.Program("exit 0"), "succeeded")
		s.prints("kept\n", "cat")
		refused := d.Run(withMemory(simulation.Program("exit 0"), 2048), "denied")
		wantReason(t, refused, "memory_mb is 2048, and the worker has 1100 MB in all")
		wantPrompt(t, refused)
	})
}

func TestWorkFailsOverWhenMemoryIsShort(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.StartServer()
		here := simulation.NewBackend("firecracker")
		here.Description.HostMemoryMB = 2 << 10
		d.StartWorker("small", here)
		d.StartWorker("large", hostOf(64<<10))
		long := d.Submit(simulation.Program("sleep 20"))
		natstest.Advance(time.Second)
		for request, want := range map[*sluice.Request]string{
			simulation.Program("exit 0"):                    "succeeded firecracker:full gvisor:started",
			withMemory(simulation.Program("exit 0"), 4<<10): "succeeded firecracker:unsupported gvisor:started",
		} {
			if got := story(d.Run(request, "succeeded")); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		d.Ends(long, "succeeded")
	})
}

func TestATenantsManyBusySessionsWeighLittleMoreThanAFew(t *testing.T) {
	withTenants(t, func(t *testing.T, greedy, newcomer *simulation.Deployment) {
		backend := simulation.NewBackend("gvisor")
		greedy.StartAll(backend)
		for i := range 20 {
			session{t, greedy, fmt.Sprint("s", i)}.prints("", "later 10 computed")
		}
		before := backend.Counts().Weight
		session{t, newcomer, "s"}.prints("", "exit 0")
		if own := backend.Counts().Weight - before; own != 100 || before > 1300 {
			t.Errorf("20 sessions weigh %d, and another tenant's one weighs %d", before, own)
		}
		natstest.Advance(30 * time.Second)
		before = backend.Counts().Weight
		session{t, greedy, "s19"}.prints("", "exit 0")
		if gained := backend.Counts().Weight - before; gained != 100-16 {
			t.Errorf("once the others were at rest, the last session gained %d", gained)
		}
	})
}
