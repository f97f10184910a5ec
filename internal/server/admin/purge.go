package admin

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"

	"github.com/sluice-run/sluice/internal/execution/lifecycle"
	"github.com/sluice-run/sluice/internal/request"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// scrubPatience is how long one call waits for the disks to be scrubbed, before it tells its caller to ask again.
const scrubPatience = 30 * time.Second

func checkPurge(r *adminv1.PurgeRequest) error {
	switch {
	case r.Tenant == "":
		return errors.New("a purge needs a tenant, since tenants choose their ids and users' names apart from each other")
	case (r.Id == "") == (r.User == ""):
		return errors.New("a purge needs either an id or a user")
	case r.Scrub != 0 && r.Scrub%targetMarks != targetMark(r):
		return errors.New("that scrub belongs to another purge: leave it out of the first call")
	case r.Id != "":
		return errors.Join(request.CheckName("tenant", r.Tenant), request.CheckName("id", r.Id))
	}
	return request.CheckName("tenant", r.Tenant)
}

// purge deletes, and then waits for a scrub. A reply with no error and no `more` means that every node has erased.
func (s *Server) purge(ctx context.Context, actor string, r *adminv1.PurgeRequest) (report *adminv1.Purged, err error) {
	if err := checkPurge(r); err != nil {
		return nil, err
	}
	purge := &lifecycle.Purge{Store: s.Store, Ledger: s.Ledger, Actor: actor, Tenant: r.Tenant, ID: r.Id, User: r.User}
	if r.DryRun {
		return purge.DryRun(ctx)
	}
	report = &adminv1.Purged{Scrub: r.Scrub}
	if r.Scrub == 0 {
		report, err = purge.Delete(ctx)
	}
	if err == nil && !report.More {
		err = s.scrub(ctx, actor, r, report)
	}
	// An error would hide what has ended, so the caller gets the report first. An error that lasts comes at its next call.
	if err != nil && len(report.Sessions)+len(report.Snapshots)+len(report.Volumes) > 0 {
		report.More, err = true, nil
	}
	return report, err
}

// scrub asks for a scrub, unless the report names one, and waits for it.
func (s *Server) scrub(ctx context.Context, actor string, r *adminv1.PurgeRequest, report *adminv1.Purged) error {
	if report.Scrub == 0 { // Even if nothing was found: retention or an earlier purge may have deleted it.
		ticket, err := s.scrubs.Ask(ctx)
		if err != nil {
			return notErased(err)
		}
		report.Scrub = ticket*targetMarks + targetMark(r)
	}
	ticket := report.Scrub / targetMarks
	done, err := s.scrubs.Wait(ctx, ticket, scrubPatience)
	if err != nil {
		return notErased(err)
	}
	if !done {
		report.More = true
		return nil
	}
	err = s.Store.Journal.Note(ctx, &sluicev1.Note{
		Kind: "scrub", Tenant: r.Tenant, Id: r.Id, Actor: actor, Outcome: "done",
		Details: map[string]string{"scrub": strconv.FormatUint(ticket, 10)},
	})
	if err == nil {
		report.Scrub = 0
	}
	return err
}

const targetMarks = 1_000_000

// targetMark is the last digits of a purge's `scrub`. A call with a `scrub` deletes nothing, so one that is left
// over from another purge must not pass for this one's.
func targetMark(r *adminv1.PurgeRequest) uint64 {
	return uint64(crc32.ChecksumIEEE(fmt.Appendf(nil, "%q %q %q", r.Tenant, r.Id, r.User))) % targetMarks
}

func notErased(cause error) error {
	return fmt.Errorf("the content is deleted, but may still be recovered from a disk: %w", cause)
}
