package dispatch

import (
	"cmp"
	"time"

	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// charge adds one attempt to a result's usage and cost.
func charge(p store.Price, result *sluicev1.Result, wall, cpu time.Duration) {
	result.Usage = cmp.Or(result.Usage, new(sluicev1.Usage))
	result.Usage.WallSeconds += wall.Seconds()
	result.Usage.CpuSeconds += cpu.Seconds()
	result.CostUsd += p.Execution + cpu.Seconds()*p.CPUSecond + holding(p, wall, result.Grant)
}

// holding is the cost of having a sandbox for a while, whatever runs in it.
func holding(p store.Price, wall time.Duration, grant *sluicev1.Grant) float64 {
	return wall.Seconds() * (p.Second + float64(grant.MemoryMb)/1024*p.GBSecond)
}
