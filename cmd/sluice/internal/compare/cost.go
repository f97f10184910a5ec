package compare

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/execution/pricing"
)

const (
	daysAMonth  = 30
	secondsADay = 86400
)

// Demand is the work whose cost is estimated. Each execution has one CPU and 1 GB.
type Demand struct {
	PerDay float64 `json:"executions_per_day"`
	// Seconds is how long each program keeps its CPU busy.
	Seconds float64 `json:"seconds"`
	// Utilization is how busy one's own machines are on average, which leaves room for peaks.
	Utilization float64 `json:"utilization"`
	// MonthlyUSD is, by back end, a provider's fee or the cost of a machine like this one.
	MonthlyUSD map[string]float64 `json:"monthly_usd"`
}

func (d Demand) check() error {
	within := func(value, least, most float64) bool { return value >= least && value <= most } // False for NaN.
	for name, usd := range d.MonthlyUSD {
		if !within(usd, 0, 1e9) {
			return fmt.Errorf("--monthly: %s must be from 0 to 1e9 dollars", name)
		}
	}
	switch {
	case !within(d.PerDay, 1, 1e12):
		return errors.New("--per-day must be from 1 to 1e12")
	case !within(d.Seconds, 0.001, secondsADay):
		return errors.New("--seconds must be from 0.001 to 86400")
	case !within(d.Utilization, 0.01, 1):
		return errors.New("--utilization must be from 0.01 to 1")
	}
	return nil
}

// A Cost is what the demand comes to on one back end.
type Cost struct {
	Backend    string  `json:"backend"`
	MonthlyUSD float64 `json:"monthly_usd"`
	// FixedUSD is a provider's fee, or the cost of each machine.
	FixedUSD        float64 `json:"fixed_usd"`
	PerExecutionUSD float64 `json:"per_execution_usd"`
	// Machines and MachinePerDay are set for a self-hosted back end. MachinePerDay is how many executions one
	// machine runs in a day.
	Machines      float64 `json:"machines,omitempty"`
	MachinePerDay float64 `json:"machine_per_day,omitempty"`
	// Measured is false where the cost comes from prices alone, and so leaves out start-up.
	Measured bool `json:"measured"`
}

// At returns the monthly cost of some executions a day.
func (c Cost) At(perDay float64) float64 {
	if c.MachinePerDay > 0 {
		return c.FixedUSD * math.Ceil(perDay/c.MachinePerDay)
	}
	return c.FixedUSD + c.PerExecutionUSD*perDay*daysAMonth
}

// A BreakEven says when a machine of one's own first costs no more than a provider.
type BreakEven struct {
	Own      string `json:"own"`
	Provider string `json:"provider"`
	// PerDay is null if it never does.
	PerDay *float64 `json:"executions_per_day"`
	// AtScale means that full machines cost less than the provider, however many are needed.
	AtScale bool `json:"cheaper_at_scale"`
}

// perExecution prices a program that is busy for some seconds, in a sandbox that is held for some more.
func perExecution(price pricing.Price, busy, more float64) float64 {
	return price.Execution + price.CPUSecond*busy + (price.Second+price.GBSecond)*(busy+more)
}

// price estimates the cost of each back end that has a price. A provider needs no measurement for that, and
// nothing that a stand-in did goes into it.
func (r *Report) price(settings config.Config) {
	r.Costs, r.BreakEven = []Cost{}, []BreakEven{}
	names := slices.Concat(sortedKeys(settings.Prices), sortedKeys(r.Demand.MonthlyUSD))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if cost, ok := r.costOf(name, settings.Prices[name]); ok {
			cost.MonthlyUSD = cost.At(r.Demand.PerDay)
			r.Costs = append(r.Costs, cost)
		}
	}
	for _, own := range r.Costs {
		for _, provider := range r.Costs {
			if own.MachinePerDay > 0 && hosted(provider.Backend) {
				atScale := own.FixedUSD < provider.PerExecutionUSD*own.MachinePerDay*daysAMonth
				r.BreakEven = append(r.BreakEven, BreakEven{own.Backend, provider.Backend, breakEven(own, provider), atScale})
			}
		}
	}
}

func (r *Report) costOf(name string, price pricing.Price) (cost Cost, ok bool) {
	column := new(Column)
	if i := slices.IndexFunc(r.Backends, func(c *Column) bool { return c.backend == name && !c.StandIn }); i >= 0 {
		column = r.Backends[i]
	}
	cost = Cost{Backend: name, FixedUSD: r.Demand.MonthlyUSD[name], Measured: column.held > 0}
	if hosted(name) || cost.FixedUSD == 0 {
		cost.PerExecutionUSD = perExecution(price, r.Demand.Seconds, column.held)
		return cost, cost.PerExecutionUSD > 0
	}
	rate := column.Figures[throughput]
	if rate == nil || rate.Problem != "" {
		return cost, false
	}
	// The burst kept at most this many CPUs busy. Dividing by its rate gives the CPU seconds that one sandbox's
	// start takes.
	overhead := float64(min(r.Machine.CPUs, r.Concurrency)) / rate.Median
	cost.MachinePerDay = math.Max(1, math.Floor(secondsADay*float64(r.Machine.CPUs)*r.Demand.Utilization/(r.Demand.Seconds+overhead)))
	cost.Machines, cost.Measured = math.Ceil(r.Demand.PerDay/cost.MachinePerDay), true
	cost.PerExecutionUSD = cost.At(r.Demand.PerDay) / r.Demand.PerDay / daysAMonth
	return cost, true
}

// breakEven looks only at the first machine: if a full one costs more than the provider, so do two.
func breakEven(own, provider Cost) *float64 {
	perDay := math.Max(0, math.Round((own.FixedUSD-provider.FixedUSD)/(provider.PerExecutionUSD*daysAMonth)))
	if perDay > own.MachinePerDay {
		return nil
	}
	return &perDay
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
