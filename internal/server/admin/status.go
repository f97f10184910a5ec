package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/store"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func (s *Server) digests(kind string) map[string]string {
	digests := map[string]string{}
	for name, revision := range s.Store.Registry.Current(kind) {
		digests[name] = revision.Digest
	}
	return digests
}

func (s *Server) status(ctx context.Context, _ string, _ *adminv1.Empty) (*adminv1.Status, error) {
	policies := s.digests(store.KindPolicy)
	status := &adminv1.Status{
		Policy:    policies[store.PolicyLive],
		Shadow:    policies[store.PolicyShadow],
		Plugins:   s.digests(store.KindPlugin),
		Templates: s.digests(store.KindTemplate),
		AuditKey:  s.Ledger.Key(),
	}
	for _, worker := range s.Store.Workers.All() {
		status.Workers = append(status.Workers, workerOf(worker))
	}
	// Status is wanted most when storage is in trouble, so it shows what it has after a while.
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for _, stream := range s.Store.Health(ctx) {
		status.Streams = append(status.Streams, &adminv1.Stream{
			Name: stream.Name, Messages: stream.Messages, Bytes: stream.Bytes,
			Replicas: int64(stream.Replicas), Current: int64(stream.Current),
		})
	}
	space := s.Store.Space.Report(ctx)
	status.Storage = storageOf(space)
	if !space.Stopped {
		_ = s.Ledger.Sync(ctx) // Stale queues are better than none.
	}
	status.Queues = queuesOf(s.Ledger.Unfinished())
	return status, nil
}

func storageOf(report store.Report) *adminv1.Storage {
	storage := &adminv1.Storage{State: "ok", Failure: report.Failure, Size: report.Size, Stored: report.Stored}
	if report.Size > 0 {
		storage.Room, storage.Headroom = report.Room(), min(report.Headroom(), report.Free)
	}
	if report.Failure != "" {
		storage.State = "failing"
	} else if report.Full() {
		storage.State = "full"
	}
	for tenant, stored := range report.Tenants {
		storage.Tenants = append(storage.Tenants, &adminv1.TenantStorage{Tenant: tenant, Stored: stored, AtShare: report.AtShare(tenant)})
	}
	slices.SortFunc(storage.Tenants, func(a, b *adminv1.TenantStorage) int {
		return cmp.Or(cmp.Compare(b.Stored, a.Stored), cmp.Compare(a.Tenant, b.Tenant))
	})
	return storage
}

func workerOf(w store.Worker) *adminv1.Worker {
	worker := &adminv1.Worker{Name: w.Name, Up: w.Up(), Started: timestampOf(w.Started), Pools: map[string]*adminv1.Pool{}}
	for _, b := range w.Backends {
		worker.Backends = append(worker.Backends, &adminv1.Backend{
			Name: b.Name, Isolation: b.Isolation, Runtime: b.Runtime, SoftLimits: b.SoftLimits, Hosted: b.Hosted, Region: b.Region,
			MaxMemoryMb: int64(b.MaxMemoryMB), MaxCpus: b.MaxCPUs, MaxSeconds: b.MaxSeconds, Up: b.Up, Trouble: b.Trouble,
			Price: &adminv1.Price{
				Execution: b.Price.Execution, Second: b.Price.Second, CpuSecond: b.Price.CPUSecond, GbSecond: b.Price.GBSecond,
			},
		})
	}
	for name, pool := range w.Pools {
		worker.Pools[name] = &adminv1.Pool{Ready: int64(pool.Ready), Hits: int64(pool.Hits), Misses: int64(pool.Misses)}
	}
	return worker
}

// queuesOf counts unfinished executions by tenant and step.
func queuesOf(runs []audit.Run) []*adminv1.Queue {
	type key struct{ tenant, step string }
	queues := map[key]*adminv1.Queue{}
	for _, run := range runs {
		queue := queues[key{run.Tenant, run.Step}]
		if queue == nil {
			queue = &adminv1.Queue{Tenant: run.Tenant, Step: run.Step}
			queues[key{run.Tenant, run.Step}] = queue
		}
		if queue.Executions == 0 || run.Since.Before(queue.Since.AsTime()) {
			queue.Since = timestampOf(run.Since)
		}
		queue.Executions++
	}
	return slices.SortedFunc(maps.Values(queues), func(a, b *adminv1.Queue) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Step, b.Step))
	})
}
