package intake

import (
	"context"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

const maxEvents = 256

func (f *Server) replay(c call) (proto.Message, error) {
	r := new(sluicev1.ReplayRequest)
	if err := c.read(r); err != nil {
		return nil, err
	}
	if err := request.CheckName("id", r.Id); err != nil {
		return nil, invalid(err)
	}
	// The result is read first: if it is final, all the output is stored already.
	x, err := f.Store.Journal.Head(c, c.tenant, r.Id)
	if err != nil {
		return nil, err
	}
	page := &sluicev1.ReplayResponse{Next: max(r.From, 1), Done: x.Done()}
	room := store.ChunkSize
	err = f.Store.Events.Each(c, c.tenant, r.Id, r.From, func(event *sluicev1.Event) bool {
		room -= len(event.Data)
		if len(page.Events) == maxEvents || (room < 0 && len(page.Events) > 0) {
			page.Done = false
			return false
		}
		page.Events, page.Next = append(page.Events, event), event.Seq+1
		return true
	})
	if err != nil || !page.Done {
		return page, err
	}
	end, err := f.endOf(c, x)
	if err == nil && end.Seq >= page.Next {
		page.Events, page.Next = append(page.Events, end), end.Seq+1
	}
	return page, err
}

// endOf makes the last event from the final result, which saves storing it.
func (f *Server) endOf(ctx context.Context, x *pipeline.Execution) (*sluicev1.Event, error) {
	last, _, err := f.Store.Events.Latest(ctx, x.Tenant, x.ID())
	return &sluicev1.Event{Seq: last.GetSeq() + 1, Attempt: x.Attempt, Type: "end", Status: x.Result.Status}, err
}

func (f *Server) announceEnd(msg *nats.Msg) {
	x, err := pipeline.DecodeSeen(msg)
	if err != nil || x.Decision == audit.KindPurge {
		return
	}
	f.Observer.Ended(x)
	var data []byte
	end, err := f.endOf(context.Background(), x)
	if err == nil {
		data, err = wire.JSON.Marshal(end)
	}
	if err == nil {
		err = f.Store.Conn.Publish(wire.EventSubject(x.Tenant, x.ID()), data)
	}
	if err != nil {
		f.Log.Warn("cannot announce the end of an execution", "tenant", x.Tenant, "id", x.ID(), "error", err)
	}
}
