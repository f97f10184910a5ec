package dispatch

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/preview"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/stages/dispatch/internal/expose"
	"github.com/sluice-run/sluice/stages/dispatch/internal/release"
)

const maxPreviews = 16

// previews are a session's exposed ports. Only the session's goroutine uses the map.
type previews map[int32]*expose.Preview

// left is how long the last of them stays open.
func (p previews) left() (longest time.Duration) {
	for _, open := range p {
		longest = max(longest, time.Until(open.Terms().Expires))
	}
	return longest
}

func (p previews) close() {
	for _, open := range p {
		open.Close()
	}
}

// expose brings the session's previews under the turn's policy, opens or renews
// those that it asks for, and lists them all in the result.
func (r *run) expose(ctx context.Context) error {
	h, grant := r.live, r.x.Result.Grant.Previews
	if len(h.previews)+len(r.request.Expose) == 0 {
		return nil
	}
	entry := proto.CloneOf(r.x.Entry)
	terms := expose.Terms{ID: r.x.ID(), Revision: r.x.Result.PolicyRevision, NewClient: func() *release.Client {
		client := release.NewClient(h.Store.Conn, entry, h.known, h.DLPTimeout, func(error) {}) // A block withholds one response.
		client.Settle(h.meter.addScanning)
		return client
	}}
	latest := time.Now().Add(min(grant.GetLifetime().AsDuration(), time.Until(h.session.ExpiresAt.AsTime())))
	for port, open := range h.previews {
		terms.Expires = open.Terms().Expires
		if slices.Contains(r.request.Expose, port) || terms.Expires.After(latest) {
			terms.Expires = latest
		}
		if !policy.MayExpose(grant, port) {
			open.Close()
		}
		if renewed, err := open.Renew(ctx, terms); err != nil {
			return errors.Join(errUnrecorded, err)
		} else if !renewed {
			delete(h.previews, port)
		}
	}
	terms.Expires = latest
	defer func() {
		for _, port := range slices.Sorted(maps.Keys(h.previews)) {
			open := h.previews[port]
			r.x.Result.Previews = append(r.x.Result.Previews,
				&sluicev1.Preview{Port: port, Url: open.URL, ExpiresAt: timestamppb.New(open.Terms().Expires)})
		}
	}()
	for _, port := range r.request.Expose {
		if h.previews[port] == nil {
			if err := h.openPreview(ctx, port, terms); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *liveSession) openPreview(ctx context.Context, port int32, terms expose.Terms) error {
	box, ok := h.box.(sandboxes.Dialer)
	switch {
	case !ok:
		return deny("previews", "back end %s cannot serve a port", h.Backend.Info().Name)
	case len(h.previews) == maxPreviews:
		return deny("previews", "a session may have %d previews at once", maxPreviews)
	}
	open, err := expose.Open(ctx, expose.Config{
		Store: h.Store, Box: box, Port: int(port), Tenant: h.tenant, Session: h.name, Worker: h.manager.config.Name, Log: h.Log,
	}, terms)
	switch {
	case errors.Is(err, preview.ErrNoFront):
		return deny("previews", "no server takes requests for previews: "+
			"they need `sluice serve` with --http, and previews.url in its configuration unless that is on loopback")
	case err != nil:
		return errors.Join(errUnrecorded, err)
	}
	h.previews[port] = open
	return nil
}
