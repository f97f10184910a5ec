package admin

import (
	"context"
	"errors"
	"fmt"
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
		if report, err = purge.Delete(ctx); err != nil || report.More {
			return report, err
		}
		// Even if nothing was found: retention or an earlier purge may have deleted it.
		if report.Scrub, err = s.scrubs.Ask(ctx); err != nil {
			return nil, notErased(err)
		}
		// An error would hide the report, so the caller gets that first, and the error at its next call.
		if len(report.Sessions)+len(report.Snapshots) > 0 {
			if done, err := s.scrubs.Wait(ctx, report.Scrub, scrubPatience); !done || err != nil {
				report.More = true
				return report, nil //nolint:nilerr // See above.
			}
		}
	}
	done, err := s.scrubs.Wait(ctx, report.Scrub, scrubPatience)
	if err != nil {
		return nil, notErased(err)
	}
	if !done {
		report.More = true
		return report, nil
	}
	note := &sluicev1.Note{
		Kind: "scrub", Tenant: r.Tenant, Id: r.Id, Actor: actor, Outcome: "done",
		Details: map[string]string{"scrub": strconv.FormatUint(report.Scrub, 10)},
	}
	report.Scrub = 0
	return report, s.Store.Journal.Note(ctx, note)
}

func notErased(cause error) error {
	return fmt.Errorf("the content is deleted, but may still be recovered from a disk: %w", cause)
}
