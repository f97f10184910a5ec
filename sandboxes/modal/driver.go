package modal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	sdk "github.com/modal-labs/modal-client/go"
	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
)

type driver struct {
	client          *sdk.Client
	secret          string
	appName, region string
	runtime         sdk.SandboxRuntime

	app    atomic.Pointer[sdk.App]
	images sync.Map // of *sdk.Image, by name
	held   sync.Map // of *sdk.Sandbox, by id: each has a connection of its own
}

func (d *driver) Create(ctx context.Context, order provider.Order) (provider.Instance, error) {
	app, err := d.findApp(ctx)
	if err != nil {
		return nil, err
	}
	image, err := d.findImage(ctx, app, order.Image)
	if err != nil {
		return nil, err
	}
	// Modal counts cores of two CPUs each, and bills what is used beyond a request
	// unless there is a limit too.
	cores, memory := max(order.Limits.CPUs/2, 0.125), max(order.Limits.MemoryMB, 128)
	params := &sdk.SandboxCreateParams{
		Name: "sluice-" + order.Name, Tags: order.Tags, Runtime: d.runtime, BlockNetwork: true,
		CPU: cores, CPULimit: cores, MemoryMiB: memory, MemoryLimitMiB: memory,
		Timeout: max(order.Lifetime+time.Second-1, 10*time.Second).Truncate(time.Second),
	}
	if d.region != "" {
		params.Regions = []string{d.region}
	}
	sandbox, err := d.client.Sandboxes.Create(ctx, app, image, params)
	if code := status.Code(err); code == codes.NotFound || code == codes.FailedPrecondition {
		// The app may have been stopped, or the image deleted.
		d.app.Store(nil)
		d.images.Clear()
	}
	if err != nil {
		return nil, d.explain(ctx, "creating an instance", err, sandboxes.ErrUnavailable)
	}
	d.held.Store(sandbox.SandboxID, sandbox)
	return instance{d, sandbox}, nil
}

func (d *driver) findApp(ctx context.Context) (*sdk.App, error) {
	if app := d.app.Load(); app != nil {
		return app, nil
	}
	app, err := d.client.Apps.FromName(ctx, d.appName, &sdk.AppFromNameParams{CreateIfMissing: true})
	d.app.Store(app)
	return app, d.explain(ctx, "finding the app", err, sandboxes.ErrUnavailable)
}

// findImage has Modal build an image, which is slow only the first time ever.
func (d *driver) findImage(ctx context.Context, app *sdk.App, name string) (image *sdk.Image, err error) {
	if known, ok := d.images.Load(name); ok {
		return known.(*sdk.Image), nil
	}
	if strings.HasPrefix(name, "im-") {
		image, err = d.client.Images.FromID(ctx, name, nil)
	} else {
		image, err = d.client.Images.FromRegistry(name, nil).Build(ctx, app, nil)
	}
	if err != nil {
		return nil, d.explain(ctx, "preparing the image", err, sandboxes.ErrUnsupported)
	}
	d.images.Store(name, image)
	return image, nil
}

func (d *driver) List(ctx context.Context) (found []provider.Listed, err error) {
	app, err := d.findApp(ctx)
	if err != nil {
		return nil, err
	}
	all, err := d.client.Sandboxes.List(ctx, &sdk.SandboxListParams{AppID: app.AppID, Tags: map[string]string{provider.Marker: "1"}})
	if err != nil {
		return nil, d.explain(ctx, "listing", err, sandboxes.ErrUnavailable)
	}
	for sandbox, err := range all {
		if err != nil {
			return found, d.explain(ctx, "listing", err, sandboxes.ErrUnavailable)
		}
		// The SDK drops the tags that come with the list.
		tags, err := sandbox.GetTags(ctx, nil)
		if err = d.explain(ctx, "reading tags", err, provider.ErrGone); err == nil {
			found = append(found, provider.Listed{ID: sandbox.SandboxID, Tags: tags})
		} else if !errors.Is(err, provider.ErrGone) {
			return found, err
		}
	}
	return found, nil
}

func (d *driver) Delete(ctx context.Context, id string) error {
	if held, ok := d.held.LoadAndDelete(id); ok {
		defer held.(*sdk.Sandbox).Detach() //nolint:errcheck // it is always nil
	}
	sandbox, err := d.client.Sandboxes.FromID(ctx, id, nil)
	if err == nil {
		_, err = sandbox.Terminate(ctx, nil)
	}
	return d.explain(ctx, "terminating", err, provider.ErrGone)
}

func (d *driver) Close() error {
	d.client.Close()
	return nil
}

// explain puts an error of the SDK in Sluice's terms. missing is what it means
// in this call that its subject does not exist, has ended or cannot be built.
func (d *driver) explain(ctx context.Context, doing string, err, missing error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	meaning, refusal := sandboxes.ErrUnavailable, status.Convert(err)
	switch code := refusal.Code(); {
	case code == codes.Unauthenticated:
		return fmt.Errorf("%w: %s: the key was not accepted", meaning, doing)
	case code == codes.NotFound, is[sdk.NotFoundError](err), is[sdk.ConflictError](err),
		is[sdk.ClientClosedError](err), is[sdk.RemoteError](err):
		meaning = missing
	case code == codes.InvalidArgument:
		meaning = sandboxes.ErrUnsupported
	case code == codes.ResourceExhausted, is[sdk.ResourceExhaustedError](err):
		meaning = sandboxes.ErrFull
	}
	for _, detail := range refusal.Details() {
		if policy, ok := detail.(*pb.RPCRetryPolicy); ok {
			meaning = &sandboxes.RateLimitError{
				RetryAfter: time.Duration(min(float64(policy.GetRetryAfterSecs()), 3600) * float64(time.Second)),
			}
		}
	}
	return fmt.Errorf("%w: %s: %.300q", meaning, doing, strings.ReplaceAll(refusal.Message(), d.secret, "[REDACTED:key]"))
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
