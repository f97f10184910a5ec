package service

import (
	"context"
	"sync/atomic"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// A headStart is the back end of a process that exists for one request. It starts
// a sandbox while the gates are still being set up, which takes about as long.
// Nothing runs in it before the request has passed them.
type headStart struct {
	sandboxes.Backend
	taken   atomic.Bool
	started chan struct{}
	early   sandboxes.Sandbox
}

// suitsHeadStart reports whether a plain sandbox, which costs nothing, is likely to serve a request.
func suitsHeadStart(request *sluicev1.Request, backend sandboxes.Info) bool {
	return (backend.Name == "gvisor" || backend.Name == "local") && request.Template == "" && request.Session == ""
}

func startEarly(backend sandboxes.Backend, request *sluicev1.Request) *headStart {
	h := &headStart{Backend: backend, started: make(chan struct{})}
	known, _ := (sandboxes.Template{}).Language(request.Language)
	language := known.Name
	go func() {
		defer close(h.started)
		// After any failure the request starts its own sandbox, and meets the cause there.
		h.early, _ = backend.Start(context.Background(), sandboxes.Spec{Language: language, Limits: usualLimits})
		if standby, ok := h.early.(sandboxes.Standby); ok && language != "" {
			_ = standby.Warm(context.Background(), language)
		}
	}()
	return h
}

// usualLimits are what the default policy grants a request that asks for nothing.
var usualLimits = sandboxes.Limits{MemoryMB: 1024, CPUs: 1, Processes: 256, DiskMB: 512, AllowSoft: true}

func (h *headStart) Start(ctx context.Context, spec sandboxes.Spec) (sandboxes.Sandbox, error) {
	<-h.started
	if standby, ok := h.early.(sandboxes.Standby); ok && !h.taken.Swap(true) && standby.Assign(spec.Limits, spec.Egress) == nil {
		return standby, nil
	}
	return h.Backend.Start(ctx, spec)
}

// Close closes the back end, which destroys a sandbox that was not needed.
func (h *headStart) Close() error {
	<-h.started
	return h.Backend.Close()
}
