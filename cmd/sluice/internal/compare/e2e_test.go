package compare_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice-run/sluice/cmd/sluice/internal/compare"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/testutil/browsertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plan(t *testing.T, backends ...string) compare.Plan {
	return compare.Plan{
		Config: servertest.Options(t).Config, Backends: backends, Tenant: "default", Runs: 1, Concurrency: 2,
		Demand:   compare.Demand{PerDay: 10_000, Seconds: 5, Utilization: 0.5},
		Progress: func(string, string) {}, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func TestCompareAsksBeforeItSpends(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		http.Error(w, `{"code": 401, "message": "no such key"}`, http.StatusUnauthorized)
	}))
	defer provider.Close()
	settings := filepath.Join(t.TempDir(), "sluice.yaml")
	must(t, os.WriteFile(settings,
		fmt.Appendf(nil, "dispatch: {backends: [e2b], agent: %q, e2b: {url: %q}}", testenv.Agent(t), provider.URL), 0o644))
	compare := func(flags ...string) (string, int) {
		cmd := exec.Command(testenv.Sluice(t), append([]string{"compare", "--config", settings}, flags...)...)
		cmd.Env = append(os.Environ(), "E2B_API_KEY=e2b_0123")
		cmd.Stdin = strings.NewReader("yes\n")
		printed, _ := cmd.CombinedOutput()
		return string(printed), cmd.ProcessState.ExitCode()
	}
	if printed, status := compare(); status != 2 || calls.Load() > 0 ||
		!strings.Contains(printed, "spends money") || !strings.Contains(printed, "--yes") {
		t.Errorf("with no consent: status %d after %d calls: %s", status, calls.Load(), printed)
	}
	if printed, status := compare("--yes", "--json"); status != 1 || calls.Load() == 0 ||
		!strings.Contains(printed, `"name":"stand-in for e2b","stand_in":true,"problem":`) {
		t.Errorf("with consent: status %d after %d calls: %s", status, calls.Load(), printed)
	}
}

func TestCompare(t *testing.T) {
	t.Parallel()
	p := plan(t, "local", "gvisor")
	p.Config.Dispatch.Runsc = filepath.Join(t.TempDir(), "<b>missing")
	p.Config.Prices = map[string]pricing.Price{"e2b": {CPUSecond: 0.0001, GBSecond: 0.0001}}
	p.Demand.MonthlyUSD = map[string]float64{"local": 30, "gvisor": 30}
	must(t, p.Check())
	if p.Spending() != nil {
		t.Errorf("it would spend %v", p.Spending())
	}
	report, err := p.Run(t.Context())
	must(t, err)

	local, broken := report.Backends[0], report.Backends[1]
	for _, name := range []string{"cold_start", "warm_start", "cpu", "file_io", "git_clone", "throughput"} {
		if figure := local.Figures[name]; figure == nil || figure.Median <= 0 {
			t.Errorf("%s: %+v; %s", name, figure, local.Problem)
		}
	}
	if !local.Works["bash"] || !local.Works["javascript"] || local.Declared.Isolation != "namespaces" {
		t.Errorf("local: %+v", local)
	}
	if broken.Problem == "" || len(broken.Figures) > 0 || !report.Failed() {
		t.Errorf("a back end that does not work: %+v", broken)
	}
	// 10,000 a day for 30 days at $0.001 each; $30 buys 1,000 a day.
	costs := report.Costs
	if len(costs) != 2 || math.Abs(costs[0].MonthlyUSD-300) > 1e-6 || costs[0].Measured || costs[1].MonthlyUSD != 30*costs[1].Machines {
		t.Errorf("costs: %+v", costs)
	}

	var page bytes.Buffer
	must(t, report.WriteHTML(&page))
	path := filepath.Join(t.TempDir(), "compare.html")
	must(t, os.WriteFile(path, page.Bytes(), 0o644))
	shown := browsertest.Start(t).Open(t, "file://"+path)
	shown.Await("#notes", "<b>missing")
	shown.Await("#break-even", "local")
	drawn := shown.Eval(`[...document.querySelectorAll(".bar, polyline")].filter(e => e.getBoundingClientRect().width > 10).length`)
	if drawn != 8.0 || !strings.Contains(shown.Text(".label"), local.Figures["cpu"].String()) || len(shown.Problems()) > 0 {
		t.Errorf("%v of six bars and two lines are drawn; %v", drawn, shown.Problems())
	}
}
