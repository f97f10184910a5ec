package admin

import (
	"bytes"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/audit"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

func (s *Server) usage(ctx context.Context, _ string, query *adminv1.UsageQuery) (*adminv1.Totals, error) {
	if err := s.Ledger.Sync(ctx); err != nil {
		return nil, err
	}
	totals, err := s.Ledger.Usage(ctx, filterOf(query.Filter), query.By)
	reply := new(adminv1.Totals)
	for _, total := range totals {
		reply.Totals = append(reply.Totals, &adminv1.Total{
			Group: total.Group, Executions: int64(total.Executions), Used: usedOf(total.Used),
		})
	}
	return reply, err
}

func (s *Server) search(ctx context.Context, _ string, search *adminv1.Search) (*adminv1.Found, error) {
	found, err := s.Ledger.Search(ctx, audit.Search{
		Filter: filterOf(search.Filter), Forward: search.Forward, After: search.After, Limit: int(search.Limit),
	})
	reply := &adminv1.Found{After: found.After, More: found.More}
	for _, record := range found.Records {
		reply.Records = append(reply.Records, bytes.TrimSpace(record))
	}
	return reply, err
}

func (s *Server) export(ctx context.Context, _ string, export *adminv1.Export) (*adminv1.Exported, error) {
	part, err := s.Ledger.Export(ctx, audit.Export{
		Since: timeOf(export.Since), Until: timeOf(export.Until),
		First: export.First, Page: export.Page, End: export.End, From: export.From,
	})
	reply := &adminv1.Exported{Lines: part.Lines}
	if next := part.Next; next != nil {
		reply.Next = &adminv1.Export{
			Since: timestampOf(next.Since), Until: timestampOf(next.Until),
			First: next.First, Page: next.Page, End: next.End, From: next.From,
		}
	}
	return reply, err
}

func filterOf(f *adminv1.Filter) audit.Filter {
	if f == nil {
		return audit.Filter{}
	}
	return audit.Filter{
		Tenant: f.Tenant, ID: f.Id, Caller: f.Caller, User: f.User, Session: f.Session, Labels: f.Labels, Backend: f.Backend,
		Outcome: f.Outcome, Since: timeOf(f.Since), Until: timeOf(f.Until), Kind: f.Kind, Actor: f.Actor,
	}
}

func usedOf(used audit.Used) *adminv1.Used {
	return &adminv1.Used{CpuSeconds: used.CPUSeconds, WallSeconds: used.WallSeconds, MemoryGbSeconds: used.MemoryGBSeconds, Usd: used.USD}
}

// timeOf returns the zero time for an absent timestamp, where AsTime gives 1970.
func timeOf(t *timestamppb.Timestamp) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.AsTime()
}

func timestampOf(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
