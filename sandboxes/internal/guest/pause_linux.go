package guest

import "github.com/sluice-run/sluice/sandboxes/internal/wire"

// pause leaves nothing on the way to the host, so that another can take its place.
func (a *agent) pause(op *operation) {
	if !a.paused {
		a.opening.Lock()
		a.paused = true
	}
	a.session.CloseOthers(op.Stream)
}

func (a *agent) wake(request wire.Wake) error {
	if a.paused {
		a.paused = false
		a.opening.Unlock()
	}
	if request.Copy {
		// A waiting interpreter has drawn its seeds already.
		a.discard()
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, s := range a.seats {
			if s.resident != nil {
				s.resident.reseed()
			}
		}
	}
	return nil
}
