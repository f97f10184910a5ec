package lifecycle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-run/sluice/internal/audit"
	"github.com/sluice-run/sluice/internal/sessions"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// eraseTime is how long one call of [Purge.Delete] goes on erasing executions before it says that there are more.
const eraseTime = time.Minute

// A Purge deletes all that is stored of one execution, or of one user. It is for one call. What it deletes stays on
// the disks until a scrub.
type Purge struct {
	Store  *store.Store
	Ledger *audit.Ledger
	Actor  string
	// Tenant is always set, and either ID or User.
	Tenant, ID, User string

	// targets are the audit log's records that the executions were accepted, oldest first.
	targets []audit.Record
	// intact are the ids of the finished executions that the journal still has content of.
	intact     []string
	unfinished int64
	// generations are those of the sessions that they ran in.
	generations map[string]bool
	objects     []string
	// marks are those of the executions, and volumes those that they have changed.
	marks   map[string]bool
	volumes []*sluicev1.Volume
}

// DryRun reports what [Purge.Delete] would remove now, and changes nothing.
func (p *Purge) DryRun(ctx context.Context) (*adminv1.Purged, error) {
	if err := p.find(ctx); err != nil {
		return nil, err
	}
	held, err := (&sessions.Manager{Store: p.Store}).Holding(ctx, p.Tenant, p.generations)
	if err != nil {
		return nil, err
	}
	report := &adminv1.Purged{
		Executions: int64(len(p.intact)), Unfinished: p.unfinished, Objects: int64(len(p.objects)), Volumes: p.volumeNames(),
		Forgotten: p.User != "" && len(p.targets) > 0 && p.unfinished == 0,
	}
	return report, p.describe(ctx, report, held, p.Ledger.Unfinished())
}

// Delete deletes, and reports what. After a failure, or a report that there is more, make a new Purge and call it again.
func (p *Purge) Delete(ctx context.Context) (*adminv1.Purged, error) {
	report := new(adminv1.Purged)
	if err := p.find(ctx); err != nil {
		return report, err
	}
	report.Unfinished = p.unfinished
	open := p.Ledger.Unfinished()
	ended, err := (&sessions.Manager{Store: p.Store}).Purge(ctx, p.Tenant, p.generations, p.Actor)
	if err := errors.Join(err, p.describe(ctx, report, ended, open)); err != nil {
		return report, err
	}
	if err := p.deleteVolumes(ctx, report); err != nil {
		return report, err
	}
	for _, object := range p.objects {
		if err := p.Store.Objects.Remove(ctx, p.Tenant, object); err != nil {
			return report, err
		}
		report.Objects++
	}
	if err := p.eraseIntact(ctx, report); err != nil || report.More {
		return report, err
	}
	if p.User != "" && p.unfinished == 0 {
		if err := p.forget(ctx, report); err != nil {
			return report, err
		}
	}
	// A note is only for the audit log, which masks it. The journal's copy is not masked, and does not say whose it is.
	if err := p.Ledger.Sync(ctx); err != nil {
		return report, err
	}
	return report, p.Store.Stream(pipeline.JournalStream).Purge(ctx, pipeline.NoteSubject("*"), p.Ledger.Audited()+1)
}

func (p *Purge) eraser() Eraser { return Eraser{Store: p.Store, Ledger: p.Ledger, Actor: p.Actor} }

// accepted returns the records of acceptance and of file operations that match a filter in the tenant, and follow a record.
func (p *Purge) accepted(ctx context.Context, filter audit.Filter, after uint64) (records []audit.Record, err error) {
	if err := p.Ledger.Sync(ctx); err != nil {
		return nil, err
	}
	for _, kind := range []string{audit.KindAccepted, audit.KindFileStart, audit.KindFile} {
		filter.Tenant, filter.Kind = p.Tenant, kind
		found, err := p.search(ctx, filter, after)
		if err != nil {
			return nil, err
		}
		records = append(records, found...)
	}
	slices.SortFunc(records, func(a, b audit.Record) int { return cmp.Compare(a.Seq, b.Seq) })
	return records, nil
}

func (p *Purge) search(ctx context.Context, filter audit.Filter, after uint64) (records []audit.Record, err error) {
	for {
		found, err := p.Ledger.Search(ctx, audit.Search{Filter: filter, Forward: true, After: after, Limit: 1000})
		if err != nil {
			return nil, err
		}
		for _, line := range found.Records {
			var record audit.Record
			if err := json.Unmarshal(line, &record); err != nil {
				return nil, err
			}
			records = append(records, record)
		}
		if !found.More {
			return records, nil
		}
		after = found.After
	}
}

