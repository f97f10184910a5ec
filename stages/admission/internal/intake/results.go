package intake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/execution/lifecycle"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	maxWait    = time.Hour
	cancelWait = 3 * time.Second
	maxPage    = 500
)

func (f *Server) get(c call) (proto.Message, error) {
	r := new(sluicev1.GetRequest)
	if err := c.read(r); err != nil {
		return new(sluicev1.Result), err
	}
	reply, err := f.await(c, r.Id, min(r.Wait.AsDuration(), maxWait), func() (*pipeline.Execution, error) {
		return f.Store.Journal.Head(c, c.tenant, r.Id)
	})
	if errors.Is(err, errNoWait) {
		return f.tooManyWaits(c, "get")
	}
	return reply, err
}

func (f *Server) cancel(c call) (proto.Message, error) {
	r := new(sluicev1.CancelRequest)
	if err := c.read(r); err != nil {
		return new(sluicev1.Result), err
	}
	cancel := func() (*pipeline.Execution, error) {
		return lifecycle.Cancel(c, f.Store.Journal, c.tenant, r.Id, c.caller)
	}
	reply, err := f.await(c, r.Id, cancelWait, cancel)
	if errors.Is(err, errNoWait) {
		return f.await(c, r.Id, 0, cancel)
	}
	return reply, err
}

// await gives the execution that find returns some time to end.
func (f *Server) await(c call, id string, wait time.Duration, find func() (*pipeline.Execution, error)) (proto.Message, error) {
	if err := request.CheckName("id", id); err != nil {
		return new(sluicev1.Result), invalid(err)
	}
	var w *waiter
	var err error
	if wait > 0 {
		if w, err = c.share.waits.add(f.Store.Journal, c.tenant, id, false); err != nil {
			return &sluicev1.Result{Id: id}, err
		}
		defer w.stop()
	}
	x, err := find()
	if err != nil {
		return &sluicev1.Result{Id: id}, err
	}
	if w == nil {
		return f.result(c, x), nil
	}
	w.saw(x)
	ctx, cancel := context.WithTimeout(f.open, wait)
	defer cancel()
	return f.wait(ctx, c, w, (*pipeline.Execution).Done), nil
}

func (f *Server) list(c call) (proto.Message, error) {
	r := new(sluicev1.ListRequest)
	if err := c.read(r); err != nil {
		return nil, err
	}
	before, err := strconv.ParseUint(cmp.Or(r.Cursor, "0"), 10, 64)
	if err != nil {
		return nil, invalid(errors.New("cursor must be one that an earlier page gave"))
	}
	limit := int(cmp.Or(r.Limit, 50))
	if limit < 1 || limit > maxPage {
		return nil, invalid(fmt.Errorf("limit is %d, and must be from 1 to %d", limit, maxPage))
	}
	ctx, cancel := context.WithTimeout(c, time.Minute)
	defer cancel()
	if err := f.Ledger.Sync(ctx); err != nil {
		return nil, err
	}
	page := new(sluicev1.ListResponse)
	// JSON is at most six times as long as protobuf, when every byte needs an escape.
	room := int(f.Store.Conn.MaxPayload()-store.Headroom) / 6
	filter := filterOf(c.tenant, r)
	filter.EndedSince = time.Now().Add(-f.Kept) // The audit log remembers for longer.
	runs, err := f.Ledger.Runs(ctx, filter, before, limit+1)
	if err != nil {
		return nil, err
	}
	for i, run := range runs {
		x, err := f.Store.Journal.Head(ctx, c.tenant, run.ID)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if err == nil {
			summary := x.Result
			summary.Truncated = summary.Truncated || summary.Stdout != "" || summary.Stderr != ""
			summary.StdoutTail, summary.StderrTail = "", ""
			summary.Stdout = ""
			summary.Stderr = ""
			summary.Calls = nil
			summary.Artifacts = nil
			summary.Repo = nil
			summary.Displays, summary.Error = nil, nil
			room -= proto.Size(summary)
		}
		if i == limit || (room < 0 && i > 0) {
			page.Cursor = strconv.FormatUint(before, 10)
			break
		}
		before = run.Journal
		if err == nil && x.RequestSeq == run.Journal {
			page.Results = append(page.Results, x.Result)
		}
	}
	return page, nil
}

func filterOf(tenant string, r *sluicev1.ListRequest) audit.Filter {
	filter := audit.Filter{Tenant: tenant, Caller: r.Caller, User: r.User, Labels: r.Labels, Backend: r.Backend}
	if r.Status != sluicev1.Status_STATUS_UNSPECIFIED {
		filter.Outcome = r.Status.Name()
	}
	if r.Since != nil {
		filter.Since = r.Since.AsTime()
	}
	if r.Until != nil {
		filter.Until = r.Until.AsTime()
	}
	return filter
}
