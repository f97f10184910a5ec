package sandboxes

import (
	"context"
	"net"
)

// An Advisor is a [Backend] that can say what is amiss with its set-up, short
// of not working.
type Advisor interface {
	// Warnings returns a sentence or two for each weakness, with its fix.
	Warnings(ctx context.Context) []string
}

// A Standby is a [Sandbox] that can be started before anyone asks for it.
// Its methods are valid only while the sandbox is unused.
type Standby interface {
	Sandbox
	// Warm starts the language's interpreter and returns once that is waiting
	// for code. It does nothing for a language that cannot wait.
	Warm(ctx context.Context, language string) error
	// Assign gives the sandbox its user's limits and [Spec.Egress]. It returns
	// [ErrUnsupported], having changed nothing, for limits that were fixed at
	// the start, and [ErrLost] if the sandbox died while it waited.
	Assign(limits Limits, egress func(net.Conn)) error
}

// A KernelStandby is a [Standby] that can have a kernel waiting, in place of an interpreter.
type KernelStandby interface {
	// WarmKernel starts the kernel that the language's first cell would. It does nothing for one that cannot wait.
	WarmKernel(ctx context.Context, language string) error
}
