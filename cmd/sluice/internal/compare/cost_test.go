package compare

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/execution/pricing"
)

func TestCostsAndBreakEvenPoints(t *testing.T) {
	report := &Report{
		Machine: Machine{CPUs: 4}, Concurrency: 8,
		Demand: Demand{
			PerDay:      100_000,
			Seconds:     4,
			Utilization: 0.5,
			MonthlyUSD:  map[string]float64{"gvisor": 90, "docker": 90, "vercel": 150},
		},
		Backends: []*Column{
			{backend: "gvisor", held: 1, Figures: map[string]*Figure{throughput: {Median: 4}}},
			{backend: "docker", Figures: map[string]*Figure{throughput: {Problem: "it failed"}}},
			{backend: "e2b", held: 2},
			{backend: "daytona", held: 2, StandIn: true},
		},
	}
	metered := pricing.Price{CPUSecond: 1e-5, GBSecond: 1e-5}
	report.price(config.Config{
		Prices: map[string]pricing.Price{
			"e2b": {CPUSecond: 1e-5, Second: 1e-5}, "daytona": metered, "vercel": metered, "modal": {Execution: 1e-6},
		},
	})
	// A machine has 172,800 CPU seconds a day to give, and an execution takes 4 and 1 to start.
	want := []Cost{
		{Backend: "daytona", MonthlyUSD: 240}, {Backend: "e2b", MonthlyUSD: 300, Measured: true},
		{Backend: "gvisor", MonthlyUSD: 270, MachinePerDay: 34_560, Measured: true},
		{Backend: "modal", MonthlyUSD: 3},
		{Backend: "vercel", MonthlyUSD: 390},
	}
	if !slices.EqualFunc(report.Costs, want, func(a, b Cost) bool {
		return a.Backend == b.Backend && math.Abs(a.MonthlyUSD-b.MonthlyUSD) < 1e-6 &&
			a.MachinePerDay == b.MachinePerDay && a.Measured == b.Measured
	}) {
		t.Errorf("got %+v", report.Costs)
	}
	if got := strings.Join(report.CostNotes(), "\n"); got != `gvisor never breaks even with daytona: even a full machine costs more.
gvisor breaks even with e2b at 30,000 executions a day.
gvisor never breaks even with modal: even a full machine costs more.
One machine for gvisor costs no more than the fee of vercel. With enough work, the provider is cheaper again.` {
		t.Errorf("got\n%s", got)
	}
}

func TestAStandInIsNeverCalledByItsProvidersName(t *testing.T) {
	for url, want := range map[string]string{
		"": "e2b", "http://127.0.0.1:9": "stand-in for e2b", "http://localhost:9": "stand-in for e2b", "http://[::1]:9": "stand-in for e2b",
		"https://sandboxes.example.com": "e2b at sandboxes.example.com",
	} {
		plan := Plan{Backends: []string{"gvisor", "e2b"}, Runs: 5, Concurrency: 8}
		plan.Config.Dispatch.E2B.URL = url
		plan.Config.Prices = map[string]pricing.Price{"e2b": {Second: 0.001}}
		column := plan.column("e2b")
		column.Figures[coldStart] = &Figure{Unit: "ms", Median: 5, Min: 5, Max: 5}
		report, page := &Report{Backends: []*Column{column}}, new(strings.Builder)
		err := report.WriteHTML(page)
		if err != nil || report.Matrix()[0][1] != want || !strings.Contains(page.String(), "<span>"+want+"</span>") {
			t.Errorf("%s is shown as %s, %v", url, report.Matrix()[0][1], err)
		}
		got := plan.Spending()
		if len(got) != 1 || !strings.HasPrefix(got[0], want+": up to 50 executions, 8 at a time; at prices.e2b they cost $3.00 ") {
			t.Errorf("%s: it would say %q", url, got)
		}
	}
}

func TestAPlanThatMakesNoSenseIsRefused(t *testing.T) {
	for want, change := range map[string]func(*Plan){
		`"gvisor"`:      func(p *Plan) { p.Backends = []string{"gvsor"} },
		`"e2b"`:         func(p *Plan) { p.Demand.MonthlyUSD = map[string]float64{"e2": 1} },
		"twice":         func(p *Plan) { p.Backends = []string{"local", "local"} },
		"--runs":        func(p *Plan) { p.Runs = 0 },
		"--concurrency": func(p *Plan) { p.Concurrency = 257 },
		"--monthly":     func(p *Plan) { p.Demand.MonthlyUSD = map[string]float64{"e2b": math.NaN()} },
		"--per-day":     func(p *Plan) { p.Demand.PerDay = math.Inf(1) },
		"--seconds":     func(p *Plan) { p.Demand.Seconds = 0 },
		"--utilization": func(p *Plan) { p.Demand.Utilization = 50 },
	} {
		plan := Plan{Runs: 1, Concurrency: 1, Demand: Demand{PerDay: 1, Seconds: 1, Utilization: 1}}
		change(&plan)
		if plan.Check() == nil || !strings.Contains(plan.Check().Error(), want) {
			t.Errorf("got %v, want %s", plan.Check(), want)
		}
	}
}
