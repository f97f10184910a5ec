package operate

import (
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

func TestDoctorReportsAServerThatWouldLoseWork(t *testing.T) {
	t.Parallel()
	const system = "accounts { SYS { users [{user: sys, password: sys}] } }\nsystem_account: SYS\n"
	for _, c := range []struct {
		settings, login, want string
		code                  int
	}{
		{system + "jetstream { sync_interval: always }", "sys:sys@", "syncs every write", 0},
		{system + "jetstream {}", "sys:sys@", "it acknowledges before it syncs", 1},
		{system, "sys:sys@", "JetStream is off", 1},
		{system, "sys:wrong@", "refused the login", 1},
		{"jetstream {}", "", "by default NATS does not", 1},
		{"jetstream {}\nmax_payload: 65536", "", "its max_payload is 65536 bytes", 1},
	} {
		options := &natsserver.Options{Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, NoSigs: true}
		check(t, options.ProcessConfigString(c.settings))
		options.StoreDir = t.TempDir()
		stock, err := natsserver.NewServer(options)
		check(t, err)
		stock.Start()
		t.Cleanup(func() { stock.Shutdown(); stock.WaitForShutdown() })
		if !stock.ReadyForConnections(patience) {
			t.Fatal("NATS did not start")
		}
		url := "nats://" + c.login + stock.Addr().String()
		if out, code := command(t, "doctor", "--server", url); code != c.code || !strings.Contains(out, c.want) {
			t.Errorf("%s: exit %d:\n%s", c.settings, code, out)
		}
		if c.settings == "jetstream {}" {
			refusesToListen(t, joining(t, broker.Remote{URL: url}, broker.Admission), "asks for no login")
		}
		if options.MaxPayload == 65536 {
			_, err := server.Start(within(t), joining(t, broker.Remote{URL: url}, broker.DLP))
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("a stage started on it: %v", err)
			}
		}
	}
}

func TestHTTPOffLoopbackNeedsLogins(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.Stages = nil
	refusesToListen(t, options, "there are no logins")
}

// The address is one for documentation, which no host has, so nothing is bound even if this fails.
func refusesToListen(t *testing.T, options server.Options, want string) {
	options.HTTP = "192.0.2.1:0"
	if _, err := server.Start(within(t), options); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}
