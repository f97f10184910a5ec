package sandboxes

import "context"

// A Pauser is a [Sandbox] that its provider can freeze, memory and all, and
// then charges no running time for. It stays with the worker that started it.
type Pauser interface {
	// Pause freezes the sandbox while no call is in progress, not even a concurrent turn. Until Unpause has succeeded,
	// only Close may be called. After an error the sandbox is still awake.
	Pause(ctx context.Context) error
	// Unpause wakes it. It may be tried again unless the error is [ErrLost].
	Unpause(ctx context.Context) error
}
