package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sluice-run/sluice/internal/execution/results"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func (s *Server) executions(ctx context.Context, _ string, query *adminv1.ExecutionQuery) (*adminv1.ExecutionPage, error) {
	const usual, most = 50, 200
	page := new(adminv1.ExecutionPage)
	limit := int(cmp.Or(query.Limit, usual))
	if limit < 1 || limit > most {
		return page, fmt.Errorf("limit is %d, and must be from 1 to %d", limit, most)
	}
	if err := s.Ledger.Sync(ctx); err != nil {
		return page, err
	}
	runs, err := s.Ledger.Runs(ctx, filterOf(query.Filter), query.Before, limit+1)
	if len(runs) > limit {
		runs, page.Next = runs[:limit], runs[limit-1].Journal
	}
	for _, run := range runs {
		listed := &adminv1.Execution{
			Tenant: run.Tenant, Id: run.ID, Caller: run.Caller, User: run.User, Labels: run.Labels,
			Status: run.Status, Backend: run.Backend, Reached: run.Reached, Accepted: timestampOf(run.Accepted), Used: usedOf(run.Used),
		}
		if run.Step != run.Reached {
			listed.Ended = timestampOf(run.Since)
		}
		page.Executions = append(page.Executions, listed)
	}
	return page, err
}

// inspect records who looked before it shows anything.
func (s *Server) inspect(ctx context.Context, actor string, target *adminv1.Target) (*adminv1.Inspected, error) {
	run, err := s.one(ctx, target)
	if err != nil {
		return nil, err
	}
	x, err := s.Store.Journal.Head(ctx, run.Tenant, run.ID)
	if err != nil {
		return nil, err
	}
	if err := s.inspections.once(inspection{actor, x.RequestSeq}, func() error {
		return s.Store.Journal.Note(ctx, &sluicev1.Note{Kind: "inspected", Tenant: run.Tenant, Id: run.ID, Actor: actor})
	}); err != nil {
		return nil, err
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
	results.Fit(x.Result, func() bool { return len(encode(x.Result)) < room/2 })
	inspected := &adminv1.Inspected{Result: x.Result}
	if x.Result.Grant.GetLiveInput() {
		if inspected.Input, err = s.inputOf(ctx, x); err != nil {
			return nil, err
		}
	}
	inspected.Request, err = s.Store.Journal.Request(ctx, x)
	switch {
	case errors.Is(err, store.ErrNotFound):
		inspected.Request, inspected.Missing = nil, "The request has been erased."
	case err != nil:
		return nil, err
	case len(encodeReply(inspected, nil)) > room:
		inspected.Request = nil
		inspected.Missing = "The request is too large for one NATS message."
	}
	return inspected, nil
}

func (s *Server) inputOf(ctx context.Context, x *pipeline.Execution) (string, error) {
	record := &sluicev1.Result{Id: store.InputOf(x.ID())}
	err := s.Store.Events.FillOutput(ctx, x.Tenant, x.Attempt, record)
	results.Fit(record, func() bool { return int64(len(encode(record))) < s.Store.Conn.MaxPayload()/4 })
	if record.StdoutTail != "" {
		return record.Stdout + "\n…\n" + record.StdoutTail, err
	}
	return record.Stdout, err
}

// An inspection is one person's reading of one execution.
type inspection struct {
	actor     string
	execution uint64
}