// find works out what there is to delete. It starts from the audit log, which still knows an execution's uploads and
// session after retention has taken it from the journal.
func (p *Purge) find(ctx context.Context) (err error) {
	if p.targets, err = p.accepted(ctx, audit.Filter{ID: p.ID, User: p.User}, 0); err != nil {
		return err
	}
	if p.ID != "" {
		if len(p.targets) == 0 {
			return fmt.Errorf("execution %s of tenant %s: %w", p.ID, p.Tenant, store.ErrNotFound)
		}
		p.targets = p.targets[len(p.targets)-1:] // An earlier use of the id may have been someone else's.
	}
	p.generations = map[string]bool{}
	named, marks := map[string]bool{}, map[string]bool{}
	for _, target := range p.targets {
		objects, finished, err := p.examine(ctx, target)
		if err != nil {
			return err
		}
		if !finished {
			p.unfinished++
			continue
		}
		marks[store.ObjectMark(target.ID, target.Journal)] = true
		for _, object := range slices.Concat(objects, target.Uploads) {
			named[object] = true
		}
	}
	if p.ID != "" && p.unfinished > 0 {
		return ErrUnfinished
	}
	p.marks = marks
	if err := p.findVolumes(ctx); err != nil {
		return err
	}
	stored, err := p.Store.Objects.Traces(ctx, p.Tenant)
	p.objects = slices.DeleteFunc(stored, func(object string) bool { return !named[object] && !marks[store.MarkOf(object)] })
	return err
}

// examine notes what the journal has of one execution, and returns the objects that it names there.
func (p *Purge) examine(ctx context.Context, target audit.Record) (objects []string, finished bool, err error) {
	if target.Kind != audit.KindAccepted { // A file operation has nothing in the journal.
		if target.Kind == audit.KindFileStart {
			p.generations[target.Generation] = true
		}
		return nil, true, nil
	}
	x, err := p.Store.Journal.Head(ctx, p.Tenant, target.ID)
	switch {
	case errors.Is(err, store.ErrNotFound), err == nil && x.RequestSeq != target.Journal:
		if target.Generation != "" { // It has expired, so it is taken to have run.
			p.generations[target.Generation] = true
		}
		return nil, true, nil
	case err != nil || !x.Done():
		return nil, false, err
	}
	if x.Turn != nil && x.Attempt > 0 {
		p.generations[x.Turn.Generation] = true
	}
	if p.eraser().Erased(ctx, x) {
		return nil, true, nil
	}
	p.intact = append(p.intact, target.ID)
	objects, err = p.eraser().objectsOf(ctx, x)
	return objects, true, err
}

func (p *Purge) eraseIntact(ctx context.Context, report *adminv1.Purged) error {
	const atOnce = 16 // They share the audit log's synced writes.
	began := time.Now()
	for batch := range slices.Chunk(p.intact, atOnce) {
		if time.Since(began) > eraseTime {
			report.More = true
			return nil
		}
		var erasing errgroup.Group
		for _, id := range batch {
			erasing.Go(func() error {
				if err := p.eraser().Erase(ctx, p.Tenant, id); !errors.Is(err, store.ErrNotFound) { // Retention may come first.
					return err
				}
				return nil
			})
		}
		if err := erasing.Wait(); err != nil {
			return err
		}
		report.Executions += int64(len(batch))
	}
	return nil
}

// forget removes the user's name. Nothing can be found by it afterwards, so it waits for a call that has missed nothing.
func (p *Purge) forget(ctx context.Context, report *adminv1.Purged) error {
	var last uint64
	if len(p.targets) > 0 {
		last = p.targets[len(p.targets)-1].Seq
	}
	newer, err := p.accepted(ctx, audit.Filter{User: p.User}, last)
	if err == nil && len(newer) == 0 {
		err = p.Store.RemoveUserCounts(ctx, p.Tenant, p.User)
		if err == nil {
			err = p.Ledger.Forget(ctx, p.Tenant, p.User, p.Actor)
		}
	}
	if len(newer) > 0 || errors.Is(err, audit.ErrUserActive) {
		report.More = true
		return nil
	}
	report.Forgotten = err == nil && len(p.targets) > 0
	return err
}

// describe adds sessions and snapshots to a report, with whom else their end affects. open are the executions that had
// not ended before that.
func (p *Purge) describe(ctx context.Context, report *adminv1.Purged, held sessions.Holdings, open []audit.Run) error {
	for _, snapshot := range held.Snapshots {
		report.Snapshots = append(report.Snapshots, snapshot.Name)
	}
	slices.Sort(report.Snapshots)
	for _, s := range held.Sessions {
		ended := &adminv1.PurgedSession{Name: s.Name}
		report.Sessions = append(report.Sessions, ended)
		turns, err := p.accepted(ctx, audit.Filter{Session: s.Name}, 0)
		if err != nil {
			return err
		}
		isOpen := map[uint64]bool{}
		for _, run := range open {
			isOpen[run.Journal] = true
		}
		for _, turn := range turns {
			// Records of format 1 have no generation.
			if turn.Generation != s.Record.Generation && turn.Generation != "" {
				continue
			}
			if turn.User != "" && turn.User != p.targets[0].User {
				ended.SharedWith = append(ended.SharedWith, turn.User)
			}
			if isOpen[turn.Journal] {
				ended.Interrupted = append(ended.Interrupted, &adminv1.PurgedTurn{Id: turn.ID, User: turn.User})
			}
		}
		slices.Sort(ended.SharedWith)
		ended.SharedWith = slices.Compact(ended.SharedWith)
	}
	slices.SortFunc(report.Sessions, func(a, b *adminv1.PurgedSession) int { return strings.Compare(a.Name, b.Name) })
	return nil
}
