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
	return f.await(c, r.Id, min(r.Wait.AsDuration(), maxWait), func() (*pipeline.Execution, error) {
		return f.Store.Journal.Head(c, c.tenant, r.Id)
	})
}

func (f *Server) cancel(c call) (proto.Message, error) {
	r := new(sluicev1.CancelRequest)
	if err := c.read(r); err != nil {
		return new(sluicev1.Result), err
	}
	return f.await(c, r.Id, cancelWait, func() (*pipeline.Execution, error) {
		return lifecycle.Cancel(c, f.Store.Journal, c.tenant, r.Id, c.caller)
	})
}

// await gives the execution that find returns some time to end.
func (f *Server) await(c call, id string, wait time.Duration, find func() (*pipeline.Execution, error)) (proto.Message, error) {
	if err := request.CheckName("id", id); err != nil {
		return new(sluicev1.Result), invalid(err)
	}
	w, err := f.watch(c.tenant, id)
	if err != nil {
		return &sluicev1.Result{Id: id}, err
	}
	defer w.stop()
	x, err := find()
	if err != nil {
		return &sluicev1.Result{Id: id}, err
	}
	ctx, cancel := context.WithTimeout(f.open, wait)
	defer cancel()
	return f.result(c, w.until(ctx, x, (*pipeline.Execution).Done)), nil
}

// result returns the result so far, with the output of a run that is under way.
func (f *Server) result(c call, x *pipeline.Execution) *sluicev1.Result {
	f.Sessions.Saw(x)
	if x.Result.Status == sluicev1.Status_STATUS_RUNNING {
		if err := f.Store.Events.FillOutput(c, c.tenant, x.Attempt, x.Result); err != nil {
			x.Result.Truncated = true
		}
	}
	return x.Result
}

// A watcher follows one execution's entries from before the first is read, so that none is missed.
type watcher struct {
	journal *pipeline.Journal
	seen    chan *pipeline.Execution
	stop    func()
}

func (f *Server) watch(tenant, id string) (w watcher, err error) {
	w = watcher{journal: f.Store.Journal, seen: make(chan *pipeline.Execution, 16)}
	w.stop, err = w.journal.Watch("*", tenant, id, func(x *pipeline.Execution) {
		select {
		case w.seen <- x:
		default: // The next poll finds it.
		}
	})
	return w, err
}

// until returns the first entry that is wanted, or the newest when ctx ends.
func (w watcher) until(ctx context.Context, x *pipeline.Execution, wanted func(*pipeline.Execution) bool) *pipeline.Execution {
	for poll := time.Tick(5 * time.Second); !wanted(x); {
		var next *pipeline.Execution
		select {
		case next = <-w.seen:
		case <-poll:
			next, _ = w.journal.Head(ctx, x.Tenant, x.ID()) // After an error there is the next poll.
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.Canceled) {
				return w.newest(ctx, x)
			}
			return x
		}
		if next != nil && next.Seq > x.Seq {
			x = next
		}
	}
	return x
}

// newest reads an execution once more as the server closes. Its last runs have just
// ended, and the notice of that may still be on its way.
func (w watcher) newest(ctx context.Context, x *pipeline.Execution) *pipeline.Execution {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if head, err := w.journal.Head(ctx, x.Tenant, x.ID()); err == nil && head.Seq > x.Seq {
		return head
	}
	return x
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
	for i, run := range f.Ledger.Runs(filter, before, limit+1) {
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
