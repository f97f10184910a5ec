package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice-run/sluice/internal/store"
)

// Status describes the deployment.
type Status struct {
	Policy    string               `json:"policy"`
	Shadow    string               `json:"shadow,omitempty"`
	Plugins   map[string]string    `json:"plugins"`
	Templates map[string]string    `json:"templates"`
	Workers   []WorkerStatus       `json:"workers"`
	Queues    []Queue              `json:"queues"`
	Streams   []store.StreamHealth `json:"streams"`
	AuditKey  string               `json:"audit_key"`
}

// WorkerStatus is a dispatch worker, as it last announced itself.
type WorkerStatus struct {
	Name     string          `json:"name"`
	Up       bool            `json:"up"`
	Started  time.Time       `json:"started"`
	Backends []store.Backend `json:"backends"`
	// Pools holds the warm pools by back end.
	Pools map[string]store.Pool `json:"pools,omitempty"`
}

// A Queue counts a tenant's executions at one step.
type Queue struct {
	Tenant     string `json:"tenant"`
	Step       string `json:"step"`
	Executions int    `json:"executions"`
	// Since is when the oldest of them reached the step.
	Since time.Time `json:"since"`
}

func (s *Server) digests(kind string) map[string]string {
	digests := map[string]string{}
	for name, revision := range s.Store.Registry.Current(kind) {
		digests[name] = revision.Digest
	}
	return digests
}

func (s *Server) status(ctx context.Context, _ string, _ None) (Status, error) {
	policies := s.digests(store.KindPolicy)
	status := Status{
		Policy: policies[store.PolicyLive], Shadow: policies[store.PolicyShadow], Plugins: s.digests(store.KindPlugin), Templates: s.digests(store.KindTemplate),
		Workers: []WorkerStatus{}, Queues: []Queue{}, AuditKey: s.Ledger.Key(),
	}
	for _, worker := range s.Store.Workers.All() {
		status.Workers = append(status.Workers, WorkerStatus{worker.Name, worker.Up(), worker.Started, worker.Backends, worker.Pools})
	}
	// Status is wanted most when storage is in trouble, so it shows what it has after a while.
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	status.Streams = s.Store.Health(ctx)
	_ = s.Ledger.Sync(ctx)
	queues := map[[2]string]Queue{}
	for _, run := range s.Ledger.Unfinished() {
		queue := queues[[2]string{run.Tenant, run.Step}]
		if queue.Executions == 0 || run.Since.Before(queue.Since) {
			queue.Since = run.Since
		}
		queues[[2]string{run.Tenant, run.Step}] = Queue{run.Tenant, run.Step, queue.Executions + 1, queue.Since}
	}
	for _, queue := range queues {
		status.Queues = append(status.Queues, queue)
	}
	slices.SortFunc(status.Queues, func(a, b Queue) int { return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Step, b.Step)) })
	return status, nil
}
