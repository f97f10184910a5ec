package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// freezeTimeout bounds a provider's pause, and again all the tries to undo it.
const freezeTimeout = 2 * time.Minute

// freeze has a provider pause an idle session where it is, which unlike saving it
// keeps its variables and processes. It reports whether the session is frozen.
func (h *liveSession) freeze() bool {
	box, ok := h.box.(sandboxes.Pauser)
	if !ok || !h.frozenAt.IsZero() {
		return ok
	}
	if h.volumes.Writes() { // It would keep their leases.
		return false
	}
	h.resumeSaving = h.autosave.exclude()
	h.saveFiles(h.life, true) // Nothing can be saved while it is frozen, and it would not outlive this worker.
	ctx, cancel := context.WithTimeout(h.life, freezeTimeout)
	defer cancel()
	if err := box.Pause(ctx); err != nil {
		h.resumeSaving()
		h.advance(func(*progress) {}) // The background saver takes over again.
		h.Log.Warn("the provider did not pause a session", "tenant", h.tenant, "session", h.name, "error", h.describe(err))
		return false
	}
	h.frozenAt = time.Now()
	if err := h.Store.Journal.Note(ctx, h.note("frozen", "it was idle")); err != nil {
		h.Log.Error("cannot audit the pause of a session", "tenant", h.tenant, "session", h.name, "error", err)
	}
	return true
}

// thaw reports whether the sandbox is awake. If it cannot be woken, the session has crashed.
func (h *liveSession) thaw() bool {
	if h.frozenAt.IsZero() {
		return true
	}
	ctx, cancel := context.WithTimeout(h.life, freezeTimeout)
	defer cancel()
	for {
		err := h.box.(sandboxes.Pauser).Unpause(ctx)
		if err == nil {
			// The time that it was frozen is not charged.
			h.paidUntil, h.frozenAt = h.paidUntil.Add(time.Since(h.frozenAt)), time.Time{}
			h.resumeSaving()
			h.advance(func(*progress) {}) // Its background processes write again, even if the turn is then refused.
			return true
		}
		if errors.Is(err, sandboxes.ErrLost) || ctx.Err() != nil {
			h.crash("its provider did not wake its sandbox")
			return false
		}
		time.Sleep(time.Second)
	}
}
