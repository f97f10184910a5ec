// Package pricing turns an execution's usage into cost.
package pricing

import (
	"cmp"
	"time"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A Price turns usage into cost, in US dollars.
type Price struct {
	Execution float64 `json:"execution" yaml:"execution"`
	// Second is charged for as long as the sandbox is held, whatever its size.
	Second float64 `json:"second" yaml:"second"`
	// CPUSecond is charged for CPU time used.
	CPUSecond float64 `json:"cpu_second" yaml:"cpu_second"`
	// GBSecond is charged for granted memory, for as long as the sandbox is held.
	GBSecond float64 `json:"gb_second" yaml:"gb_second"`
}

// Charge adds one attempt to a result's usage and cost.
func (p Price) Charge(result *sluicev1.Result, wall, cpu time.Duration) {
	result.Usage = cmp.Or(result.Usage, new(sluicev1.Usage))
	result.Usage.WallSeconds += wall.Seconds()
	result.Usage.CpuSeconds += cpu.Seconds()
	result.CostUsd += p.Execution + p.Holding(wall, cpu, result.Grant)
}

// ChargeLost charges an attempt that nobody measured, for as long as it could have run.
func (p Price) ChargeLost(x *pipeline.Execution) {
	p.Charge(x.Result, min(time.Since(x.Time), x.Result.Grant.GetTimeout().AsDuration()), 0)
}

// Holding is the cost of having a sandbox for a while, and of the CPU time that it used.
func (p Price) Holding(wall, cpu time.Duration, grant *sluicev1.Grant) float64 {
	return cpu.Seconds()*p.CPUSecond + wall.Seconds()*(p.Second+float64(grant.GetMemoryMb())/1024*p.GBSecond)
}
