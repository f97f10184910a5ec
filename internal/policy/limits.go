package policy

import (
	"fmt"
	"math"
	"slices"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

var limitNames = []string{
	"timeout_seconds", "memory_mb", "cpus", "processes", "disk_mb",
	"output_mb", "artifacts_mb", "egress_mb", "connections",
}

// limits has a value for each of limitNames.
type limits map[string]float64

// lowest merges the members of the `limits` set.
func lowest(members []map[string]float64) (limits, error) {
	merged := limits{}
	for _, member := range members {
		for name, value := range member {
			if !slices.Contains(limitNames, name) {
				return nil, fmt.Errorf("limits: there is no %q: %s", name, suggest.Hint(name, limitNames))
			}
			if value <= 0 || value > math.MaxInt32 {
				return nil, fmt.Errorf("limits: %s is %v, and must be above 0 and at most %d", name, value, math.MaxInt32)
			}
			if present, ok := merged[name]; !ok || value < present {
				merged[name] = value
			}
		}
	}
	for _, name := range limitNames {
		if merged[name] == 0 {
			return nil, fmt.Errorf("limits: no rule sets %s", name)
		}
	}
	return merged, nil
}

func (l limits) grant(request *sluicev1.Request) *sluicev1.Grant {
	count := func(name string) int32 { return int32(math.Ceil(l[name])) }
	size := func(name string) int64 { return int64(math.Ceil(l[name] * (1 << 20))) }
	return &sluicev1.Grant{
		Timeout: request.Timeout, MemoryMb: request.MemoryMb, Cpus: request.Cpus,
		Processes: count("processes"), DiskMb: count("disk_mb"), Connections: count("connections"),
		OutputBytes: size("output_mb"), ArtifactBytes: size("artifacts_mb"), EgressBytes: size("egress_mb"),
	}
}

// exceeded denies a request that asks for more than a limit allows.
func (l limits) exceeded(request *sluicev1.Request) (deny []*sluicev1.Reason) {
	for _, asked := range []struct {
		field, limit string
		value        float64
	}{
		{"timeout", "timeout_seconds", request.Timeout.AsDuration().Seconds()},
		{"memory_mb", "memory_mb", float64(request.MemoryMb)},
		{"cpus", "cpus", request.Cpus},
	} {
		if asked.value > l[asked.limit] {
			deny = append(deny,
				pipeline.Reason(stageAdmission, "ceiling", "%s is %v and the ceiling is %v (%s in the policy's limits): ask for less",
					asked.field, asked.value, l[asked.limit], asked.limit))
		}
	}
	return deny
}
