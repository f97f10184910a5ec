package govern

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// withTenants gives each tenant one user of the same name, whose password is "pw".
func withTenants(t *testing.T, names ...string) func(*config.Config) {
	password := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(password, []byte("pw"), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(c *config.Config) {
		c.Tenants = map[string]config.Tenant{}
		for _, name := range names {
			c.Tenants[name] = config.Tenant{Users: []config.Login{{Name: name, PasswordFile: password}}}
		}
	}
}

func asTenant(t *testing.T, d *simulation.Deployment, name string) site {
	return site{&servertest.Server{Client: d.Login(name, nats.UserInfo(name, "pw"))}, t}
}

// This is promise 10 of the threat model, for slots.
func TestThreeGreedyTenantsDoNotKeepAFourthWaiting(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		slots, backend := d.Config.Dispatch.Slots, simulation.NewBackend("gvisor")
		d.StartAll(backend)
		newcomer := asTenant(t, d, "newcomer")
		for _, name := range []string{"a", "b", "c"} {
			greedy := asTenant(t, d, name)
			for i := range slots + 1 {
				request := simulation.Program("sleep 50")
				request.Id = fmt.Sprint("x", i)
				greedy.submit(request)
			}
			natstest.Advance(time.Second)
			if running := backend.Counts().Open; running < slots*4/5 || running > slots {
				t.Errorf("%d programs run in %d slots", running, slots)
			}
			began := time.Now()
			if newcomer.run(simulation.Program("echo 1"), sluicev1.Status_STATUS_SUCCEEDED); time.Since(began) > time.Second {
				t.Errorf("after tenant %s, a newcomer waited %s", name, time.Since(began))
			}
		}
	}, withTenants(t, "a", "b", "c", "newcomer"))
}

func TestAGreedyTenantsBacklogFailsOverAndLeavesAReserveOnEachBackEnd(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Config.Dispatch.Slots = 4
		first, second := simulation.NewBackend("firecracker"), simulation.NewBackend("gvisor")
		d.StartAll(first, second)
		greedy := asTenant(t, d, "greedy")
		for i := range 10 {
			request := simulation.Program("sleep 50")
			request.Id = fmt.Sprint("x", i)
			greedy.submit(request)
		}
		natstest.Advance(10 * time.Second)
		if first.Counts().Open != 3 || second.Counts().Open != 3 {
			t.Errorf("%d and %d programs run on two back ends with four slots", first.Counts().Open, second.Counts().Open)
		}
		began := time.Now()
		if asTenant(t, d, "newcomer").run(simulation.Program("echo 1"), sluicev1.Status_STATUS_SUCCEEDED); time.Since(began) > time.Second {
			t.Errorf("a newcomer waited %s", time.Since(began))
		}
	}, withTenants(t, "greedy", "newcomer"))
}

// bombs writes files of a few kilobytes, each of which unpacks to 960 MB.
const bombs = `
yes 'nothing to see here' | head -c 1000000 | gzip >part
for i in $(seq 960); do echo part; done | xargs cat | gzip >0.gz
for i in $(seq 19); do cp 0.gz $i.gz; done
`

func TestScanningIsChargedAndEndsWithTheTimeout(t *testing.T) {
	s := start(t, "", func(o *server.Options) { o.Config.Prices = map[string]pricing.Price{"local": {CPUSecond: 1}} })
	small := shell("small", "seq 100000 | gzip >a.gz")
	small.Artifacts = []string{"a.gz"}
	result := s.run(small, sluicev1.Status_STATUS_SUCCEEDED)
	if used := result.Usage; used.ScanSeconds <= 0 || used.CpuSeconds < used.ScanSeconds || result.CostUsd != used.CpuSeconds {
		t.Errorf("it used %v, and cost %v at $1 a second", used, result.CostUsd)
	}

	t.Run("bombs", func(t *testing.T) {
		testenv.FullOnly(t, "it scans for ten seconds")
		request := shell("bombs", bombs)
		request.Artifacts, request.Timeout = []string{"*.gz"}, durationpb.New(10*time.Second)
		result := site{s.Server, t}.run(request, sluicev1.Status_STATUS_SUCCEEDED)
		unscanned := 0
		for _, artifact := range result.Artifacts {
			if artifact.GetWithheld() != "" {
				unscanned++
			}
		}
		if seconds := result.Usage.ScanSeconds; unscanned < 19 || seconds > 12 || result.CostUsd < seconds {
			t.Errorf("%d of 20 were withheld after %.1f s of scanning, for $%.2f", unscanned, seconds, result.CostUsd)
		}
		// A fast machine reaches the limit on unpacked bytes first.
		if why := result.Artifacts[19].GetWithheld(); !strings.Contains(why, "CPU time") && !strings.Contains(why, "opaque-limit") {
			t.Errorf("the last was withheld because %s", why)
		}
	})
}
