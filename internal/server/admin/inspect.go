package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/results"
	"github.com/sluice-run/sluice/internal/store"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// The operations that look at executions. Only Inspect shows code or output.
var (
	Executions = Op[ExecutionQuery, ExecutionPage]{"executions"}
	Inspect    = Op[Target, Inspected]{"inspect"}
)

// An ExecutionQuery asks for the executions of all tenants, newest first.
type ExecutionQuery struct {
	Filter audit.Filter `json:"filter"`
	// Before is the Next of the page before.
	Before uint64 `json:"before,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// An ExecutionPage is one page of executions. Next is zero on the last.
type ExecutionPage struct {
	Executions []Execution `json:"executions"`
	Next       uint64      `json:"next,omitempty"`
}

// An Execution is what the audit log's index knows of one.
type Execution struct {
	Tenant  string            `json:"tenant"`
	ID      string            `json:"id"`
	Caller  string            `json:"caller"`
	User    string            `json:"user,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Status  string            `json:"status"`
	Backend string            `json:"backend,omitempty"`
	// Reached is the step that it is at, or at which it ended.
	Reached  string     `json:"reached"`
	Accepted time.Time  `json:"accepted"`
	Ended    time.Time  `json:"ended,omitzero"`
	Used     audit.Used `json:"used"`
}

// Inspected is an execution's content, in the contract's JSON.
type Inspected struct {
	Result  json.RawMessage `json:"result"`
	Request json.RawMessage `json:"request,omitempty"`
	// Missing says why there is no request.
	Missing string `json:"missing,omitempty"`
}

func (s *Server) executions(ctx context.Context, _ string, query ExecutionQuery) (ExecutionPage, error) {
	const usual, most = 50, 200
	page, limit := ExecutionPage{Executions: []Execution{}}, cmp.Or(query.Limit, usual)
	if limit < 1 || limit > most {
		return page, fmt.Errorf("limit is %d, and must be from 1 to %d", limit, most)
	}
	err := s.Ledger.Sync(ctx)
	runs := s.Ledger.Runs(query.Filter, query.Before, limit+1)
	if len(runs) > limit {
		runs, page.Next = runs[:limit], runs[limit-1].Journal
	}
	for _, run := range runs {
		listed := Execution{
			Tenant: run.Tenant, ID: run.ID, Caller: run.Caller, User: run.User, Labels: run.Labels,
			Status: run.Status, Backend: run.Backend, Reached: run.Reached, Accepted: run.Accepted, Used: run.Used,
		}
		if run.Step != run.Reached {
			listed.Ended = run.Since
		}
		page.Executions = append(page.Executions, listed)
	}
	return page, err
}

// inspect records who looked before it shows anything.
func (s *Server) inspect(ctx context.Context, actor string, target Target) (inspected Inspected, err error) {
	run, err := s.one(ctx, target)
	if err != nil {
		return inspected, err
	}
	x, err := s.Store.Journal.Head(ctx, run.Tenant, run.ID)
	if err != nil {
		return inspected, err
	}
	if err := s.looks.once(look{actor, x.RequestSeq}, func() error {
		return s.Store.Journal.Note(ctx, &sluicev1.Note{Kind: "inspected", Tenant: run.Tenant, Id: run.ID, Actor: actor})
	}); err != nil {
		return inspected, err
	}
	if x.Result.Status == sluicev1.Status_STATUS_RUNNING {
		if err := s.Store.Events.FillOutput(ctx, run.Tenant, x.Attempt, x.Result); err != nil {
			x.Result.Truncated = true
		}
	}
	for _, artifact := range x.Result.Artifacts {
		if artifact.GetBase64() != nil {
			artifact.Content = nil
		}
	}
	room := int(s.Store.Conn.MaxPayload() - store.Headroom)
	results.Fit(x.Result, func() bool {
		inspected.Result, err = wire.JSON.Marshal(x.Result)
		return encodedSize(inspected.Result) < room/2
	})
	if err != nil {
		return inspected, err
	}
	request, err := s.Store.Journal.Request(ctx, x)
	if errors.Is(err, store.ErrNotFound) {
		inspected.Missing = "The request has been erased."
		return inspected, nil
	}
	if err == nil {
		inspected.Request, err = wire.JSON.Marshal(request)
	}
	if encodedSize(inspected) > room {
		inspected.Request, inspected.Missing = nil, "The request is too large for one NATS message."
	}
	return inspected, err
}

// encodedSize allows for encoding/json, which writes "<" in six bytes.
func encodedSize(v any) int {
	data, _ := json.Marshal(v)
	return len(data)
}

// A look is one person's reading of one execution.
type look struct {
	actor     string
	execution uint64
}

// looks keeps a page that follows a running execution from filling the audit log.
type looks struct {
	mu       sync.Mutex
	recorded map[look]time.Time
}

func (l *looks) once(key look, record func() error) error {
	const memory = 10 * time.Minute
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.recorded, func(_ look, at time.Time) bool { return time.Since(at) > memory })
	if _, ok := l.recorded[key]; ok {
		return nil
	}
	if err := record(); err != nil {
		return err
	}
	if l.recorded == nil {
		l.recorded = map[look]time.Time{}
	}
	l.recorded[key] = time.Now()
	return nil
}
