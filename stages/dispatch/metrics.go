package dispatch

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/workspace"
)

const (
	// cpuWindow is how long the use of the CPUs is watched for.
	cpuWindow      = 200 * time.Millisecond
	measureTimeout = 30 * time.Second
)

// measure puts in the result what the whole sandbox is using now.
func (r *run) measure(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	limits := r.live.limits
	metrics := &sluicev1.Metrics{MemoryLimitBytes: int64(limits.MemoryMB) << 20, DiskLimitBytes: int64(limits.DiskMB) << 20}
	if box, ok := r.box.(sandboxes.Meter); ok {
		began, before := time.Now(), box.CPUTime()
		time.Sleep(cpuWindow)
		metrics.Cpus = max(box.CPUTime()-before, 0).Seconds() / time.Since(began).Seconds()
	}
	if box, ok := r.box.(sandboxes.Rester); ok {
		usedMB, _, err := box.Resting(ctx)
		if err != nil {
			return err
		}
		metrics.MemoryBytes = int64(usedMB) << 20
	}
	if metrics.DiskBytes, err = workspace.DiskUsed(ctx, r.box, metrics.DiskLimitBytes); err != nil {
		return err
	}
	metrics.MeasuredAt = timestamppb.Now()
	r.x.Result.Metrics = metrics
	return nil
}
