// Package compare runs the same workloads on several back ends, through all four gates, and reports their speed,
// features and cost. Each back end gets a server of its own in this process, one after another.
//
// The whole path is what a caller waits for, and a clone needs the gateway. So a few milliseconds of every
// figure are Sluice's own.
package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/execution/pricing"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/suggest"
)

// A Plan says what to measure.
type Plan struct {
	Config   config.Config
	Backends []string
	Template string
	// Repository is cloned. If it is empty, one is generated and served on loopback.
	Repository string
	// Tenant chooses among the configuration's git credentials.
	Tenant string
	// Runs is how many times each workload is measured.
	Runs        int
	Concurrency int
	Demand      Demand
	// Progress is told of each workload as it begins.
	Progress func(backend, workload string)
	Log      *slog.Logger
}

// A Report is the outcome of a [Plan].
type Report struct {
	MeasuredAt  time.Time `json:"measured_at"`
	Machine     Machine   `json:"machine"`
	Runs        int       `json:"runs"`
	Concurrency int       `json:"concurrency"`
	// Repository is empty for the generated one.
	Repository string      `json:"repository,omitempty"`
	Backends   []*Column   `json:"backends"`
	Demand     Demand      `json:"demand"`
	Costs      []Cost      `json:"costs"`
	BreakEven  []BreakEven `json:"break_even"`
}

// Machine is where the worker ran.
type Machine struct {
	Platform string `json:"platform"`
	CPUs     int    `json:"cpus"`
}

// A Column is what was learned of one back end.
type Column struct {
	// Name is the back end's name, marked as a stand-in if that is what was measured.
	Name string `json:"name"`
	// StandIn means that the configuration points at this machine in place of the provider.
	StandIn bool `json:"stand_in"`
	// Problem says why nothing could be measured.
	Problem  string             `json:"problem,omitempty"`
	Declared store.Backend      `json:"declared"`
	Figures  map[string]*Figure `json:"figures"`
	// Works has the features that were tried.
	Works map[string]bool `json:"works"`

	backend string
	// held is the time for which an empty program holds a sandbox.
	held float64
}

// A Figure sums up the runs of one workload. If any of them failed it has only a problem.
type Figure struct {
	Unit    string  `json:"unit"`
	Median  float64 `json:"median,omitempty"`
	Min     float64 `json:"min,omitempty"`
	Max     float64 `json:"max,omitempty"`
	Problem string  `json:"problem,omitempty"`
}

// Failed reports whether a back end or a workload did not work.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.Backends, func(c *Column) bool {
		return c.Problem != "" ||
			slices.ContainsFunc(slices.Collect(maps.Values(c.Figures)), func(f *Figure) bool { return f.Problem != "" })
	})
}

func hosted(backend string) bool { return !slices.Contains(config.SelfHosted, backend) }

// Check reports the first mistake in a plan.
func (p Plan) Check() error {
	for _, name := range slices.Concat(p.Backends, sortedKeys(p.Demand.MonthlyUSD)) {
		if !slices.Contains(request.Backends, name) {
			return fmt.Errorf("there is no back end %s: %s", suggest.Quote(name), suggest.Hint(name, request.Backends))
		}
	}
	switch {
	case len(slices.Compact(slices.Sorted(slices.Values(p.Backends)))) < len(p.Backends):
		return errors.New("--backends names one twice")
	case p.Runs < 1 || p.Runs > 100:
		return errors.New("--runs must be from 1 to 100")
	case p.Concurrency < 1 || p.Concurrency > 256:
		return errors.New("--concurrency must be from 1 to 256")
	}
	return p.Demand.check()
}

// Spending has a sentence for each provider that the plan would send work to.
func (p Plan) Spending() (sentences []string) {
	// A provider has no warm start, and like any back end it gets a first run that is not measured.
	executions := (len(workloads)-1)*p.Runs + 1 + burstRounds*p.Concurrency
	for _, f := range features {
		executions += len(f.turns)
	}
	for _, name := range p.Backends {
		if !hosted(name) {
			continue
		}
		cost := fmt.Sprintf("the configuration has no prices.%s, so the cost is not known", name)
		if price := p.Config.Prices[name]; price != (pricing.Price{}) {
			cost = fmt.Sprintf("at prices.%s they cost %s if each lasts its whole %v",
				name, dollars(float64(executions)*perExecution(price, timeout.Seconds(), 0)), timeout)
		}
		sentences = append(sentences,
			fmt.Sprintf("%s: up to %d executions, %d at a time; %s", p.column(name).Name, executions, p.Concurrency, cost))
	}
	return sentences
}

// column returns a back end's empty column. A hosted one whose URL is on this machine is labelled as a stand-in.
func (p Plan) column(backend string) *Column {
	c := &Column{Name: backend, backend: backend, Figures: map[string]*Figure{}, Works: map[string]bool{}}
	provider := p.Config.Dispatch.Shared()[backend]
	if provider == nil {
		return c
	}
	address := provider.URL
	if backend == "modal" { // Its SDK reads this too.
		address = cmp.Or(address, os.Getenv("MODAL_SERVER_URL"))
	}
	if endpoint, err := url.Parse(address); err == nil && endpoint.Host != "" {
		c.StandIn = broker.IsLoopback(endpoint.Hostname())
		if c.StandIn {
			c.Name = "stand-in for " + backend
		} else {
			c.Name = backend + " at " + endpoint.Host
		}
	}
	return c
}

// Run measures each back end. One that does not work has a problem in the report.
func (p Plan) Run(ctx context.Context) (*Report, error) {
	report := &Report{
		MeasuredAt: time.Now().UTC().Truncate(time.Second), Machine: Machine{runtime.GOOS + "/" + runtime.GOARCH, runtime.NumCPU()},
		Runs: p.Runs, Concurrency: p.Concurrency, Repository: p.Repository, Demand: p.Demand,
	}
	b, err := newBench(ctx, p)
	if err != nil {
		return nil, err
	}
	defer b.close()
	for _, name := range p.Backends {
		column := p.column(name)
		if err := b.measure(ctx, column); err != nil {
			column.Problem = err.Error()
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		report.Backends = append(report.Backends, column)
	}
	report.price(p.Config)
	return report, nil
}
