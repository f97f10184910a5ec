package intake

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/refusal"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/volumes"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// lastCommitWait is how long `close` waits for a session to commit its volumes.
const lastCommitWait = time.Minute

func (f *Server) listVolumes(c call) (proto.Message, error) {
	r, page := new(sluicev1.VolumesRequest), new(sluicev1.VolumesResponse)
	if err := c.read(r); err != nil {
		return nil, err
	}
	all, err := f.Store.Volumes.List(c, c.tenant)
	for _, v := range all {
		if r.Volume == "" || r.Volume == v.Name {
			page.Volumes = append(page.Volumes, v.Record.Volume)
		}
	}
	page.Volumes, page.Cursor = pageOf(page.Volumes, r.Cursor)
	return page, err
}

func (f *Server) dropVolume(c call) (proto.Message, error) {
	r := new(sluicev1.DropRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("volume", r.Volume))); err != nil {
		return nil, err
	}
	if err := f.mayWrite(c, r.Volume); err != nil {
		return nil, err
	}
	volume, err := volumes.Delete(c, f.Store, c.tenant, r.Volume, c.caller)
	return &sluicev1.DropResponse{Volume: volume}, missing(err, "volume")
}

// mayWrite asks policy about a request that does nothing but write to a volume. Whoever may not empty one may not delete it.
func (f *Server) mayWrite(c call, volume string) error {
	r := &sluicev1.Request{Volumes: []*sluicev1.Mount{{Name: volume, Path: "volume", Write: true}}}
	if err := request.Normalize(r, func(string) ([]sandboxes.Language, error) { return nil, nil }); err != nil {
		return invalid(err)
	}
	entry := &sluicev1.Entry{Tenant: c.tenant, Result: &sluicev1.Result{Caller: c.caller, AcceptedAt: timestamppb.Now()}}
	decision, err := f.Admit(c, entry, r)
	if err != nil {
		return err
	}
	if len(decision.Deny) > 0 {
		reason := decision.Deny[0]
		f.noteRefusal(c, reason.Rule)
		return refusal.New(sluicev1.Status_STATUS_DENIED, reason.Stage, reason.Rule, "%s", reason.Message)
	}
	if len(decision.Hold) > 0 {
		f.noteRefusal(c, "needs-approval")
		return refuse(sluicev1.Status_STATUS_DENIED, "needs-approval",
			"writing to volume %s needs approval, which `drop` cannot wait for: empty it in an execution", volume)
	}
	return nil
}

// awaitVolumes returns once a session that has been closed has committed its volumes, so that its caller can rely on them.
func (f *Server) awaitVolumes(c call, session *sluicev1.Session) {
	ctx, cancel := context.WithTimeout(f.open, lastCommitWait)
	defer cancel()
	volumes.AwaitRelease(ctx, f.Store, c.tenant, session)
}
