package daytona

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// stock, as an image's name, means the smallest of Daytona's own snapshots that fits an order.
const stock = "daytona"

// A driver speaks to the control plane.
type driver struct {
	api           rest.Client
	class, target string
	blockNetwork  bool
}

// A record is Daytona's description of an instance.
type record struct {
	ID, State, ErrorReason, Target string
	SandboxClass, ToolboxProxyURL  string
	AutoDestroyAt                  string
	Labels                         map[string]string
	Public, NetworkBlockAll        bool
	CPU, Memory                    float64
}

func (r record) destroyed() bool { return r.State == "destroyed" || r.State == "destroying" }

func (d driver) Create(ctx context.Context, order provider.Order) (provider.Instance, error) {
	body := map[string]any{
		"name": "sluice-" + order.Name, "snapshot": d.snapshot(order), "labels": order.Tags, "public": false,
		// Work inside an instance does not count as activity, so no idle timer may run.
		"ttlMinutes": minutes(order.Lifetime), "autoStopInterval": 0, "autoPauseInterval": 0,
	}
	if d.class == container {
		body["autoDeleteInterval"] = 0 // on stopping; an instance with this setting cannot pause
	}
	if d.blockNetwork {
		body["networkBlockAll"] = true
	}
	if d.target != "" {
		body["target"] = d.target
	}
	api := d.api
	api.Classify = classifyCreate
	var made record
	if _, err := api.Do(ctx, rest.Request{Method: http.MethodPost, Path: "/sandbox", JSON: body}, &made); err != nil {
		return nil, err
	}
	made, err := d.await(ctx, made, "started")
	if err != nil {
		return nil, err
	}
	if err := d.check(made, order.Limits); err != nil {
		return nil, err
	}
	toolbox := d.api
	if toolbox.Base, err = provider.URL("the toolbox that Daytona named", made.ToolboxProxyURL); err != nil {
		return nil, err
	}
	toolbox.Base += "/" + url.PathEscape(made.ID)
	return instance{driver: d, id: made.ID, toolbox: toolbox}, nil
}

// snapshot also picks the size, which Daytona takes from nowhere else.
func (d driver) snapshot(order provider.Order) string {
	if order.Image != stock {
		return order.Image
	}
	family := map[string]string{container: "daytona-", linuxVM: "daytona-vm-"}[d.class]
	switch l := order.Limits; {
	case l.CPUs <= 1 && l.MemoryMB <= 1<<10:
		return family + "small"
	case l.CPUs <= 2 && l.MemoryMB <= 4<<10:
		return family + "medium"
	}
	return family + "large"
}

// classifyCreate tells errors apart by their text, since Daytona gives them no code.
func classifyCreate(e *rest.Error) error {
	switch message := strings.ToLower(e.Message); {
	case e.Status == http.StatusTooManyRequests:
	case strings.Contains(message, "limit exceeded"), strings.Contains(message, "no available runners"):
		return sandboxes.ErrFull
	case e.Status < 500 && strings.Contains(message, "snapshot"):
		return sandboxes.ErrUnsupported
	}
	return nil
}

// check refuses an instance that is not what was ordered. Daytona ignores a
// field that it does not know, and a snapshot decides the class and the size.
func (d driver) check(r record, limits sandboxes.Limits) error {
	var fault string
	switch {
	case r.Public:
		fault = "has public ports"
	case d.blockNetwork && !r.NetworkBlockAll:
		fault = "has a network, though instance_network is closed"
	case r.AutoDestroyAt == "":
		fault = "has no end to its life"
	case d.target != "" && r.Target != d.target:
		fault = fmt.Sprintf("is in the region %.40q", r.Target)
	case r.SandboxClass != d.class && (r.SandboxClass != "" || d.class != container):
		fault = fmt.Sprintf("is of the class %.40q, and class is %s", r.SandboxClass, d.class)
	case r.CPU < limits.CPUs || r.Memory*1024 < float64(limits.MemoryMB):
		return fmt.Errorf("%w: the snapshot has %g CPUs and %g GiB of memory, and this needs %g and %d MiB",
			sandboxes.ErrUnsupported, r.CPU, r.Memory, limits.CPUs, limits.MemoryMB)
	default:
		return nil
	}
	return fmt.Errorf("%w: Daytona made an instance that %s", sandboxes.ErrUnavailable, fault)
}

// await polls until an instance is in a state, often at first.
func (d driver) await(ctx context.Context, r record, state string) (_ record, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Minute,
		fmt.Errorf("%w: the instance was not %s in 5 minutes", sandboxes.ErrUnavailable, state))
	defer cancel()
	for wait := 10 * time.Millisecond; r.State != state; wait = min(2*wait, time.Second) {
		if slices.Contains([]string{"error", "build_failed", "stopped", "archived"}, r.State) {
			return r, fmt.Errorf("%w: the instance is in the state %s: %.300q", sandboxes.ErrUnavailable, r.State, r.ErrorReason)
		}
		select {
		case <-ctx.Done():
			return r, context.Cause(ctx)
		case <-time.After(wait):
		}
		if r, err = d.get(ctx, r.ID); err != nil {
			return r, err
		}
	}
	return r, nil
}

func (d driver) get(ctx context.Context, id string) (r record, err error) {
	if err = d.call(ctx, http.MethodGet, id, "", &r); err == nil && r.destroyed() {
		err = provider.ErrGone
	}
	return r, err
}

// call acts on one instance, in a way that is safe to repeat.
func (d driver) call(ctx context.Context, method, id, action string, reply any) error {
	_, err := d.api.Do(ctx, rest.Request{Method: method, Path: "/sandbox/" + url.PathEscape(id) + action, Repeatable: true}, reply)
	if rest.Status(err) == http.StatusNotFound {
		return provider.ErrGone
	}
	return err
}

func (d driver) List(ctx context.Context) ([]provider.Listed, error) {
	return rest.Pages(func(cursor string) (found []provider.Listed, next string, err error) {
		query := url.Values{"labels": {`{"` + provider.Marker + `":"1"}`}, "limit": {"100"}}
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		var page struct {
			Items      []record
			NextCursor string
		}
		_, err = d.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: "/sandbox", Query: query}, &page)
		for _, r := range page.Items {
			if !r.destroyed() {
				found = append(found, provider.Listed{ID: r.ID, Tags: r.Labels})
			}
		}
		return found, page.NextCursor, err
	})
}

// Delete waits out a change of state, during which Daytona refuses it.
func (d driver) Delete(ctx context.Context, id string) error {
	for wait := 20 * time.Millisecond; ; wait *= 2 {
		err := d.call(ctx, http.MethodDelete, id, "", nil)
		if rest.Status(err) != http.StatusConflict || wait > 10*time.Second {
			return err
		}
		if _, state := d.get(ctx, id); errors.Is(state, provider.ErrGone) {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
	}
}

// minutes rounds up, and never to zero, which means for ever.
func minutes(d time.Duration) int { return max(1, int(math.Ceil(d.Minutes()))) }
