package intake

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// inventoryTime bounds a listing or a deletion. It is below the time that clients wait.
const inventoryTime = 100 * time.Second

func objectOf(item store.Item) *sluicev1.StoredObject {
	return &sluicev1.StoredObject{
		Name: item.Name, Size: item.Size, Sha256: item.SHA256, Complete: item.SHA256 != "", StoredAt: timestamppb.New(item.Stored),
	}
}

func (f *Server) listObjects(c call) (proto.Message, error) {
	r, page := new(sluicev1.InventoryRequest), new(sluicev1.InventoryResponse)
	if err := c.read(r); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c, inventoryTime)
	defer cancel()
	items, more, err := f.Store.Objects.Inventory(ctx, c.tenant, r.Cursor, maxPage)
	for _, item := range items {
		page.Objects = append(page.Objects, objectOf(item))
	}
	if more {
		page.Cursor = items[len(items)-1].Name
	}
	return page, err
}

func (f *Server) deleteObject(c call) (proto.Message, error) {
	r := new(sluicev1.DeleteRequest)
	if err := cmp.Or(c.read(r), invalid(request.CheckName("object", r.Object))); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c, inventoryTime)
	defer cancel()
	item, err := f.Store.Objects.Describe(ctx, c.tenant, r.Object)
	if err != nil {
		return nil, missing(err, "object")
	}
	// The first look may take long over a large backlog. The second reads only what was accepted meanwhile.
	for range 2 {
		user, err := f.userOf(ctx, c.tenant, r.Object)
		if err != nil {
			return nil, err
		}
		if user != "" {
			return nil, refuse(sluicev1.Status_STATUS_INVALID, "in-use",
				"execution %s names this object and has not ended: wait for it, or cancel it", user)
		}
	}
	err = f.Store.Journal.Note(ctx, &sluicev1.Note{
		Kind: "object", Tenant: c.tenant, Actor: c.caller, Outcome: "deleted",
		Details: map[string]string{"object": r.Object, "size": strconv.FormatInt(item.Size, 10)},
	})
	if err != nil {
		return nil, err
	}
	if err := f.Store.Objects.Delete(ctx, c.tenant, r.Object); err != nil {
		return nil, err
	}
	f.Store.Space.Refresh(ctx)
	return &sluicev1.DeleteResponse{Object: objectOf(item)}, nil
}

// namedObjects remembers, for each tenant that has deleted an object, the objects that its unfinished executions name.
// Its values are maps from an execution's first journal entry, and are never changed.
type namedObjects struct{ sync.Map }

// userOf returns the id of an unfinished execution that names an object, or "".
func (f *Server) userOf(ctx context.Context, tenant, object string) (id string, err error) {
	if err := f.Ledger.Sync(ctx); err != nil {
		return "", err
	}
	cached, _ := f.named.Load(tenant)
	before, _ := cached.(map[uint64][]string)
	now := map[uint64][]string{}
	defer f.named.Store(tenant, now)
	for _, run := range f.Ledger.Unfinished() {
		if run.Tenant != tenant {
			continue
		}
		names, known := before[run.Journal]
		if !known {
			if names, err = f.objectsNamedAt(ctx, run.Journal); err != nil {
				return "", err
			}
		}
		now[run.Journal] = names
		if id == "" && slices.Contains(names, object) {
			id = run.ID
		}
	}
	return id, nil
}

// objectsNamedAt returns the objects among the files of the request in a journal entry.
func (f *Server) objectsNamedAt(ctx context.Context, seq uint64) (names []string, err error) {
	r, err := f.Store.Journal.Request(ctx, &pipeline.Execution{Entry: &sluicev1.Entry{RequestSeq: seq}})
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	for _, file := range r.GetFiles() {
		if file.GetObject() != "" {
			names = append(names, file.GetObject())
		}
	}
	return names, err
}
