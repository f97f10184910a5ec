package admin

import (
	"context"
	"time"

	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// An export is one person's reading of the log from one page to another.
type export struct {
	actor      string
	first, end uint64
}

// auditedExport records who exports the log before it gives the first part. The caller says which part it wants, so
// a later part is recorded too unless this process has given one before it.
func (s *Server) auditedExport(ctx context.Context, actor string, request *adminv1.Export) (*adminv1.Exported, error) {
	record := func() error {
		details := map[string]string{}
		for name, at := range map[string]time.Time{"since": timeOf(request.Since), "until": timeOf(request.Until)} {
			if !at.IsZero() {
				details[name] = at.Format(time.RFC3339)
			}
		}
		return s.Store.Journal.Note(ctx, &sluicev1.Note{Kind: "export", Actor: actor, Details: details})
	}
	var err error
	if request.End == 0 {
		err = record()
	} else {
		err = s.exports.once(export{actor, request.First, request.End}, record)
	}
	if err != nil {
		return nil, err
	}
	part, err := s.export(ctx, actor, request)
	if next := part.GetNext(); err == nil && next != nil {
		err = s.exports.once(export{actor, next.First, next.End}, func() error { return nil })
	}
	return part, err
}
