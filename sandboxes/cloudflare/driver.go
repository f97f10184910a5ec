package cloudflare

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

const (
	// deployed names the one image that a Worker has.
	deployed = "deployed"
	// workspace is the only folder that the bridge writes to.
	workspace = "/workspace"
	// marker is a file that tells an instance from the empty one that the bridge starts in place of a lost
	// one.
	marker = workspace + "/.sluice-instance"
)

// A driver has no call to create an instance: the bridge starts one for any id
// that it does not know. So an order's name is the id.
type driver struct {
	api       rest.Client
	guarded   atomic.Bool
	instances sync.Map // of *instance, by id
}

func classify(e *rest.Error) error {
	if bytes.Contains(e.Body, []byte(`"capacity_exceeded"`)) {
		return sandboxes.ErrFull
	}
	return nil
}

func (d *driver) Create(ctx context.Context, order provider.Order) (provider.Instance, error) {
	i := &instance{driver: d, id: order.Name}
	d.instances.Store(i.id, i)
	if order.Image != deployed {
		return nil, fmt.Errorf("%w: a Worker has one image, which a template calls %q", sandboxes.ErrUnsupported, deployed)
	}
	if err := d.checkGuarded(ctx); err != nil {
		return nil, err
	}
	err := i.Upload(ctx, marker, []byte(i.id))
	i.mayExist.Store(!errors.Is(err, sandboxes.ErrFull) && rest.Status(err) != http.StatusUnauthorized)
	if err != nil {
		return nil, err
	}
	return i, nil
}

// checkGuarded refuses a Worker with no SANDBOX_API_KEY, which lets anyone in.
// The call that it makes without the key only makes up an id.
func (d *driver) checkGuarded(ctx context.Context) error {
	if d.guarded.Load() {
		return nil
	}
	anonymous := d.api
	anonymous.Header = nil
	_, err := anonymous.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/sandbox", Repeatable: true}, nil)
	switch {
	case err == nil:
		return fmt.Errorf("%w: the Worker serves callers who have no key: run `wrangler secret put SANDBOX_API_KEY`",
			sandboxes.ErrUnavailable)
	case rest.Status(err) != http.StatusUnauthorized:
		return err
	}
	d.guarded.Store(true)
	return nil
}

// List returns nothing, since the bridge cannot list instances.
func (*driver) List(context.Context) ([]provider.Listed, error) { return nil, nil }

// Delete first lets the instance's calls end, since one that arrived later
// would start another in its place. The bridge even starts one to delete it, so
// it is not asked about an instance that it never had.
func (d *driver) Delete(ctx context.Context, id string) error {
	if known, ok := d.instances.LoadAndDelete(id); ok {
		i := known.(*instance)
		if i.retire(); !i.mayExist.Load() {
			return nil
		}
	}
	_, err := d.api.Do(ctx, rest.Request{Method: http.MethodDelete, Path: "/sandbox/" + url.PathEscape(id)}, nil)
	if errors.Is(err, sandboxes.ErrFull) {
		return nil // it had none of that id, and no room to start one to delete
	}
	return err
}
